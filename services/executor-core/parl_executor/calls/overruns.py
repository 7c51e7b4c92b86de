"""Sync tools that keep running after their time-out, since a thread can't be stopped.

The attempt has failed by then, but the thread keeps its locks and its permit until it ends.
"""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AsyncExitStack
from contextvars import ContextVar
from typing import Any

from parl_infra.tasks import Crash, Tasks
from parl_schemas.messages import Call
from parl_schemas.records import Result

log = logging.getLogger("parl")

abandoned_thread: ContextVar[Future[Any] | None] = ContextVar("abandoned_thread", default=None)
"""The thread that the current request gave up on, if any. Each request has its own task."""


class Overruns:
    def __init__(self, crash: Crash) -> None:
        self._tasks = Tasks(crash)
        self._effects: dict[str, Future[Any]] = {}  # By the call's key in the ledger.

    def release(self, release: Callable[[], None]) -> None:
        """Releases the current request's permit: now, or when its abandoned thread ends."""
        if (thread := abandoned_thread.get()) is None:
            release()
        else:
            (held := AsyncExitStack()).callback(release)
            self._tasks.spawn(_hold(thread, held))

    def hold_locks(self, locks: AsyncExitStack, calls: list[Call]) -> None:
        """Takes over the current request's locks, if its thread is still running."""
        if (thread := abandoned_thread.get()) is None:
            return
        log.warning("%s timed out, and keeps its locks and limits until it returns", calls[0].tool)
        for key in (call.ledger_key for call in calls if call.ledgered):
            self._effects[key] = thread
            locks.callback(self._effects.pop, key, None)
        self._tasks.spawn(_hold(thread, locks.pop_all()))

    def earlier_attempt(self, call: Call) -> Future[Any] | None:
        """The thread of an earlier attempt at this write. Its effect could overwrite a retry's."""
        return self._effects.get(call.ledger_key) if self._effects else None

    async def close(self) -> None:
        await self._tasks.cancel()


async def wait_for_abandoned_thread(results: list[Result], timeout_ms: int) -> None:
    """Gives a timed-out write's thread one more time-out, and flags the results if it still runs.
    While the thread runs, a verifier's "not found" proves nothing."""
    if (thread := abandoned_thread.get()) is not None:
        await asyncio.wait([asyncio.wrap_future(thread)], timeout=timeout_ms / 1000)
        for result in results:
            result.overran = None if thread.done() else True


async def _hold(thread: Future[Any], held: AsyncExitStack) -> None:
    async with held:
        await asyncio.wrap_future(thread)
