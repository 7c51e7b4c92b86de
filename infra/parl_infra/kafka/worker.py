"""Consumes work as a member of a group. Records finish in any order, and count as done only once
their results are acknowledged.

The worker reads ahead, so that an urgent call at the back of a topic can go first. Past `queue_mb`
it stops reading the topics with the most records waiting, and their backlog stays in Kafka.

The group's consumer only holds the partitions and commits. A `Fetcher` reads the records.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, Protocol

from aiokafka import ConsumerRebalanceListener
from aiokafka.errors import KafkaError, OffsetMetadataTooLargeError
from aiokafka.structs import TopicPartition

from parl_infra.fleet import FleetConnection
from parl_infra.kafka.assignor import EveryVersionAssignor
from parl_infra.kafka.cluster import leave, retry_forever
from parl_infra.kafka.fetcher import Fetched
from parl_infra.kafka.handover import Handover, Note
from parl_infra.kafka.progress import MAX_CHARS, read_progress, write_progress
from parl_infra.tasks import Tasks, first_of, now_ms
from parl_schemas.errors import Unreachable
from parl_schemas.limits import MIB

log = logging.getLogger("parl")

_COMMIT_EVERY_S = 0.2
_RECORDS_A_PASS = 1000
_HANDOVER_EVERY_S = 0.1
_CATCH_UP_S = 2
_OVERHEAD_BYTES = 1200  # The memory of the objects that go with a waiting record.


class _Part:
    """The state of one partition, while it is assigned to this worker."""

    def __init__(self, topic: str, offset: int, progress: str | None) -> None:
        self.topic = topic
        self.done = read_progress(offset, progress)  # Finished by the previous owner.
        self.open: dict[int, Job] = {}  # Oldest first.
        self.start = offset
        self.next = 0  # 0 until a record has been read.
        self.mine = True
        self.changed = False
        self.elsewhere: set[int] = set()  # Offsets that the previous owner still runs.
        self.deferred: dict[int, Fetched] = {}  # The records of those offsets, once read.
        self.suspect_before = 0  # An older record may have been with an owner that died.


class Job:
    """One record, until it is finished."""

    __slots__ = ("_offset", "_part", "_weight", "_worker", "on_revoked", "suspect")

    def __init__(self, worker: "Worker", part: _Part, offset: int, weight: int) -> None:
        self._worker, self._part, self._offset, self._weight = worker, part, offset, weight
        self.on_revoked: Callable[[], None] | None = None
        """Called when the partition moves to another worker, which will get this record too."""
        self.suspect = False
        """The record may be what killed another worker."""

    @property
    def is_assigned(self) -> bool:
        return self._part.mine

    def finish(self) -> None:
        self.on_revoked = None
        if self._part.open.get(self._offset) is self:
            self._worker.finished(self._part, self._offset, self._weight)


class Handler(Protocol):
    def begin(self, fetched: Fetched, job: Job) -> None: ...

    async def drain(self, seconds: float) -> None:
        """Finish what is running, and start nothing more."""


class Worker(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(
        self,
        fleet: FleetConnection,
        group: str,
        topics: list[str],
        handler: Handler,
        name: str = "parl",
    ) -> None:
        """`name` is the client id, which the group's other members can see."""
        settings = fleet.settings
        self._fleet = fleet
        self._group = group
        self._topics = topics
        self._handler = handler
        self._consumer = fleet.cluster.consumer(
            group_id=group,
            client_id=name,
            partition_assignment_strategy=[EveryVersionAssignor],
            session_timeout_ms=settings.session_timeout_ms,
            heartbeat_interval_ms=fleet.cluster.heartbeat_ms,
            max_poll_interval_ms=settings.max_poll_interval_ms,
        )
        self._parts: dict[TopicPartition, _Part] = {}
        self._budget = settings.queue_mb * MIB
        self._weights: Counter[str] = Counter()
        self._weight = 0
        self._paused: set[str] = set()
        self._reading = False  # False during a rebalance.
        self._stopped = False
        self._max_chars = MAX_CHARS
        self._assigned = asyncio.Event()
        self._progress = asyncio.Event()
        self._handover = Handover(fleet.store, group, settings.lease_ms)
        self._tasks = Tasks(fleet.crash)
        self._dropped: set[tuple[_Part, int]] | None = None  # Set only during a handover.
        self.on_assigned: Callable[[], None] = lambda: None

    async def run(self, ready: Callable[[], object], stop: asyncio.Event) -> None:
        """Consumes until `stop` is set, then leaves the group and finishes the running jobs."""
        fleet = self._fleet
        try:
            async with fleet.cluster.fetcher(self._topics) as self._feed:
                self._feed.on_loss = self._lost
                async with fleet.cluster.fail_fast():
                    await self._consumer.start()
                self._consumer.subscribe(self._topics, listener=self)
                work = (self._serve(ready), self._stay(), self._keep_committing())
                await first_of(*work, stop.wait())
            await self._tasks.cancel()
            self._reading, self._stopped = False, True
            await self._drain()
        finally:
            await self._tasks.cancel()
            await leave(self._consumer.stop())

    async def _drain(self) -> None:
        draining = self._tasks.spawn(
            self._handler.drain(self._fleet.settings.drain_timeout_ms / 1000)
        )
        await asyncio.wait([draining], timeout=_HANDOVER_EVERY_S)
        if draining.done():
            await self._commit_soon()
            return
        # Jobs that have not started stay open in the commit, so the next owner takes them at once.
        dropped = self._dropped = set[tuple[_Part, int]]()
        for part in self._parts.values():
            _drop(part)
        self._dropped = None
        started = {
            place: [offset for offset in part.open if (part, offset) not in dropped]
            for place, part in self._parts.items()
        }
        await self._commit_soon()
        await self._leave_notes(started, ended=False)
        await leave(self._consumer.stop())
        while not draining.done():
            await asyncio.wait([draining], timeout=_HANDOVER_EVERY_S)
            await self._leave_notes(started, ended=draining.done())

    async def _leave_notes(self, started: dict[TopicPartition, list[int]], ended: bool) -> None:
        notes = {}
        for place, offsets in started.items():
            running = self._parts[place].open.keys() & offsets
            if offsets:
                notes[place] = Note(
                    running=[] if ended else sorted(running), done=sorted({*offsets} - running)
                )
        with suppress(TimeoutError):
            async with asyncio.timeout(_CATCH_UP_S):
                await self._fleet.flush()  # A job is done only once its result is acknowledged.
                await asyncio.gather(*map(self._handover.write, notes, notes.values()))

    async def _await_last_owner(self, place: TopicPartition, part: _Part) -> None:
        while part.elsewhere and part.mine:
            await asyncio.sleep(_HANDOVER_EVERY_S)
            note = await self._handover.read(place)
            freed, done = sorted(part.elsewhere.difference(note.running)), set(note.done)
            part.elsewhere.difference_update(freed)
            for offset in freed:
                record, job = part.deferred.pop(offset, None), part.open.get(offset)
                if record is None or job is None:
                    part.done.update(done & {offset})
                elif offset in done:
                    job.finish()
                else:
                    job.on_revoked = None
                    self._handler.begin(record, job)

    async def has_read_all(self, place: TopicPartition) -> bool:
        """Whether this worker still owns the partition, and has begun every record in it."""
        with suppress(TimeoutError, KafkaError, Unreachable, KeyError):
            async with asyncio.timeout(_CATCH_UP_S):
                part = self._parts[place]
                ends = await self._fleet.cluster.end_offsets(place.topic, [place.partition])
                while part.next < ends[place.partition]:
                    await asyncio.sleep(0.01)
                part.changed = True  # The coordinator refuses a commit from an earlier owner.
                return place in await self._commit()
        return False

    def _lost(self, place: TopicPartition, wanted: int, found: int) -> None:
        self._fleet.report_loss(place, wanted, found, certain=wanted > 0)
        if found < wanted:  # The broker will use these offsets again.
            self._give_up(place)
            self._parts[place] = _Part(place.topic, 0, None)

    def _give_up(self, place: TopicPartition) -> None:
        part = self._parts.pop(place)
        part.mine = False
        _drop(part)

    async def on_partitions_revoked(self, revoked: Any) -> None:
        self._reading = False
        for place in self._parts:
            self._feed.drop(place)
        await self._commit_soon()

    async def on_partitions_assigned(self, assigned: Any) -> None:
        self._consumer.pause(*assigned)
        if self._stopped:
            return
        for place in self._parts.keys() - assigned:
            self._give_up(place)
        commits = await retry_forever(lambda: self._fleet.cluster.committed_offsets(self._group))
        places = list(map(TopicPartition._make, assigned))
        notes = await asyncio.gather(*map(self._handover.read, places))
        self._paused, self._reading = set(), True
        # If the previous owner died, it was silent for a whole session before this rebalance.
        suspect_before = now_ms() - self._fleet.settings.session_timeout_ms // 2
        for place, note in zip(places, notes, strict=True):
            offset, progress = commits.get(place, (0, None))
            if (part := self._parts.get(place)) is None:
                part = self._parts[place] = _Part(place.topic, max(offset, 0), progress)
                part.done.update(done for done in note.done if done >= offset)
                part.elsewhere, part.suspect_before = set(note.running), suspect_before
                self._tasks.spawn(self._await_last_owner(place, part))
            part.start = max(part.start, offset)  # Another may have committed during a freeze here.
            self._read(place)
        self.on_assigned()
        self._assigned.set()

    def _read(self, place: TopicPartition) -> None:
        part = self._parts[place]
        self._feed.read(place, max(part.next, part.start))

    async def _stay(self) -> None:
        """Polls the paused consumer, which would otherwise leave its group."""
        while True:
            try:
                await self._consumer.getmany(timeout_ms=60_000)
            except KafkaError as error:
                log.warning(
                    "can't stay in the group %s, and will try again: %r", self._group, error
                )
                await asyncio.sleep(0.5)

    async def _serve(self, ready: Callable[[], object]) -> None:
        await self._assigned.wait()
        ready()
        while True:
            for place, records in (await self._feed.take(_RECORDS_A_PASS)).items():
                self._begin(self._parts[place], records)
            if self._weight >= self._budget:
                self._throttle()
            await asyncio.sleep(0)  # Lets the jobs just begun run before more are read.

    def _begin(self, part: _Part, records: list[Fetched]) -> None:
        for record in records:
            offset = record.offset
            if offset < part.next:  # The fetcher rewound, as the broker lost its latest records.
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
            job.suspect = record.timestamp < part.suspect_before
            if offset in part.elsewhere:
                part.deferred[offset], job.on_revoked = record, job.finish
            else:
                self._handler.begin(record, job)

    def finished(self, part: _Part, offset: int, weight: int) -> None:
        if self._dropped is not None:
            self._dropped.add((part, offset))
            return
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
        """A topic within its equal share of the budget is always read, so no tool starves."""
        limit = level * self._budget
        return self._weight >= limit and self._weights[topic] >= limit / len(self._topics)

    def _throttle(self) -> None:
        for topic in self._weights:
            if topic not in self._paused and self._heavy(topic, 1):
                self._paused.add(topic)
                for place in self._places(topic):
                    self._feed.drop(place)

    def _places(self, topic: str) -> list[TopicPartition]:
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

    async def _commit(self) -> Collection[TopicPartition]:
        """Gives the partitions that it committed."""
        parts = {place: part for place, part in self._parts.items() if part.changed}
        news: dict[TopicPartition, tuple[int, str]] = {}
        committed = False
        for place, part in parts.items():
            first, part.changed = next(iter(part.open), part.next), False
            news[place] = (first, write_progress(first, part.next, part.open, self._max_chars))
        try:
            await self._fleet.flush()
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
        return news if committed else ()


def _drop(part: _Part) -> None:
    for job in list(part.open.values()):
        if job.on_revoked is not None:
            job.on_revoked()
