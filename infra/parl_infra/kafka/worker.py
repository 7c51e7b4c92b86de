"""Consuming work as one of a group: records run concurrently, and an offset is committed only
when everything before it is done and its results are acknowledged."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from aiokafka import ConsumerRebalanceListener
from aiokafka.errors import KafkaError

from parl_infra.kafka.cluster import Fetched, close_client
from parl_infra.link import Link
from parl_infra.tasks import Tasks, first_of, happened

log = logging.getLogger("parl")

_COMMIT_EVERY_S = 0.2


class Worker(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(
        self,
        link: Link,
        group: str,
        topics: list[str],
        handle: Callable[[Fetched], Awaitable[None]],
    ) -> None:
        settings = link.settings
        self._link = link
        self._topics = topics
        self._handle = handle
        self._consumer = link.cluster.consumer(
            group_id=group,
            session_timeout_ms=settings.session_timeout_ms,
            heartbeat_interval_ms=link.cluster.heartbeat_ms,
            max_poll_interval_ms=settings.max_poll_interval_ms,
            fetch_max_wait_ms=100,
        )
        self._tasks = Tasks(link.crash)
        self._open: dict[Any, dict[int, None]] = {}  # Offsets being handled, oldest first.
        self._next: dict[Any, int] = {}
        self._committed: dict[Any, int] = {}
        self._count = 0
        self._assigned = asyncio.Event()
        self._room = asyncio.Event()
        self._progress = asyncio.Event()

    async def run(self, ready: Callable[[], None], stop: asyncio.Event) -> None:
        """Until `stop`; then finish what is running, and leave the group."""
        link = self._link
        try:
            async with link.cluster.reaching():
                await self._consumer.start()
            self._consumer.subscribe(self._topics, listener=self)
            await first_of(self._serve(ready), self._keep_committing(), stop.wait())
            await self._tasks.wait(link.settings.drain_timeout_ms / 1000)
            await self._commit_soon()
        finally:
            await self._tasks.cancel()
            await close_client(self._consumer)

    async def on_partitions_revoked(self, revoked: Any) -> None:
        await self._commit_soon()

    async def on_partitions_assigned(self, assigned: Any) -> None:
        self._assigned.set()

    async def _serve(self, ready: Callable[[], None]) -> None:
        consumer, settings = self._consumer, self._link.settings
        capacity = settings.concurrency
        await self._assigned.wait()
        ready()
        while True:
            if self._count >= capacity:
                self._room.clear()
                if await happened(self._room, settings.max_poll_interval_ms / 3000):
                    continue
                # Still full. Poll for nothing, or Kafka takes this worker for dead.
                consumer.pause(*consumer.assignment())
            try:
                fetched = await consumer.getmany(
                    timeout_ms=0 if self._count >= capacity else 1000,
                    max_records=max(capacity - self._count, 1),
                )
            except KafkaError as error:
                log.warning("can't read from Kafka, and will try again: %r", error)
                fetched = {}
                await asyncio.sleep(0.5)
            if self._count >= capacity:
                consumer.resume(*consumer.paused())
            for place, records in fetched.items():
                self._begin(place, records)

    def _begin(self, place: Any, records: list[Fetched]) -> None:
        open_offsets = self._open.setdefault(place, {})
        # A rebalance rewinds to the committed offset, past records that this worker has taken.
        first = self._next.get(place, 0)
        for record in records:
            if record.offset >= first:
                open_offsets[record.offset] = None
                self._count += 1
                self._tasks.spawn(self._run_one(record, open_offsets))
        self._next[place] = max(first, records[-1].offset + 1)

    async def _run_one(self, record: Fetched, open_offsets: dict[int, None]) -> None:
        await self._handle(record)
        del open_offsets[record.offset]
        self._count -= 1
        self._room.set()
        self._progress.set()

    async def _keep_committing(self) -> None:
        while True:
            await self._progress.wait()
            await asyncio.sleep(_COMMIT_EVERY_S)
            self._progress.clear()
            await self._commit()

    async def _commit_soon(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(2):
                await self._commit()

    async def _commit(self) -> None:
        done = {place: next(iter(self._open[place]), end) for place, end in self._next.items()}
        await self._link.flush()
        mine = self._consumer.assignment()
        news = {p: end for p, end in done.items() if p in mine and end != self._committed.get(p)}
        if not news:
            return
        try:
            await self._consumer.commit(news)
        except KafkaError as error:
            # A rebalance is under way. At worst the records run again.
            log.debug("commit failed: %r", error)
            self._progress.set()
        else:
            self._committed |= news
