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
from parl_infra.kafka.clients import GroupMember
from parl_infra.kafka.cluster import close_within, retry_forever
from parl_infra.kafka.fetcher import Fetched
from parl_infra.tasks import Tasks, first_of, now_ms
from parl_infra.workers.handover import Handover, HandoverNote
from parl_infra.workers.membership import Membership
from parl_infra.workers.progress import MAX_CHARS, read_progress, write_progress
from parl_schemas.errors import Unreachable
from parl_schemas.limits import MIB

log = logging.getLogger("parl")

_COMMIT_EVERY_S = 0.2
_MAX_POLL_RECORDS = 1000
_HANDOVER_EVERY_S = 0.1
_CATCH_UP_S = 2
_OVERHEAD_BYTES = 1200  # The memory of the objects that go with a waiting record.


class _Partition:
    """The state of one partition, while it is assigned to this worker."""

    def __init__(self, topic: str, offset: int, progress: str | None) -> None:
        self.topic = topic
        self.done = read_progress(offset, progress)  # Finished by the previous owner.
        self.open: dict[int, Job] = {}  # Oldest first.
        self.start = offset
        self.next = 0  # 0 until a record has been read.
        self.assigned = True
        self.changed = False
        self.running_elsewhere: set[int] = set()  # Offsets that the previous owner still runs.
        self.deferred: dict[int, Fetched] = {}  # The records of those offsets, once read.
        self.suspect_before = 0  # An older record may have been with an owner that died.


