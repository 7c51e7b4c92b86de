"""Runs a tool's code under a time-out, so that whatever the code does fails only its own call.

All time-outs share one timer. `asyncio.timeout` would make a timer for each, at a tenth of the cost
of a call. The clock stops while the event loop is blocked, since no call could have ended
meanwhile. Only the call that blocked the loop is charged for that time.
"""

import asyncio
import logging
import signal
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass
from math import inf
from traceback import walk_tb
from types import coroutine
from typing import Any
from weakref import WeakKeyDictionary

log = logging.getLogger("parl")

BLOCKED_S = 0.1  # An event loop that is less late than this is only busy.
_TICK_S = 0.025
_WARN_PAST_S = 0.2  # Under this, another thread or the garbage collector may be the cause.
_WARN_EVERY_S = 60
_ADVICE = "await what is slow, or make it a plain def, which gets a thread"
_warned_at: dict[str, float] = {}

_Task = asyncio.Task[Any]


class SharedTimer:
    """The deadlines of all attempts on one event loop."""

    def __init__(self) -> None:
        # One queue for each length of time-out, so that a queue's tasks expire in order.
        self._due: dict[int, OrderedDict[_Task, float]] = {}
        self._blocked_s = 0.0
        self._tick_at: float | None = None
        self._ticks = 0  # The latest timer's number. A timer that was replaced does nothing.

    def begin(self, task: _Task, timeout_ms: int) -> None:
        """Cancels the task at its deadline, unless `end` is called first."""
        now = time.monotonic()
        if self._tick_at is None or timeout_ms < _TICK_S * 1000:
            self._arm(now, timeout_ms / 1000)
        if (queue := self._due.get(timeout_ms)) is None:
            queue = self._due[timeout_ms] = OrderedDict()
        queue[task] = self._clock(now) + timeout_ms / 1000

    def end(self, task: _Task, timeout_ms: int) -> bool:
        """Whether the task had expired. If so, the time-out's cancellation is taken back."""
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


_timers: WeakKeyDictionary[asyncio.AbstractEventLoop, SharedTimer] = WeakKeyDictionary()


@dataclass(slots=True)
class Raised:
    error: BaseException
    timed_out: bool = False


@coroutine
def run_with_timeout(
    invoke: Callable[[], Awaitable[object]], timeout_ms: int, tool: str
) -> Generator[Any, None, object]:
    """Returns the tool's value, or `Raised`. This is `await invoke()` driven by hand, in order to
    measure how long each stretch between two awaits blocks the event loop."""
    loop = asyncio.get_running_loop()
    task = asyncio.current_task(loop)
    timer = _timers.get(loop) or _timers.setdefault(loop, SharedTimer())
    assert task is not None
    steps, blocked_s, own_cancels = _call(invoke), 0.0, 0
    thrown: BaseException | None = None
    timer.begin(task, timeout_ms)
    while True:
        began, cancels = time.monotonic(), task.cancelling()
        try:
            future = steps.send(None) if thrown is None else steps.throw(thrown)
        except StopIteration as stop:
            timer.end(task, timeout_ms)
            return stop.value
        except BaseException as error:
            expired = timer.end(task, timeout_ms)
            is_cancel = isinstance(error, asyncio.CancelledError)
            if (is_cancel and task.cancelling() > own_cancels) or _is_ctrl_c(error):
                raise  # The process is stopping. Anything else is the tool's own failure.
            return Raised(error, expired)
        finally:
            if (took := time.monotonic() - began) > BLOCKED_S:
                blocked_s += took
                warn_if_blocking(tool, took, _ADVICE)
        own_cancels += max(task.cancelling() - cancels, 0)
        if blocked_s * 1000 > timeout_ms:
            timer.expire(task, timeout_ms)
        try:
            thrown = None
            yield future
        except GeneratorExit:
            steps.close()
            raise
        except BaseException as error:
            thrown = error


async def _call(invoke: Callable[[], Awaitable[object]]) -> object:
    return await invoke()


def _is_ctrl_c(error: BaseException) -> bool:
    """The SIGINT handler runs inside whatever code is running, which may be a tool's."""
    handler = getattr(signal.getsignal(signal.SIGINT), "__code__", None)
    frames = walk_tb(error.__traceback__) if isinstance(error, KeyboardInterrupt) else ()
    return any(frame.f_code is handler for frame, _ in frames)


def warn_if_blocking(what: str, seconds: float, advice: str) -> None:
    if seconds > _WARN_PAST_S and time.monotonic() > _warned_at.get(what, -inf) + _WARN_EVERY_S:
        _warned_at[what] = time.monotonic()
        log.warning("%s blocked the event loop for %.1f s; %s", what, seconds, advice)
