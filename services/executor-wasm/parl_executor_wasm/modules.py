"""A module as a file: checking it against the ABI, naming it, and keeping it in the store."""

import asyncio
import struct
from hashlib import sha256
from secrets import token_bytes

import zstandard
from pydantic import ValidationError

from parl_executor_wasm import binary
from parl_executor_wasm.binary import I32, Id, Kind, Reader, Section, Signature
from parl_infra.ports import Store
from parl_schemas.abi import ABI_VERSION, MANIFEST_SECTION, MAX_MODULE_BYTES, Manifest
from parl_schemas.errors import ConfigError, ParlError, explain
from parl_schemas.limits import MIB
from parl_schemas.values import printable

MAX_GLOBALS = 10_000  # Counts only mutable globals, each of which a snapshot reads.
RESERVED = "parl:"  # The host adds exports whose names start with this.

MEMORY, REALLOC, STEP, POST_STEP = "memory", "cabi_realloc", "step", "cabi_post_step"
_FUNCTIONS = {
    REALLOC: Signature((I32,) * 4, (I32,)),
    STEP: Signature((I32, I32), (I32,)),
    POST_STEP: Signature((I32,), ()),
}
_NUMBERS = (I32, binary.I64, binary.F32, binary.F64, binary.V128)
_REBUILD = "build it with `parl build`"

_PIECE_BYTES = 4 * MIB  # Redis serves nobody else while it handles one command.
_FOREVER_MS = 100 * 365 * 86_400_000
_FORMAT = 1
# The format, the count of pieces, and a nonce: a swap to the same value would keep the old expiry.
_PIECE = struct.Struct("<BH8s")


class BadModule(ConfigError):
    """A file is not a module that this runtime can run."""


class MissingModule(ParlError, LookupError):
    """The store lacks the module, or a piece of it."""


def name_of(data: bytes) -> str:
    return sha256(data).hexdigest()


def check(data: bytes, label: str) -> Manifest:
    """Checks all that can be checked without compiling. `label` names the file in an error."""
    try:
        sections = _sections(data)
        _check_imports(sections)
        manifest = _manifest(sections)
        _check_exports(sections)
        _check_state(sections)
    except binary.Malformed as error:
        raise BadModule(f"{label} is not valid WASM: {error}") from None
    except BadModule as error:
        raise BadModule(f"{label} {error}") from None
    return manifest


def _sections(data: bytes) -> list[Section]:
    if not data.startswith(binary.MAGIC):
        raise BadModule(f"is not a WASM module; {_REBUILD}")
    if data[6:8] == binary.COMPONENT_HEADER[6:]:
        raise BadModule(f"is a WASM component, not a core module; {_REBUILD}")
    if not data.startswith(binary.HEADER):
        raise binary.Malformed("its header is not that of version 1")
    if len(data) > MAX_MODULE_BYTES:
        raise BadModule(f"is {len(data):,} bytes, over the limit of {MAX_MODULE_BYTES:,}")
    return binary.read_sections(data)


def _check_imports(sections: list[Section]) -> None:
    if imports := binary.entries(sections, Id.IMPORT, Reader.import_):
        names = ", ".join(printable(f"{each.module}.{each.name}", 80) for each in imports[:8])
        more = f" and {len(imports) - 8} more" if len(imports) > 8 else ""
        raise BadModule(f"has imports, and a module may have none: {names}{more}")


def _manifest(sections: list[Section]) -> Manifest:
    found = binary.read_custom(sections, MANIFEST_SECTION)
    if not found:
        raise BadModule(f"has no manifest (a custom section named {MANIFEST_SECTION}); {_REBUILD}")
    if len(found) > 1:
        raise BadModule(f"has {len(found)} manifests, and may have only one")
    try:
        manifest = Manifest.model_validate_json(found[0])
    except ValidationError as error:
        raise BadModule(f"has a manifest that can't be read: {explain(error)}") from None
    if manifest.abi != ABI_VERSION:
        raise BadModule(
            f"is for ABI version {manifest.abi}, and this runtime has ABI version {ABI_VERSION}; "
            "build it again with this release's `parl build`"
        )
    return manifest


