"""Webhooks in one process. Their queue is in the run log's file, so a notice is committed no
later than its run's outcome, and any process in that folder can send it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from parl_infra.sqlite.database import Database
from parl_infra.sqlite.deliveries import Deliveries
from parl_infra.tasks import Crash, Tasks, now_ms, wait_for_event
from parl_orchestrator.webhooks.hook import MAX_IN_FLIGHT, Hook, grace_s, open_hooks
from parl_schemas.messages import Notice
from parl_schemas.settings import Settings

_POLL_EVERY_MS = 5000  # For notices that other processes have left.
_LEASE_SPARE_MS = 5000


@asynccontextmanager
async def sending(
    settings: Settings, database: Database, crash: Crash
) -> AsyncIterator[Callable[[Notice], None]]:
    """Gives the function that queues a notice."""

    def add(notice: Notice) -> None:
        for sender in senders:
            sender.add(notice)

    deliveries, loops = Deliveries(database, settings.retention_ms), Tasks(crash)
    async with open_hooks(settings) as hooks:
        await deliveries.open()
        senders = [_Sender(hook, deliveries, crash) for hook in hooks]
        for sender in senders:
            loops.spawn(sender.run())
        try:
            yield add
        finally:
            for sender in senders:
                sender.finish()
            try:
                await loops.wait(grace_s(settings))  # A script ends as soon as its run has.
            finally:
                await loops.cancel()


class _Sender:
    def __init__(self, hook: Hook, deliveries: Deliveries, crash: Crash) -> None:
        self._hook = hook
        self._deliveries = deliveries
        self._attempts = Tasks(crash)
        self._sending: dict[str, Notice] = {}
        self._changed = asyncio.Event()
        self._finishing = False

    def add(self, notice: Notice) -> None:
        if self._hook.wants(notice):
            self._deliveries.add(self._hook.name, notice)
            self._changed.set()

    def finish(self) -> None:
        """Makes `run` return once nothing is due."""
        self._finishing = True
        self._changed.set()

    async def run(self) -> None:
        hook = self._hook
        lease_ms = hook.table.timeout_ms + _LEASE_SPARE_MS
        try:
            while True:
                self._changed.clear()
                room = MAX_IN_FLIGHT - len(self._sending)
                notices, due = await self._deliveries.claim(hook.name, room, lease_ms)
                for notice in notices:
                    self._sending[notice.id] = notice
                    self._attempts.spawn(self._attempt(notice))
                if self._finishing and not self._sending and not self._changed.is_set():
                    return
                wait_ms = _POLL_EVERY_MS
                if due is not None and len(self._sending) < MAX_IN_FLIGHT:
                    wait_ms = min(wait_ms, due - now_ms())
                await wait_for_event(self._changed, wait_ms / 1000)
        finally:
            await self._attempts.cancel()
            for notice in self._sending.values():
                self._deliveries.settle(hook.name, notice, hook.backoff_ms(notice))

    async def _attempt(self, notice: Notice) -> None:
        wait_ms = await self._hook.attempt(notice)
        self._deliveries.settle(self._hook.name, notice, wait_ms)
        self._sending.pop(notice.id, None)
        self._changed.set()
