"""Garbage collector tuning. The thresholds are for PARL's own processes, and never a user's."""

import asyncio
import ctypes
import gc
import os
from contextlib import suppress
from threading import get_ident, local
from time import thread_time

# Runs in flight are many small objects that live for a while and form no cycles, which is the
# worst case for the default of a pass every 700 allocations: a third of the time, at 1,000 runs.
THRESHOLDS = (50_000, 20, 100)
_COLLECT_EVERY_S = 10


class _Pause:
    """Puts collections off until a block that never awaits has ended. The collector then makes one
    pass over the block's new objects, where many passes would have set off a full collection."""

    def __init__(self) -> None:
        self._pausing: int | None = None  # The thread that has disabled the collector.
        if hasattr(os, "register_at_fork"):  # Another thread may fork meanwhile.
            os.register_at_fork(after_in_child=self._resume)

    def __enter__(self) -> None:
        if gc.isenabled():
            self._pausing = get_ident()
            gc.disable()

    def __exit__(self, *error: object) -> None:
        if self._pausing == get_ident():
            self._resume()

    def _resume(self) -> None:
        if self._pausing is not None:
            self._pausing = None
            gc.enable()


paused = _Pause()


class WorkClock(local):
    """A thread's CPU time, less its collections, whose length depends on the whole heap."""

    _collecting_s = 0.0
    _began: float | None = None  # The clock may be started in the middle of a collection.

    def start(self) -> None:
        gc.callbacks.append(self._note)

    def stop(self) -> None:
        gc.callbacks.remove(self._note)

    def read(self) -> float:
        return thread_time() - self._collecting_s

    def _note(self, phase: str, info: object) -> None:
        if phase == "stop" and self._began is not None:
            self._collecting_s += thread_time() - self._began
        self._began = thread_time() if phase == "start" else None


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
