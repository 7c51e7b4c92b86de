"""Garbage collector tuning for PARL's own processes. A user's process is never tuned."""

import asyncio
import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# Runs in flight are many small objects that live for a while and form no cycles, which is the
# worst case for the default of a pass every 700 allocations: a third of the time, at 1,000 runs.
THRESHOLDS = (50_000, 20, 100)
_COLLECT_EVERY_S = 10


def release_free_memory() -> None:
    """Returns freed memory to the system. After a burst, such as a restore, glibc keeps it."""
    with suppress(AttributeError):  # Another C library.
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def periodic_collection() -> Iterator[None]:
    """Collects on a timer. With `THRESHOLDS`, a quiet process would keep cycles for 30 minutes."""

    timer: asyncio.TimerHandle

    def collect() -> None:
        nonlocal timer
        if gc.isenabled():
            gc.collect(1)
        timer = loop.call_later(_COLLECT_EVERY_S, collect)

    loop = asyncio.get_running_loop()
    timer = loop.call_later(_COLLECT_EVERY_S, collect)
    try:
        yield
    finally:
        timer.cancel()
