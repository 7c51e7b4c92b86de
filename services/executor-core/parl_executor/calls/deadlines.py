"""Time-outs that share a timer. `asyncio.timeout` makes one for each, which is a tenth of the
cost of a call, and nearly all are cancelled.

Their clock stops while the event loop is blocked, since no call could have ended meanwhile. Only
the call that blocked it is charged for that time.
"""

import asyncio
import time
from collections import OrderedDict
from typing import Any
from weakref import WeakKeyDictionary

BLOCKED_S = 0.1  # A loop that is less late than this is only busy.
_TICK_S = 0.025

_Task = asyncio.Task[Any]


class Deadlines:
    """Of one event loop."""

    def __init__(self) -> None:
        # By time-out. Tasks that share one expire in the order that they began.
        self._due: dict[int, OrderedDict[_Task, float]] = {}
        self._blocked_s = 0.0
        self._tick_at: float | None = None
        self._ticks = 0  # Names the latest timer. One that it replaced does nothing.

    def begin(self, task: _Task, timeout_ms: int) -> None:
        """The task is cancelled, unless `end` comes in time."""
        now = time.monotonic()
        if self._tick_at is None or timeout_ms < _TICK_S * 1000:
            self._arm(now, timeout_ms / 1000)
        if (queue := self._due.get(timeout_ms)) is None:
            queue = self._due[timeout_ms] = OrderedDict()
        queue[task] = self._clock(now) + timeout_ms / 1000

    def end(self, task: _Task, timeout_ms: int) -> bool:
        """Whether it had expired. That cancellation then no longer counts as one."""
        if self._due[timeout_ms].pop(task, None) is not None:
            return False
        task.uncancel()
        return True

    def expire(self, task: _Task, timeout_ms: int) -> None:
        if self._due[timeout_ms].pop(task, None) is not None:
            task.cancel()

    def _clock(self, now: float) -> float:
        if self._tick_at is not None and (late := now - self._tick_at) > BLOCKED_S:
            self._blocked_s += late + _TICK_S
            self._tick_at = now
        return now - self._blocked_s

    def _arm(self, now: float, seconds: float) -> None:
        seconds = min(seconds, _TICK_S)
        if self._tick_at is None or now + seconds < self._tick_at:
            self._tick_at, self._ticks = now + seconds, self._ticks + 1
            asyncio.get_running_loop().call_later(seconds, self._tick, self._ticks)

    def _tick(self, number: int) -> None:
        if number != self._ticks:
            return
        clock, self._tick_at = self._clock(now := time.monotonic()), None
        for timeout_ms, queue in self._due.items():
            while queue:
                task, due = next(iter(queue.items()))
                if due > clock:
                    self._arm(now, max(due - clock, 0.001))
                    break
                self.expire(task, timeout_ms)


_all: WeakKeyDictionary[asyncio.AbstractEventLoop, Deadlines] = WeakKeyDictionary()


def deadlines(loop: asyncio.AbstractEventLoop) -> Deadlines:
    return _all.get(loop) or _all.setdefault(loop, Deadlines())
