"""Threads for sync tools.

Not a ThreadPoolExecutor: a thread can't be stopped at its time-out, so a hung tool would take a
place in a bounded pool for good, and would keep the interpreter from exiting.
"""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from queue import Empty, SimpleQueue

from parl_executor.calls.overruns import abandoned_thread

_IDLE_S = 30

# An exception travels as a result, since asyncio's futures treat some exceptions specially.
_Future = Future[tuple[object, BaseException | None]]
_Job = tuple[_Future, Callable[[], object]]


class Threads:
    """A call never queues: it takes an idle thread or starts one."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._idle = threading.Semaphore(0)

    async def run(self, function: Callable[[], object]) -> object:
        future: _Future = Future()
        context = copy_context()
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._work, name="parl-tool", daemon=True).start()
        self._jobs.put((future, lambda: context.run(function)))
        try:
            value, error = await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            if not future.cancel():
                abandoned_thread.set(future)
            raise
        if error is not None:
            raise error
        return value

    def _work(self) -> None:
        while True:
            try:
                _run(*self._jobs.get(timeout=_IDLE_S))
            except Empty:
                if self._idle.acquire(blocking=False):
                    return
            else:
                self._idle.release()


def _run(future: _Future, function: Callable[[], object]) -> None:
    if not future.set_running_or_notify_cancel():
        return
    try:
        future.set_result((function(), None))
    except BaseException as error:
        future.set_result((None, error))
