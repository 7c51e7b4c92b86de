"""Consuming work as one of a group. Records finish in any order, and count as done only once
their results are acknowledged.

It reads ahead of the work, so that a call at the back of a topic can be seen and go first. Past
`queue_mb` it stops reading the topics that have the most waiting, and the rest waits in Kafka.

The group's consumer only holds the partitions and commits. A `Feed` reads them.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from aiokafka import ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import KafkaError, OffsetMetadataTooLargeError

from parl_infra.kafka.cluster import leave
from parl_infra.kafka.feed import Fetched, Place
from parl_infra.kafka.progress import MAX_CHARS, read_progress, write_progress
from parl_infra.link import Link
from parl_infra.tasks import first_of
from parl_schemas.errors import Unreachable
from parl_schemas.limits import MIB

log = logging.getLogger("parl")

_COMMIT_EVERY_S = 0.2
_RECORDS_A_PASS = 1000
_OVERHEAD_BYTES = 1200  # The objects that go with a waiting record.


class _Part:
    """One partition, while it is this worker's."""

    def __init__(self, topic: str, offset: int, progress: str | None) -> None:
        self.topic = topic
        self.done = read_progress(offset, progress)  # By its last owner, past that offset.
        self.open: dict[int, Job] = {}  # Oldest first.
        self.start = offset
        self.next = 0  # Until it has taken a record.
        self.mine = True
        self.changed = False


class Job:
    """One record, until it is finished."""

    __slots__ = ("_offset", "_part", "_weight", "_worker", "drop")

    def __init__(self, worker: "Worker", part: _Part, offset: int, weight: int) -> None:
        self._worker, self._part, self._offset, self._weight = worker, part, offset, weight
        self.drop: Callable[[], None] | None = None
        """Called when its partition goes to another worker, which will get the record too."""

    @property
    def wanted(self) -> bool:
        return self._part.mine

    def finish(self) -> None:
        self.drop = None
        self._worker.finished(self._part, self._offset, self._weight)


class Handler(Protocol):
    def begin(self, fetched: Fetched, job: Job) -> None: ...

    async def drain(self, seconds: float) -> None:
        """Finish what is running, and start nothing more."""


