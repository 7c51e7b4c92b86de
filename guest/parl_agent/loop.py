"""An asyncio event loop whose only I/O is the host: requests go out, and results come back.

It never blocks. It runs until nothing is ready, which ends the turn. A timer is a `sleep`
request, so everything that asyncio builds on timers is durable.
"""

import asyncio
import math
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextvars import Context
from typing import Any, Protocol

from parl_agent.errors import CallError

STUCK = "the agent is stuck: it waits, but no call or sleep is left to wake it"


class Outbox(Protocol):
    """Where the loop's requests go."""

    def request(self, id: int, op: str, fields: Mapping[str, Any]) -> None: ...

    def cancel(self, id: int) -> None: ...


class _Timer(asyncio.TimerHandle):
    id = 0


class _Request(asyncio.Future[Any]):
    id: int

    def cancel(self, msg: Any = None) -> bool:
        # A done callback would come a pass later, and cost every call a handle.
        loop = self.get_loop()
        assert isinstance(loop, Loop)
        loop.abandon(self.id)
        return super().cancel(msg)


class Loop(asyncio.BaseEventLoop):
    """The base class makes tasks and futures. Its scheduling, which needs a selector, is unused."""

    def __init__(self, outbox: Outbox) -> None:
        super().__init__()
        self._thread_id = threading.get_ident()  # The base class's `is_running` reads this.
        self.now_ns = 0
        self.fault: BaseException | None = None
        """An error raised outside any task, which ends the run."""
        self._outbox = outbox
        self._runnable: deque[asyncio.Handle] = deque()
        self._awaited: dict[int, _Request | _Timer] = {}
        self._last_id = 0

    @property
    def expects_results(self) -> bool:
        return bool(self._awaited)

    def request(self, op: str, fields: Mapping[str, Any]) -> asyncio.Future[Any]:
        future = _Request(loop=self)
        self._send(future, op, fields)
        return future

    def abandon(self, id: int) -> None:
        if self._awaited.pop(id, None) is not None:
            self._outbox.cancel(id)

    def deliver(self, results: list[dict[str, Any]]) -> Iterator[None]:
        """Yields after each result, so that the first to come wins a race or beats a time-out."""
        # All waiters are removed first, so that no cancel is sent for a request that has ended.
        for waiter, result in [(self._awaited.pop(each["id"], None), each) for each in results]:
            if waiter is None or waiter.cancelled():
                continue
            if isinstance(waiter, _Timer):
                self._runnable.append(waiter)
            elif result.get("error") is None:
                waiter.set_result(result.get("output"))
            else:
                waiter.set_exception(CallError(result["error"]))
            yield

    def run_ready(self, main: asyncio.Future[Any]) -> None:
        """Runs callbacks until there are none, or `main` is done."""
        while self._runnable and not main.done():
            handle = self._runnable.popleft()
            if not handle.cancelled():
                handle._run()
            del handle  # A traceback keeps this frame, and would keep its task from being freed.
            if self.fault is not None:
                raise self.fault

    def _send(self, waiter: _Request | _Timer, op: str, fields: Mapping[str, Any]) -> None:
        self._outbox.request(self._last_id + 1, op, fields)
        waiter.id = self._last_id = self._last_id + 1
        self._awaited[waiter.id] = waiter

    def time(self) -> float:
        return self.now_ns / 1e9

    def call_soon(  # type: ignore[override]
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        handle = asyncio.Handle(callback, args, self, context)
        self._runnable.append(handle)
        return handle

    call_soon_threadsafe = call_soon  # type: ignore[assignment]

    def call_at(  # type: ignore[override]
        self,
        when: float,
        callback: Callable[..., object],
        *args: Any,
        context: Context | None = None,
    ) -> asyncio.TimerHandle:
        timer = _Timer(when, callback, args, self, context)
        # A float holds today's date to a quarter of a microsecond, which must not add a whole ms.
        ms = round((when - self.time()) * 1000, 2)
        if ms != math.inf:  # The host would refuse to wait for ever.
            self._send(timer, "sleep", {"ms": math.ceil(max(ms, 0))})
        return timer

    def _timer_handle_cancelled(self, handle: _Timer) -> None:
        self.abandon(handle.id)

    def run_in_executor(self, *_: Any) -> Any:  # type: ignore[override]
        raise RuntimeError("an agent has no threads: call the function itself, or make it a tool")

    def default_exception_handler(self, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if isinstance(error, MemoryError):
            self.fault = error
            return
        print(context["message"], file=sys.stderr)
        if error is not None:
            traceback.print_exception(error)

    def __del__(self) -> None:
        """The base class would warn that it was never closed."""
