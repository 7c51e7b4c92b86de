"""Reading and writing the WASM binary format: LEB128, sections, and the parts of them in use."""

from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import NamedTuple, TypeVar

T = TypeVar("T")

MAGIC = b"\0asm"
HEADER = MAGIC + b"\x01\0\0\0"
COMPONENT_HEADER = MAGIC + b"\x0d\0\x01\0"
PAGE_BYTES = 1 << 16

I32, I64, F32, F64, V128 = 0x7F, 0x7E, 0x7D, 0x7C, 0x7B


class Malformed(ValueError):
    """The bytes are not valid in the WASM binary format."""


class Id(IntEnum):
    """The ids of a core module's sections."""

    CUSTOM = 0
    TYPE = 1
    IMPORT = 2
    FUNCTION = 3
    TABLE = 4
    MEMORY = 5
    GLOBAL = 6
    EXPORT = 7
    START = 8
    ELEMENT = 9
    CODE = 10
    DATA = 11
    DATA_COUNT = 12
    TAG = 13


class Kind(IntEnum):
    """The kinds of import and export."""

    FUNCTION = 0
    TABLE = 1
    MEMORY = 2
    GLOBAL = 3
    TAG = 4


class Section(NamedTuple):
    id: int
    body: bytes


class Limits(NamedTuple):
    flags: int  # Bits. 1: has a maximum. 2: shared. 4: 64-bit. 8: custom page size.
    minimum: int
    maximum: int | None


class Import(NamedTuple):
    module: str
    name: str
    kind: int
    type: bytes  # Still encoded.


class Export(NamedTuple):
    name: str
    kind: int
    target: int  # An index among the items of that kind.


class Global(NamedTuple):
    type: int  # The first byte of the encoded type.
    mutable: bool
    initial: bytes  # A constant expression, with its `end`.


class Signature(NamedTuple):
    parameters: tuple[int, ...]
    results: tuple[int, ...]