class Worker(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, link: Link, group: str, topics: list[str], handler: Handler) -> None:
        settings = link.settings
        self._link = link
        self._group = group
        self._topics = topics
        self._handler = handler
        self._consumer = link.cluster.consumer(
            group_id=group,
            session_timeout_ms=settings.session_timeout_ms,
            heartbeat_interval_ms=link.cluster.heartbeat_ms,
            max_poll_interval_ms=settings.max_poll_interval_ms,
        )
        self._parts: dict[Place, _Part] = {}
        self._budget = settings.queue_mb * MIB
        self._weights: Counter[str] = Counter()
        self._weight = 0
        self._paused: set[str] = set()
        self._reading = False  # Not during a rebalance.
        self._max_chars = MAX_CHARS
        self._assigned = asyncio.Event()
        self._progress = asyncio.Event()

    async def run(self, ready: Callable[[], None], stop: asyncio.Event) -> None:
        """Until `stop`; then finish what is running, and leave the group."""
        link = self._link
        try:
            async with link.cluster.feed(self._topics) as self._feed:
                async with link.cluster.reaching():
                    await self._consumer.start()
                self._consumer.subscribe(self._topics, listener=self)
                work = (self._serve(ready), self._stay(), self._keep_committing())
                await first_of(*work, stop.wait())
            await self._handler.drain(link.settings.drain_timeout_ms / 1000)
            await self._commit_soon()
        finally:
            await leave(self._consumer.stop())

    async def on_partitions_revoked(self, revoked: Any) -> None:
        self._reading = False
        for place in self._parts:
            self._feed.drop(place)
        await self._commit_soon()

    async def on_partitions_assigned(self, assigned: Any) -> None:
        self._consumer.pause(*assigned)
        for place in self._parts.keys() - assigned:
            part = self._parts.pop(place)
            part.mine = False
            for job in list(part.open.values()):
                if job.drop is not None:
                    job.drop()
        commits = await self._commits()
        self._paused, self._reading = set(), True
        for place in map(Place._make, assigned):
            offset, progress = commits.get(place, (0, None))
            part = self._parts.setdefault(place, _Part(place.topic, max(offset, 0), progress))
            part.start = max(part.start, offset)  # Another may have had it while this was frozen.
            self._read(place)
        self._assigned.set()

    def _read(self, place: Place) -> None:
        part = self._parts[place]
        self._feed.read(place, max(part.next, part.start))

    async def _commits(self) -> dict[Place, tuple[int, str | None]]:
        while True:
            try:
                return await self._link.cluster.commits(self._group)
            except (KafkaError, Unreachable) as error:
                log.warning("can't read from Kafka, and will try again: %r", error)
                await asyncio.sleep(0.5)

    async def _stay(self) -> None:
        """A consumer that nobody polls leaves its group."""
        while True:
            try:
                await self._consumer.getmany(timeout_ms=60_000)
            except KafkaError as error:
                log.warning(
                    "can't stay in the group %s, and will try again: %r", self._group, error
                )
                await asyncio.sleep(0.5)

    async def _serve(self, ready: Callable[[], None]) -> None:
        await self._assigned.wait()
        ready()
        while True:
            for place, records in (await self._feed.take(_RECORDS_A_PASS)).items():
                self._begin(self._parts[place], records)
            if self._weight >= self._budget:
                self._throttle()
            await asyncio.sleep(0)  # What was begun gets to run before the next records do.

    def _begin(self, part: _Part, records: list[Fetched]) -> None:
        for record in records:
            offset = record.offset
            if offset < part.next:  # The feed has gone back, as the broker lost its latest records.
                continue
            part.next, part.changed = offset + 1, True
            if offset in part.done:
                part.done.remove(offset)
                self._progress.set()
                continue
            weight = len(record.value or b"") + _OVERHEAD_BYTES
            self._weight += weight
            self._weights[part.topic] += weight
            job = part.open[offset] = Job(self, part, offset, weight)
            self._handler.begin(record, job)

    def finished(self, part: _Part, offset: int, weight: int) -> None:
        del part.open[offset]
        part.changed = True
        self._weight -= weight
        self._weights[part.topic] -= weight
        self._progress.set()
        if part.topic in self._paused and not self._heavy(part.topic, 0.8):
            self._paused.remove(part.topic)
            for place in self._places(part.topic) if self._reading else ():
                self._read(place)

    def _heavy(self, topic: str, level: float) -> bool:
        """A topic within its even part of the budget is always read, so its tool keeps moving."""
        limit = level * self._budget
        return self._weight >= limit and self._weights[topic] >= limit / len(self._topics)

    def _throttle(self) -> None:
        for topic in self._weights:
            if topic not in self._paused and self._heavy(topic, 1):
                self._paused.add(topic)
                for place in self._places(topic):
                    self._feed.drop(place)

    def _places(self, topic: str) -> list[Place]:
        return [place for place in self._parts if place.topic == topic]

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
        parts = {place: part for place, part in self._parts.items() if part.changed}
        news, committed = {}, False
        for place, part in parts.items():
            first, part.changed = next(iter(part.open), part.next), False
            news[place] = (first, write_progress(first, part.next, part.open, self._max_chars))
        try:
            await self._link.flush()
            mine = self._consumer.assignment()
            if news := {TopicPartition(*place): news[place] for place in news if place in mine}:
                await self._consumer.commit(news)
            committed = True
        except KafkaError as error:
            # A rebalance is under way. At worst the records run again.
            log.debug("commit failed: %r", error)
            if isinstance(error, OffsetMetadataTooLargeError):
                self._max_chars //= 2
        finally:
            if not committed:
                self._progress.set()
                for part in parts.values():
                    part.changed = True