def _check_exports(sections: list[Section]) -> None:
    exports = {each.name: each for each in binary.entries(sections, Id.EXPORT, Reader.export)}
    if missing := [name for name in (MEMORY, REALLOC, STEP) if name not in exports]:
        raise BadModule(f"does not export {', '.join(missing)}; {_REBUILD}")
    if exports[MEMORY].kind != Kind.MEMORY:
        raise BadModule(f"has an export named {MEMORY} that is not a memory")
    for name in exports:
        if name.startswith(RESERVED):
            raise BadModule(f"exports {printable(name, 80)}; names with {RESERVED} are the host's")
    types = [t for group in binary.entries(sections, Id.TYPE, Reader.type_group) for t in group]
    functions = binary.entries(sections, Id.FUNCTION, Reader.uleb)
    for name, wanted in _FUNCTIONS.items():
        if (export := exports.get(name)) is None:
            continue
        try:
            fits = export.kind == Kind.FUNCTION and types[functions[export.target]] == wanted
        except IndexError:
            raise binary.Malformed(f"the export {name} refers to nothing") from None
        if not fits:
            takes, gives = (", ".join(["i32"] * len(part)) for part in wanted)
            raise BadModule(f"exports {name}, but not as a function ({takes}) -> ({gives})")


def _check_state(sections: list[Section]) -> None:
    """Checks that a snapshot can hold all of the module's state."""
    memories = binary.entries(sections, Id.MEMORY, Reader.limits)
    if len(memories) != 1:
        raise BadModule(f"has {len(memories)} memories, and must have one")
    if memories[0].flags & ~1:
        raise BadModule("has a memory that is shared, is 64-bit or has its own page size")
    mutable = [g for g in binary.entries(sections, Id.GLOBAL, Reader.global_) if g.mutable]
    if any(each.type not in _NUMBERS for each in mutable):
        raise BadModule("has a mutable global that holds a reference, which no snapshot can keep")
    if len(mutable) > MAX_GLOBALS:
        raise BadModule(f"has {len(mutable):,} mutable globals, over the limit of {MAX_GLOBALS:,}")


class ModuleStore:
    """Modules in the store, by digest. Each method waits while the store is down."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def put(self, data: bytes) -> str:
        """Keeps the module until `expire` is next called, and returns its name."""
        name, pieces = await asyncio.to_thread(_split, data)
        for index, piece in enumerate(pieces):
            key, held = _key(name, index), None
            value = _PIECE.pack(_FORMAT, len(pieces), token_bytes(8)) + piece
            while held != value:
                held = (await self._store.swap(key, held, value, _FOREVER_MS)).value
        return name

    async def get(self, name: str) -> bytes:
        data = await asyncio.to_thread(_join, await self._read(name), name)
        if data is None:
            raise MissingModule(f"the store does not have the module {name[:12]}; deploy it again")
        return data

    async def expire(self, name: str, ms: int) -> None:
        for index, held in enumerate(await self._read(name)):
            version, count, _ = _PIECE.unpack_from(held)
            value = _PIECE.pack(version, count, token_bytes(8)) + held[_PIECE.size :]
            await self._store.swap(_key(name, index), held, value, max(ms, 1))

    async def _read(self, name: str) -> list[bytes]:
        """The module's pieces, up to the first that is missing."""
        pieces: list[bytes] = []
        count = 1
        while len(pieces) < count:
            # Not `get`, which can't tell a store that is down from one that has lost the module.
            held = (await self._store.swap(_key(name, len(pieces)), None, None, 1)).value
            if held is None or len(held) < _PIECE.size:
                break
            version, count, _ = _PIECE.unpack_from(held)
            if version != _FORMAT:
                raise MissingModule(
                    f"the module {name[:12]} is stored in format {version}, "
                    f"and this release reads format {_FORMAT}; upgrade it"
                )
            pieces.append(held)
        return pieces


def _key(name: str, index: int) -> str:
    return f"parl:module:{name}:{index}"


def _split(data: bytes) -> tuple[str, list[bytes]]:
    """Each piece is compressed separately, so the pieces of two writers fit together."""
    starts = range(0, len(data) or 1, _PIECE_BYTES)
    return name_of(data), [zstandard.compress(data[at : at + _PIECE_BYTES]) for at in starts]


def _join(pieces: list[bytes], name: str) -> bytes | None:
    try:
        data = b"".join([zstandard.decompress(piece[_PIECE.size :]) for piece in pieces])
    except zstandard.ZstdError:
        return None
    return data if name_of(data) == name else None
