"""Encodes which records of a partition are done, when they finish in any order.

A committed offset says only that all earlier records are done. One slow call would make the next
owner repeat every record that overtook it, so the commit's metadata lists those records too.
"""

import binascii
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable

_PREFIX = "v1:"
_MAX_SPAN = 1 << 18
MAX_CHARS = 4000  # Brokers take 4,096 by default (offset.metadata.max.bytes).


def write_progress(first: int, end: int, open_offsets: Iterable[int], max_chars: int) -> str:
    """Encodes a byte for each offset from `first`, 1 if it is done, for as many as fit in
    `max_chars`. `open_offsets` must be in order."""
    done = bytearray(b"\1") * min(end - first, _MAX_SPAN)
    for offset in open_offsets:
        if offset - first >= len(done):
            break
        done[offset - first] = 0
    while done := done.rstrip(b"\0"):
        text = _PREFIX + b64encode(zlib.compress(done, 1)).decode()
        if len(text) <= max_chars:
            return text
        del done[len(done) // 2 :]
    return ""


def read_progress(first: int, metadata: str | None) -> set[int]:
    """The offsets that are done. The set is empty if some other tool wrote the metadata."""
    if not metadata or not metadata.startswith(_PREFIX):
        return set()
    try:
        done = zlib.decompress(b64decode(metadata.removeprefix(_PREFIX)))
    except (binascii.Error, zlib.error):
        return set()
    return {first + index for index, flag in enumerate(done) if flag}
