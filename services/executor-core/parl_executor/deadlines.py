"""Time-outs that share a timer. `asyncio.timeout` makes one for each, which is a tenth of the
cost of a call, and nearly all are cancelled."""

import asyncio
from collections import OrderedDict
from typing import Any
from weakref import WeakKeyDictionary


class Deadlines:
    """Of the tasks that have one time-out, which therefore expire in the order that they began."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._due: OrderedDict[asyncio.Task[Any], float] = OrderedDict()
        self._armed = False

    def begin(self, task: asyncio.Task[Any], loop: asyncio.AbstractEventLoop) -> None:
        """The task is cancelled, unless `end` comes in time."""
        self._due[task] = due = loop.time() + self._seconds
        if not self._armed:
            self._armed = True
            loop.call_at(due, self._expire, loop, due)

    def end(self, task: asyncio.Task[Any]) -> bool:
        """Whether it had expired. That cancellation then no longer counts as one."""
        if self._due.pop(task, None) is not None:
            return False
        task.uncancel()
        return True

    def _expire(self, loop: asyncio.AbstractEventLoop, due: float) -> None:
        now = max(loop.time(), due)  # A timer may fire a moment early.
        while self._due:
            task, due = next(iter(self._due.items()))
            if due > now:
                loop.call_at(due, self._expire, loop, due)
                return
            del self._due[task]
            task.cancel()
        self._armed = False


_all: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[int, Deadlines]] = WeakKeyDictionary()


def deadlines(loop: asyncio.AbstractEventLoop, timeout_ms: int) -> Deadlines:
    try:
        return _all[loop][timeout_ms]
    except KeyError:
        return _all.setdefault(loop, {}).setdefault(timeout_ms, Deadlines(timeout_ms / 1000))
