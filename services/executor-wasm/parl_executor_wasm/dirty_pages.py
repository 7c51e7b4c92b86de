"""Finds the pages of an instance's memory that have changed since the instance started.

A memory is a private mapping of the module's data, so Linux already knows: a page that was written
to is no longer backed by the file. Elsewhere each page is compared with a new instance's.
"""

import ctypes
import mmap
import os
import re
import sys
import tempfile
from collections.abc import Generator
from functools import cache

PAGE = 4096

Span = tuple[int, int]  # A start and an end, in bytes.

_PAGEMAP = "/proc/self/pagemap"
_PRESENT, _SWAPPED, _OF_A_FILE = 0x80, 0x40, 0x20  # In the last byte of a page's entry.
_IS_PRIVATE = bytes(bool(b & (_PRESENT | _SWAPPED) and not b & _OF_A_FILE) for b in range(256))
_MARKED = re.compile(b"\x01+")
_ZEROS = bytes(PAGE)
_PAGES_PER_YIELD = 1024

_madvise = ctypes.PyDLL(None).madvise
_madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def disable_huge_pages(address: int, size: int) -> None:
    """With huge pages, one byte written to a heap would cost 2 MiB."""
    if sys.platform == "linux":
        _madvise(address, size, mmap.MADV_NOHUGEPAGE)


def changed(
    address: int, memory: memoryview, initial: bytes | None
) -> Generator[None, None, list[Span]]:
    """`initial` is a new instance's memory, or None if `has_pagemap`."""
    if initial is None:
        marks = _private_pages(address, len(memory))
    else:
        found = bytearray()
        for at in range(0, len(memory), PAGE):
            found.append(bytes(memory[at : at + PAGE]) != (initial[at : at + PAGE] or _ZEROS))
            if not len(found) % _PAGES_PER_YIELD:
                yield
        marks = bytes(found)
    return [(run.start() * PAGE, run.end() * PAGE) for run in _MARKED.finditer(marks)]


@cache
def has_pagemap() -> bool:
    """Found by trying, as some sandboxes have the file but put nothing useful in it."""
    if mmap.PAGESIZE != PAGE:
        return False
    try:
        with tempfile.TemporaryFile() as file:
            file.truncate(2 * PAGE)
            with mmap.mmap(file.fileno(), 2 * PAGE, access=mmap.ACCESS_COPY) as memory:
                memory[PAGE] = memory[0] + 1
                address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
                return _private_pages(address, 2 * PAGE) == b"\0\1"
    except OSError:
        return False


def _private_pages(address: int, size: int) -> bytes:
    """For each page, 1 if this process has its own copy."""
    pagemap = os.open(_PAGEMAP, os.O_RDONLY)
    try:
        entries = os.pread(pagemap, size // PAGE * 8, address // PAGE * 8)
    finally:
        os.close(pagemap)
    if len(entries) != size // PAGE * 8:
        raise OSError(f"{_PAGEMAP} ends too soon")
    return entries[7::8].translate(_IS_PRIVATE)