class Reader:
    """Each method reads one item and moves past it, or raises `Malformed`."""

    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data = data
        self.at = at

    @property
    def done(self) -> bool:
        return self.at >= len(self.data)

    def peek(self) -> int:
        if self.done:
            raise Malformed("it ends too soon")
        return self.data[self.at]

    def byte(self) -> int:
        value = self.peek()
        self.at += 1
        return value

    def take(self, count: int) -> bytes:
        start, self.at = self.at, self.at + count
        if self.at > len(self.data):
            raise Malformed("it ends too soon")
        return self.data[start : self.at]

    def rest(self) -> bytes:
        return self.take(len(self.data) - self.at)

    def uleb(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise Malformed("a number is too long")

    def sleb(self) -> int:
        start = self.at
        value = self.uleb()
        bits = 7 * (self.at - start)
        return value - (1 << bits) if value >> (bits - 1) else value

    def sized(self) -> bytes:
        return self.take(self.uleb())

    def name(self) -> str:
        try:
            return self.sized().decode()
        except UnicodeDecodeError:
            raise Malformed("a name is not UTF-8") from None

    def vector(self, item: Callable[["Reader"], T]) -> list[T]:
        return [item(self) for _ in range(self.uleb())]

    def value_type(self) -> int:
        first = self.byte()
        if first in (0x63, 0x64):  # A reference, followed by what it refers to.
            self.sleb()
        return first

    def limits(self) -> Limits:
        flags = self.byte()
        limits = Limits(flags, self.uleb(), self.uleb() if flags & 1 else None)
        if flags & 8:
            self.uleb()
        return limits

    def constant(self) -> bytes:
        """A constant expression, with its `end`."""
        start = self.at
        while (op := self.byte()) != 0x0B:
            if op in (0x41, 0x42, 0x23, 0xD0, 0xD2):  # const, global.get, ref.null, ref.func
                self.uleb()
            elif op in (0x43, 0x44):
                self.take(4 if op == 0x43 else 8)
            elif op == 0xFD and self.uleb() == 12:  # v128.const
                self.take(16)
            elif op not in (0x6A, 0x6B, 0x6C, 0x7C, 0x7D, 0x7E):  # add, sub, mul
                raise Malformed(f"a constant has the unsupported instruction {op:#x}")
        return self.data[start : self.at]

    def import_(self) -> Import:
        module, name, kind = self.name(), self.name(), self.byte()
        start = self.at
        if kind in (Kind.TABLE, Kind.GLOBAL):
            self.value_type()
        if kind in (Kind.GLOBAL, Kind.TAG):
            self.byte()
        if kind in (Kind.FUNCTION, Kind.TAG):
            self.uleb()
        elif kind in (Kind.TABLE, Kind.MEMORY):
            self.limits()
        elif kind != Kind.GLOBAL:
            raise Malformed(f"an import is of the unknown kind {kind}")
        return Import(module, name, kind, self.data[start : self.at])

    def export(self) -> Export:
        return Export(self.name(), self.byte(), self.uleb())

    def global_(self) -> Global:
        return Global(self.value_type(), bool(self.byte() & 1), self.constant())

    def type_group(self) -> list[Signature | None]:
        """One entry of the type section. A type that is not a function type is read as None."""
        if self.peek() != 0x4E:
            return [self._type()]
        self.byte()
        return self.vector(Reader._type)

    def _type(self) -> Signature | None:
        form = self.byte()
        if form in (0x4F, 0x50):  # A subtype, with its supertypes.
            self.vector(Reader.uleb)
            form = self.byte()
        if form == 0x60:
            parameters = self.vector(Reader.value_type)
            return Signature(tuple(parameters), tuple(self.vector(Reader.value_type)))
        if form not in (0x5E, 0x5F):
            raise Malformed(f"a type is of the unknown form {form:#x}")
        for _ in range(self.uleb() if form == 0x5F else 1):
            self.value_type()
            self.byte()
        return None


def read_sections(data: bytes) -> list[Section]:
    """Splits a module or a component into sections. The caller checks the header."""
    reader, sections = Reader(data), []
    reader.take(len(HEADER))
    while not reader.done:
        sections.append(Section(reader.byte(), reader.sized()))
    return sections


def entries(sections: Iterable[Section], id: int, item: Callable[[Reader], T]) -> list[T]:
    """The items of a section, as in `entries(sections, Id.EXPORT, Reader.export)`."""
    return [each for s in sections if s.id == id for each in Reader(s.body).vector(item)]


def read_custom(sections: Iterable[Section], wanted: str) -> list[bytes]:
    """The contents of each custom section of this name."""
    readers = [Reader(section.body) for section in sections if section.id == Id.CUSTOM]
    return [reader.rest() for reader in readers if reader.name() == wanted]


def uleb(value: int) -> bytes:
    data = bytearray()
    while value >= 0x80:
        data.append(value & 0x7F | 0x80)
        value >>= 7
    data.append(value)
    return bytes(data)


def sleb(value: int) -> bytes:
    data = bytearray()
    while not -0x40 <= value < 0x40:
        data.append(value & 0x7F | 0x80)
        value >>= 7
    data.append(value & 0x7F)
    return bytes(data)


def sized(data: bytes) -> bytes:
    return uleb(len(data)) + data


def name(text: str) -> bytes:
    return sized(text.encode())


def vector(items: Iterable[bytes]) -> bytes:
    listed = list(items)
    return uleb(len(listed)) + b"".join(listed)


def write_export(entry: Export) -> bytes:
    return name(entry.name) + bytes([entry.kind]) + uleb(entry.target)


def write_limits(limits: Limits) -> bytes:
    maximum = b"" if limits.maximum is None else uleb(limits.maximum)
    return bytes([limits.flags]) + uleb(limits.minimum) + maximum


def custom(title: str, content: bytes) -> Section:
    return Section(Id.CUSTOM, name(title) + content)


def write_sections(sections: Iterable[Section], header: bytes = HEADER) -> bytes:
    parts = [header]
    for section in sections:
        parts += (bytes([section.id]), uleb(len(section.body)), section.body)
    return b"".join(parts)
