"""Which pages of an instance's memory have changed since it started.

A memory is a private mapping of the module's image, so Linux already knows: a page that has been
written to is no longer the file's. Elsewhere each page is compared with a new instance's.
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
_PRESENT, _SWAPPED, _OF_A_FILE = 0x80, 0x40, 0x20  # In the last of a page's eight bytes there.
_OWN = bytes(bool(b & (_PRESENT | _SWAPPED) and not b & _OF_A_FILE) for b in range(256))
_MARKED = re.compile(b"\x01+")
_ZEROS = bytes(PAGE)
_PAGES_A_PASS = 1024

_madvise = ctypes.PyDLL(None).madvise
_madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def keep_small(address: int, size: int) -> None:
    """With huge pages, one byte written to a heap would cost 2 MiB."""
    if sys.platform == "linux":
        _madvise(address, size, mmap.MADV_NOHUGEPAGE)


def changed(
    address: int, memory: memoryview, first: bytes | None
) -> Generator[None, None, list[Span]]:
    """`first` is a new instance's memory, unless `kernel_tells`."""
    if first is None:
        marks = _own(address, len(memory))
    else:
        found = bytearray()
        for at in range(0, len(memory), PAGE):
            found.append(bytes(memory[at : at + PAGE]) != (first[at : at + PAGE] or _ZEROS))
            if not len(found) % _PAGES_A_PASS:
                yield
        marks = bytes(found)
    return [(run.start() * PAGE, run.end() * PAGE) for run in _MARKED.finditer(marks)]


@cache
def kernel_tells() -> bool:
    """By trying it, as some sandboxes have the file and put nothing of use in it."""
    if mmap.PAGESIZE != PAGE:
        return False
    try:
        with tempfile.TemporaryFile() as file:
            file.truncate(2 * PAGE)
            with mmap.mmap(file.fileno(), 2 * PAGE, access=mmap.ACCESS_COPY) as memory:
                memory[PAGE] = memory[0] + 1
                address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
                return _own(address, 2 * PAGE) == b"\0\1"
    except OSError:
        return False


def _own(address: int, size: int) -> bytes:
    """For each page, 1 if this process has its own copy."""
    pagemap = os.open(_PAGEMAP, os.O_RDONLY)
    try:
        entries = os.pread(pagemap, size // PAGE * 8, address // PAGE * 8)
    finally:
        os.close(pagemap)
    if len(entries) != size // PAGE * 8:
        raise OSError(f"{_PAGEMAP} ends too soon")
    return entries[7::8].translate(_OWN)