class Job:
    """One record, until it is finished."""

    __slots__ = ("_bytes", "_offset", "_part", "_worker", "on_revoked", "suspect")

    def __init__(self, worker: "Worker", part: _Partition, offset: int, size: int) -> None:
        self._worker, self._part, self._offset, self._bytes = worker, part, offset, size
        self.on_revoked: Callable[[], None] | None = None
        """Called when the partition moves to another worker, which will get this record too."""
        self.suspect = False
        """The record may be what killed another worker."""

    @property
    def is_assigned(self) -> bool:
        return self._part.assigned

    def finish(self) -> None:
        self.on_revoked = None
        if self._part.open.get(self._offset) is self:
            self._worker.finished(self._part, self._offset, self._bytes)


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
        self._member = GroupMember(lambda: self._consumer)
        self.membership = Membership(fleet, group, self._member)
        self._partitions: dict[TopicPartition, _Partition] = {}
        self._budget = settings.queue_mb * MIB
        self._bytes_by_topic: Counter[str] = Counter()
        self._bytes = 0
        self._paused: set[str] = set()
        self._reading = False  # False during a rebalance.
        self._stopped = False
        self._max_chars = MAX_CHARS
        self._assigned = asyncio.Event()
        self._progress = asyncio.Event()
        self._handover = Handover(fleet.store, group, settings.lease_ms)
        self._tasks = Tasks(fleet.crash)
        self._dropped: set[tuple[_Partition, int]] | None = None  # Set only during a handover.
        self.on_assigned: Callable[[], None] = lambda: None

    async def run(self, ready: Callable[[], object], stop: asyncio.Event) -> None:
        """Consumes until `stop` is set, then leaves the group and finishes the running jobs."""
        async with self.membership.watching():
            await self._run(ready, stop)

    async def _run(self, ready: Callable[[], object], stop: asyncio.Event) -> None:
        fleet = self._fleet
        try:
            async with fleet.cluster.fetcher(self._topics) as self._fetcher:
                self._fetcher.on_loss = self._on_loss
                async with fleet.cluster.fail_fast():
                    await self._consumer.start()
                self._consumer.subscribe(self._topics, listener=self)
                work = (self._serve(ready), self._keep_polling(), self._keep_committing())
                await first_of(*work, stop.wait())
            await self._tasks.cancel()
            self._reading, self._stopped = False, True
            await self._drain()
        finally:
            await self._tasks.cancel()
            await close_within(self._consumer.stop())

    async def _drain(self) -> None:
        draining = self._tasks.spawn(
            self._handler.drain(self._fleet.settings.drain_timeout_ms / 1000)
        )
        await asyncio.wait([draining], timeout=_HANDOVER_EVERY_S)
        if draining.done():
            await self._commit_or_time_out()
            return
        # Jobs that have not started stay open in the commit, so the next owner takes them at once.
        dropped = self._dropped = set[tuple[_Partition, int]]()
        for part in self._partitions.values():
            _revoke_jobs(part)
        self._dropped = None
        started = {
            tp: [offset for offset in part.open if (part, offset) not in dropped]
            for tp, part in self._partitions.items()
        }
        await self._commit_or_time_out()
        await self._write_handover(started, ended=False)
        await close_within(self._consumer.stop())
        while not draining.done():
            await asyncio.wait([draining], timeout=_HANDOVER_EVERY_S)
            await self._write_handover(started, ended=draining.done())

    async def _write_handover(self, started: dict[TopicPartition, list[int]], ended: bool) -> None:
        notes = {}
        for tp, offsets in started.items():
            running = self._partitions[tp].open.keys() & offsets
            if offsets:
                notes[tp] = HandoverNote(
                    running=[] if ended else sorted(running), done=sorted({*offsets} - running)
                )
        with suppress(TimeoutError):
            async with asyncio.timeout(_CATCH_UP_S):
                await self._fleet.flush()  # A job is done only once its result is acknowledged.
                await asyncio.gather(*map(self._handover.write, notes, notes.values()))

    async def _await_previous_owner(self, tp: TopicPartition, part: _Partition) -> None:
        while part.running_elsewhere and part.assigned:
            await asyncio.sleep(_HANDOVER_EVERY_S)
            note = await self._handover.read(tp)
            freed, done = sorted(part.running_elsewhere.difference(note.running)), set(note.done)
            part.running_elsewhere.difference_update(freed)
            for offset in freed:
                record, job = part.deferred.pop(offset, None), part.open.get(offset)
                if record is None or job is None:
                    part.done.update(done & {offset})
                elif offset in done:
                    job.finish()
                else:
                    job.on_revoked = None
                    self._handler.begin(record, job)

    async def has_read_all(self, tp: TopicPartition) -> bool:
        """Whether this worker still owns the partition, and has begun every record in it."""
        with suppress(TimeoutError, KafkaError, Unreachable, KeyError):
            async with asyncio.timeout(_CATCH_UP_S):
                part = self._partitions[tp]
                ends = await self._fleet.cluster.end_offsets(tp.topic, [tp.partition])
                while part.next < ends[tp.partition]:
                    await asyncio.sleep(0.01)
                part.changed = True  # The coordinator refuses a commit from an earlier owner.
                # It takes one from a member that has rejoined, and has yet to see what it lost.
                return tp in await self._commit() and self._reading
        return False

    def _on_loss(self, tp: TopicPartition, wanted: int, found: int) -> None:
        self._fleet.report_loss(tp, wanted, found)
        if found < wanted:  # The broker will use these offsets again.
            self._release(tp)
            self._partitions[tp] = _Partition(tp.topic, 0, None)

    def _release(self, tp: TopicPartition) -> None:
        part = self._partitions.pop(tp)
        part.assigned = False
        _revoke_jobs(part)

    async def on_partitions_revoked(self, revoked: Any) -> None:
        self._reading = False
        for tp in self._partitions:
            self._fetcher.drop(tp)
        await self._commit_or_time_out()

    async def on_partitions_assigned(self, assigned: Any) -> None:
        self._consumer.pause(*assigned)
        if self._stopped:
            return
        for tp in self._partitions.keys() - assigned:
            self._release(tp)
        commits = await retry_forever(lambda: self._fleet.cluster.committed_offsets(self._group))
        tps = list(assigned)
        notes = await asyncio.gather(*map(self._handover.read, tps))
        last_death = await self.membership.last_death()
        self._paused, self._reading = set(), True
        # If the previous owner died, it was removed, or else was silent for a whole session.
        suspect_before = max(last_death, now_ms() - self._fleet.settings.session_timeout_ms // 2)
        for tp, note in zip(tps, notes, strict=True):
            offset, progress = commits.get(tp, (0, None))
            if (part := self._partitions.get(tp)) is None:
                part = self._partitions[tp] = _Partition(tp.topic, max(offset, 0), progress)
                part.done.update(done for done in note.done if done >= offset)
                part.running_elsewhere, part.suspect_before = set(note.running), suspect_before
                self._tasks.spawn(self._await_previous_owner(tp, part))
            part.start = max(part.start, offset)  # If we froze, another may have committed.
            self._read(tp)
        self.on_assigned()
        self._assigned.set()

    def _read(self, tp: TopicPartition) -> None:
        part = self._partitions[tp]
        self._fetcher.read(tp, max(part.next, part.start))

    async def _keep_polling(self) -> None:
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
            for tp, records in (await self._fetcher.take(_MAX_POLL_RECORDS)).items():
                self._begin(self._partitions[tp], records)
            if self._bytes >= self._budget:
                self._throttle()
            await asyncio.sleep(0)  # Lets the jobs just begun run before more are read.

    def _begin(self, part: _Partition, records: list[Fetched]) -> None:
        for record in records:
            offset = record.offset
            if offset < part.next:  # The fetcher rewound, as the broker lost its latest records.
                continue
            part.next, part.changed = offset + 1, True
            if offset in part.done:
                part.done.remove(offset)
                self._progress.set()
                continue
            size = len(record.value or b"") + _OVERHEAD_BYTES
            self._bytes += size
            self._bytes_by_topic[part.topic] += size
            job = part.open[offset] = Job(self, part, offset, size)
            job.suspect = record.timestamp < part.suspect_before
            if offset in part.running_elsewhere:
                part.deferred[offset], job.on_revoked = record, job.finish
            else:
                self._handler.begin(record, job)

    def finished(self, part: _Partition, offset: int, size: int) -> None:
        if self._dropped is not None:
            self._dropped.add((part, offset))
            return
        del part.open[offset]
        part.changed = True
        self._bytes -= size
        self._bytes_by_topic[part.topic] -= size
        self._progress.set()
        if part.topic in self._paused and not self._over_budget(part.topic, 0.8):
            self._paused.remove(part.topic)
            for tp in self._partitions_of(part.topic) if self._reading else ():
                self._read(tp)

    def _over_budget(self, topic: str, level: float) -> bool:
        """A topic within its equal share of the budget is always read, so no tool starves."""
        limit = level * self._budget
        return self._bytes >= limit and self._bytes_by_topic[topic] >= limit / len(self._topics)

    def _throttle(self) -> None:
        for topic in self._bytes_by_topic:
            if topic not in self._paused and self._over_budget(topic, 1):
                self._paused.add(topic)
                for tp in self._partitions_of(topic):
                    self._fetcher.drop(tp)

    def _partitions_of(self, topic: str) -> list[TopicPartition]:
        return [tp for tp in self._partitions if tp.topic == topic]

    async def _keep_committing(self) -> None:
        while True:
            await self._progress.wait()
            await asyncio.sleep(_COMMIT_EVERY_S)
            self._progress.clear()
            await self._commit()

    async def _commit_or_time_out(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(2):
                await self._commit()

    async def _commit(self) -> Collection[TopicPartition]:
        """Gives the partitions that it committed."""
        parts = {tp: part for tp, part in self._partitions.items() if part.changed}
        offsets: dict[TopicPartition, tuple[int, str]] = {}
        committed = False
        for tp, part in parts.items():
            first, part.changed = next(iter(part.open), part.next), False
            offsets[tp] = (first, write_progress(first, part.next, part.open, self._max_chars))
        try:
            await self._fleet.flush()
            mine = self._consumer.assignment()
            if offsets := {tp: offsets[tp] for tp in offsets if tp in mine}:
                await self._member.commit(offsets)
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
        return offsets if committed else ()


def _revoke_jobs(part: _Partition) -> None:
    for job in list(part.open.values()):
        if job.on_revoked is not None:
            job.on_revoked()
