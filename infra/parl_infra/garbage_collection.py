"""Garbage collector tuning for PARL's own processes. A user's process is never tuned."""

import asyncio
import ctypes
import gc
from contextlib import suppress

# Runs in flight are many small objects that live for a while and form no cycles, which is the
# worst case for the default of a pass every 700 allocations: a third of the time, at 1,000 runs.
THRESHOLDS = (50_000, 20, 100)
_COLLECT_EVERY_S = 10


def release_free_memory() -> None:
    """Returns freed memory to the system. After a burst, such as a restore, glibc keeps it."""
    with suppress(AttributeError):  # Another C library.
        ctypes.CDLL(None).malloc_trim(0)


async def collect_periodically() -> None:
    """With `THRESHOLDS` alone, a quiet process would keep cycles for 30 minutes."""
    while True:
        await asyncio.sleep(_COLLECT_EVERY_S)
        if gc.isenabled():
            gc.collect(1)
