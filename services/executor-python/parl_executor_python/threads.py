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

_IDLE_S = 30

_Job = tuple[Future[object], Callable[[], object]]


class Threads:
    """A call never queues: it takes an idle thread or starts one."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._idle = threading.Semaphore(0)

    async def run(self, function: Callable[[], object]) -> object:
        future: Future[object] = Future()
        context = copy_context()
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._work, name="parl-tool", daemon=True).start()
        self._jobs.put((future, lambda: context.run(function)))
        return await asyncio.wrap_future(future)

    def _work(self) -> None:
        while True:
            try:
                _run(*self._jobs.get(timeout=_IDLE_S))
            except Empty:
                if self._idle.acquire(blocking=False):
                    return
            else:
                self._idle.release()


def _run(future: Future[object], function: Callable[[], object]) -> None:
    if not future.set_running_or_notify_cancel():
        return
    try:
        future.set_result(function())
    except StopIteration:  # An asyncio future can't carry it.
        future.set_exception(RuntimeError("the tool raised StopIteration"))
    except BaseException as error:
        future.set_exception(error)
