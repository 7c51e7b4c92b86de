"""The format of a snapshot: an instance's changed pages and its globals, between two turns.

"PARLSNAP", version: u16, CRC-32 of all after it: u32
the sizes of the next two: u32, u32
the header, as JSON
the reply of the last turn
the pages that the header lists, as one zstd frame
"""

import struct
import zlib
from dataclasses import dataclass
from typing import NamedTuple

import zstandard
from pydantic import ConfigDict

from parl_executor_wasm import dirty_pages
from parl_executor_wasm.instance import Instance
from parl_executor_wasm.native import Trapped
from parl_executor_wasm.runner import Work
from parl_schemas.base import Model
from parl_schemas.limits import MIB

MAGIC, VERSION = b"PARLSNAP", 1
_PREFIX = struct.Struct("<8sHI")
_SIZES = struct.Struct("<II")
_LEVEL = -1  # For CPython, a quarter less time than level 1, and a tenth more bytes.


class BadSnapshot(Exception):
    """A snapshot is damaged or has another version, so the turns are replayed instead."""


class RunId(NamedTuple):
    key: str
    created_at: int


class LastTurn(NamedTuple):
    turn: int
    event: str  # The digest of the turn's event.
    reply: bytes


class Header(Model):
    model_config = ConfigDict(ser_json_bytes="hex", val_json_bytes="hex")

    module: str
    key: str
    created_at: int
    turn: int
    event: str
    memory_bytes: int
    globals: list[bytes]
    spans: list[dirty_pages.Span]


@dataclass(frozen=True, slots=True)
class Snapshot:
    header: Header
    reply: bytes
    pages: bytes | bytearray | memoryview  # Plain from `capture`, and compressed from `decode`.


def capture(instance: Instance, run: RunId, last: LastTurn) -> Work[Snapshot]:
    """Only copies, and leaves compression for later, so the instance is soon free again."""
    memory, compiled = instance.memory, instance.compiled
    spans = yield from dirty_pages.changed(instance.address, memory, compiled.initial_memory)
    copied = bytearray()
    for start, end in spans:
        for at in range(start, end, MIB):
            copied += memory[at : min(at + MIB, end)]
            yield
    header = Header(
        module=compiled.name,
        key=run.key,
        created_at=run.created_at,
        turn=last.turn,
        event=last.event,
        memory_bytes=len(memory),
        globals=instance.read_globals(),
        spans=spans,
    )
    return Snapshot(header, last.reply, copied)


def encode(snapshot: Snapshot) -> bytes:
    header = snapshot.header.model_dump_json().encode()
    sizes = _SIZES.pack(len(header), len(snapshot.reply))
    body = b"".join([sizes, header, snapshot.reply, zstandard.compress(snapshot.pages, _LEVEL)])
    return _PREFIX.pack(MAGIC, VERSION, zlib.crc32(body)) + body


def decode(data: bytes) -> Snapshot:
    body = memoryview(data)[_PREFIX.size :]
    try:
        if _PREFIX.unpack_from(data) != (MAGIC, VERSION, zlib.crc32(body)):
            raise BadSnapshot
        header_size, reply_size = _SIZES.unpack_from(body)
        reply_at = _SIZES.size + header_size
        header = Header.model_validate_json(bytes(body[_SIZES.size : reply_at]))
    except (struct.error, ValueError):
        raise BadSnapshot from None
    pages_at = reply_at + reply_size
    return Snapshot(header, bytes(body[reply_at:pages_at]), body[pages_at:])


def apply(snapshot: Snapshot, instance: Instance) -> Work[None]:
    """Puts a new instance into the state that the snapshot captured."""
    header = snapshot.header
    try:
        instance.grow_to(header.memory_bytes)
        instance.write_globals(header.globals)
        memory = instance.memory
        with zstandard.ZstdDecompressor().stream_reader(bytes(snapshot.pages)) as reader:
            for start, end in header.spans:
                for at in range(start, end, MIB):
                    size = min(MIB, end - at)
                    if reader.readinto(memory[at : at + size]) != size:
                        raise BadSnapshot
                    yield
    except (Trapped, ValueError, zstandard.ZstdError):
        raise BadSnapshot from None
