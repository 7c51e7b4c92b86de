"""Running a tool's own code under a time-out, so that whatever it does fails only its call."""

import asyncio
import logging
import signal
import time
from collections.abc import Awaitable, Callable, Generator
from math import inf
from traceback import walk_tb
from types import coroutine
from typing import Any

from parl_executor.calls.deadlines import BLOCKED_S, deadlines

log = logging.getLogger("parl")

_WARN_PAST_S = 0.2  # Under this, another thread or the garbage collector may be the cause.
_WARN_EVERY_S = 60
_warned_at: dict[str, float] = {}


class Raised:
    __slots__ = ("error", "timed_out")

    def __init__(self, error: BaseException, timed_out: bool = False) -> None:
        self.error, self.timed_out = error, timed_out


@coroutine
def timed(
    invoke: Callable[[], Awaitable[object]], timeout_ms: int, tool: str
) -> Generator[Any, None, object]:
    """What it returned, or else `Raised`. This is `await invoke()` written out, to see how long
    each stretch between two awaits keeps the event loop."""
    loop = asyncio.get_running_loop()
    task, limit = asyncio.current_task(loop), deadlines(loop)
    assert task is not None
    steps, blocked_s, own_cancels = _call(invoke), 0.0, 0
    thrown: BaseException | None = None
    limit.begin(task, timeout_ms)
    while True:
        began, cancels = time.monotonic(), task.cancelling()
        try:
            future = steps.send(None) if thrown is None else steps.throw(thrown)
        except StopIteration as stop:
            limit.end(task, timeout_ms)
            return stop.value
        except BaseException as error:
            expired = limit.end(task, timeout_ms)
            is_cancel = isinstance(error, asyncio.CancelledError)
            if (is_cancel and task.cancelling() > own_cancels) or _is_ctrl_c(error):
                raise  # The process is stopping. Anything else is the tool's own failure.
            return Raised(error, expired)
        finally:
            if (took := time.monotonic() - began) > BLOCKED_S:
                blocked_s += took
                _warn(tool, took)
        own_cancels += max(task.cancelling() - cancels, 0)
        if blocked_s * 1000 > timeout_ms:
            limit.expire(task, timeout_ms)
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
    """A signal's handler runs in the middle of whatever code is running, a tool's included."""
    handler = getattr(signal.getsignal(signal.SIGINT), "__code__", None)
    frames = walk_tb(error.__traceback__) if isinstance(error, KeyboardInterrupt) else ()
    return any(frame.f_code is handler for frame, _ in frames)


def _warn(tool: str, seconds: float) -> None:
    if seconds > _WARN_PAST_S and time.monotonic() > _warned_at.get(tool, -inf) + _WARN_EVERY_S:
        _warned_at[tool] = time.monotonic()
        advice = "await what is slow, or make it a plain def, which gets a thread"
        log.warning("%s blocked the event loop for %.1f s; %s", tool, seconds, advice)
