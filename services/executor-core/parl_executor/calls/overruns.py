"""Sync tools that run on past their time-out, since a thread can't be stopped.

The attempt has failed by then, but the thread keeps its locks and its places until it ends.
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

log = logging.getLogger("parl")

left_running: ContextVar[Future[Any] | None] = ContextVar("left_running", default=None)
"""The thread that this request has stopped waiting for. Each request has a task of its own."""


class Overruns:
    def __init__(self, crash: Crash) -> None:
        self._tasks = Tasks(crash)
        self._effects: dict[str, Future[Any]] = {}  # By the call's key in the ledger.

    def release(self, give_back: Callable[[], None]) -> None:
        """The places of this request, now or once its thread has ended."""
        if (thread := left_running.get()) is None:
            give_back()
        else:
            (held := AsyncExitStack()).callback(give_back)
            self._tasks.spawn(_hold(thread, held))

    def keep(self, locks: AsyncExitStack, calls: list[Call]) -> None:
        """Takes over the locks of this request, if its thread runs on."""
        if (thread := left_running.get()) is None:
            return
        log.warning("%s timed out, and keeps its locks and limits until it returns", calls[0].tool)
        for key in (call.ledger_key for call in calls if call.ledgered):
            self._effects[key] = thread
            locks.callback(self._effects.pop, key, None)
        self._tasks.spawn(_hold(thread, locks.pop_all()))

    def earlier_attempt(self, call: Call) -> Future[Any] | None:
        """Of a call with effects. Beside it, a retry could end first and then be overwritten."""
        return self._effects.get(call.ledger_key) if self._effects else None

    async def close(self) -> None:
        await self._tasks.cancel()


async def _hold(thread: Future[Any], held: AsyncExitStack) -> None:
    async with held:
        await asyncio.wrap_future(thread)
