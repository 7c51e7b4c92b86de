"""Webhooks on Kafka. Each is a consumer group of its own on the notices, so none waits for
another, and a notice stays uncommitted until that address has taken it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from parl_infra.fleet import FleetConnection
from parl_infra.kafka.fetcher import Fetched
from parl_infra.tasks import Tasks
from parl_infra.workers.worker import Job, Worker
from parl_orchestrator.webhooks.hook import MAX_IN_FLIGHT, Hook, grace_s, open_hooks
from parl_schemas.codec import read_notice
from parl_schemas.messages import Notice

_LEAVE_S = 4  # For a worker's last commit, and its leaving the group.


@asynccontextmanager
async def sending(fleet: FleetConnection) -> AsyncIterator[None]:
    topics, stop, workers = fleet.topics, asyncio.Event(), Tasks(fleet.crash)
    async with open_hooks(fleet.settings) as hooks:
        await fleet.cluster.create_topics([topics.notices])
        await fleet.cluster.check_topics([topics.notices])
        consumers = {hook.name: _Consumer(fleet, hook) for hook in hooks}
        for name, consumer in consumers.items():
            worker = Worker(fleet, topics.webhook(name), [topics.notices], consumer)
            workers.spawn(worker.run(lambda: None, stop))
        try:
            yield
            stop.set()
            await workers.wait(grace_s(fleet.settings) + _LEAVE_S)
        finally:
            await workers.cancel()
            for consumer in consumers.values():
                await consumer.deliveries.cancel()


class _Consumer:
    def __init__(self, fleet: FleetConnection, hook: Hook) -> None:
        self._fleet = fleet
        self._hook = hook
        self.deliveries = Tasks(fleet.crash)
        self._in_flight = asyncio.Semaphore(MAX_IN_FLIGHT)
        self._sending: set[asyncio.Task[None]] = set()
        self._draining = False

    def begin(self, fetched: Fetched, job: Job) -> None:
        task = self.deliveries.spawn(self._deliver(fetched, job))

        def drop() -> None:
            task.cancel()
            job.finish()

        job.on_revoked = drop

    async def drain(self, seconds: float) -> None:
        self._draining = True
        if self._sending:
            await asyncio.wait(self._sending, timeout=grace_s(self._fleet.settings))

    async def _deliver(self, fetched: Fetched, job: Job) -> None:
        notice = await self._fleet.read_record(fetched, read_notice)
        while notice is not None and self._hook.wants(notice):
            async with self._in_flight:
                if self._draining:
                    return
                wait_ms = await self._attempt(notice)
            if wait_ms is None:
                break
            await asyncio.sleep(wait_ms / 1000)
        job.finish()

    async def _attempt(self, notice: Notice) -> int | None:
        task = asyncio.current_task()
        assert task is not None
        self._sending.add(task)
        try:
            return await self._hook.attempt(notice)
        finally:
            self._sending.remove(task)
