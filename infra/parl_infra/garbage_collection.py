"""Python's garbage collector, for a process that has runs in flight."""

import asyncio
import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# Runs in flight are many small objects that live for a while and form no cycles, which is the
# worst case for the default of a pass every 700 allocations: a third of the time, at 1,000 runs.
THRESHOLDS = (50_000, 20, 100)
_DEFAULTS = (700, 2000)  # Before Python 3.13, and since.
_TIDY_S = 10


def give_back() -> None:
    """After a burst, such as a restore: glibc keeps freed memory that lies between live objects."""
    with suppress(AttributeError):  # Another C library.
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def tidying() -> Iterator[None]:
    """With that threshold, a quiet process would keep its few cycles for half an hour."""

    timer: asyncio.TimerHandle

    def tidy() -> None:
        nonlocal timer
        if gc.isenabled():
            gc.collect(1)
        timer = loop.call_later(_TIDY_S, tidy)

    loop = asyncio.get_running_loop()
    timer = loop.call_later(_TIDY_S, tidy)
    try:
        yield
    finally:
        timer.cancel()


@contextmanager
def seldom() -> Iterator[None]:
    """Unless the program has chosen a threshold of its own."""
    before = gc.get_threshold()
    if before[0] not in _DEFAULTS:
        yield
        return
    gc.set_threshold(THRESHOLDS[0], *before[1:])
    try:
        with tidying():
            yield
    finally:
        if gc.get_threshold()[0] == THRESHOLDS[0]:
            gc.set_threshold(*before)
