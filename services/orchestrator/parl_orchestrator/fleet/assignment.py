"""One assignment of partitions, from a rebalance to the next. Nothing in it outlives that."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

from aiokafka.structs import TopicPartition

from parl_core.machine import Machine
from parl_infra import garbage_collection
from parl_infra.fleet import FleetConnection
from parl_infra.fleet_threads import FleetThreads
from parl_infra.kafka.cluster import retry_forever
from parl_infra.ledger import Ledger
from parl_infra.redis.reply_channels import ReplyPublisher
from parl_infra.tasks import Tasks, cancel, now_ms
from parl_orchestrator.fleet import adapters, changelog, extra_partitions
from parl_orchestrator.fleet.lost_work import LostWork
from parl_orchestrator.fleet.partition import Partition
from parl_orchestrator.fleet.recorder import Recorder, TurnRecorder
from parl_orchestrator.forecast import Forecast
from parl_orchestrator.host import Host
from parl_orchestrator.metrics import RUN_METRICS
from parl_orchestrator.ports import Ports
from parl_schemas.errors import ParlError
from parl_schemas.fleet import Loss
from parl_schemas.outcomes import Outcome
from parl_schemas.summaries import Summary

if TYPE_CHECKING:
    from parl_infra.similar.index import Index

_COMMIT_EVERY_S = 0.5
_BATCH = 2000
_SUMMARY_BUDGET_S = 0.002


class Assignment:
    def __init__(
        self,
        fleet: FleetConnection,
        ledger: Ledger,
        publisher: ReplyPublisher,
        commit: Callable[[dict[int, int]], Awaitable[None]],
        numbers: list[int],
    ) -> None:
        self._fleet = fleet
        self._commit_offsets = commit
        count = fleet.cluster.partitions(fleet.topics.runs)
        self._numbers = [number for number in numbers if number < count]
        self._extra = [number for number in numbers if number >= count]
        self._forwarded: dict[int, int] = {}
        self._tasks = Tasks(fleet.crash)
        self._recorder = Recorder(fleet, self._numbers, self._summaries)
        self._ledger, self._publisher = ledger, publisher
        self._forecast = Forecast(partial(adapters.send_warm, fleet))
        self._groups = adapters.ConsumerGroups(fleet, self._tasks)
        self._partitions: dict[int, Partition] = {}
        self._hosts: list[Host] = []  # Also of partitions that are still being restored.
        self._lost_work = LostWork(fleet, ledger, self._tasks, self._partitions)
        self._reader: asyncio.Task[None] | None = None
        self._restored, self._changed = asyncio.Event(), asyncio.Event()
        self._checkpointer: asyncio.Task[None] | None = None
        self._stopping = False
        self._renew_summaries_at = 0

    def start(self, restored: Callable[[], None]) -> None:
        async def restore() -> None:
            await asyncio.gather(*map(self._tasks.spawn, map(self._restore, self._numbers)))
            self._restored.set()
            for loss in self._fleet.catalog.known.losses.values():
                self.on_loss(loss)
            if not self._numbers:
                restored()

        RUN_METRICS.start()
        self._fleet.outbox.on_refused = self._lost_work.refused
        self._tasks.spawn(restore())
        self._tasks.spawn(self._keep_committing())
        if self._extra:
            work = partial(
                extra_partitions.forward_records, self._fleet, self._extra, self._forwarded
            )
            self._tasks.spawn(retry_forever(work))
        if self._numbers:
            self._tasks.spawn(self._recorder.run())
            self._tasks.spawn(TurnRecorder(self._fleet, self._numbers).run())
            self._reader = self._tasks.spawn(retry_forever(partial(self._read, restored)))
            self._checkpointer = self._tasks.spawn(self._checkpoint())

    def on_loss(self, loss: Loss) -> None:
        if self._restored.is_set() and self._numbers:
            self._tasks.spawn(self._lost_work.work_lost(loss))

    def keep_indexed(self, index: "Index") -> None:
        from parl_orchestrator.indexing.fleet import serve

        if self._numbers:
            self._tasks.spawn(serve(self._fleet, index, self._numbers, self.live_runs))

    async def drain(self) -> None:
        """Writes a last checkpoint, so that the next owner has nothing to replay."""
        if self._reader is not None:
            await cancel(self._reader)
        self._stopping = True
        self._changed.set()
        if self._checkpointer is not None:
            await asyncio.wait([self._checkpointer], timeout=5)
            await cancel(self._checkpointer)

    async def end(self) -> None:
        self._stopping = True
        await self._tasks.cancel()
        for host in self._hosts:
            host.stop_timers()
            RUN_METRICS.machines.pop(host.machine, None)

    async def live_runs(self, dormant_since: int) -> AsyncIterator[Outcome]:
        for partition in list(self._partitions.values()):
            for key in partition.host.keys(dormant_since):
                if (run := partition.host.peek(key)) is not None and run.catalog:
                    yield partition.machine.view(run)

    async def _read(self, restored: Callable[[], None]) -> None:
        """Reads from each partition's position, so it can be called again after any failure."""
        topic = self._fleet.topics.runs
        async with self._fleet.cluster.fetcher([topic]) as feed:
            feed.on_loss = self._on_log_lost
            await self._restored.wait()
            for number, partition in self._partitions.items():
                feed.read(TopicPartition(topic, number), partition.position)
            restored()
            while True:
                for tp, batch in (await feed.take(_BATCH)).items():
                    if self._stopping:
                        return
                    await self._partitions[tp.partition].feed(batch)
                    self._changed.set()
                await asyncio.sleep(0)  # With a backlog, `take` never waits.

    def _on_log_lost(self, tp: TopicPartition, wanted: int, found: int) -> None:
        self._lost_work.log_lost(tp, wanted, found)
        self._changed.set()

    async def _restore(self, number: int) -> None:
        fleet = self._fleet
        claimed = await retry_forever(partial(changelog.claim, fleet, number))
        machine = Machine(fleet.catalog.known)
        ports = Ports(
            adapters.KafkaLog(fleet),
            adapters.KafkaDispatcher(fleet, number, self._groups),
            adapters.RedisReplies(fleet, number, self._publisher),
            adapters.FleetOutcomes(fleet, number, self._publisher, self._recorder),
            FleetThreads(fleet),
            fleet.catalog.has_version,
        )
        host = Host(machine, ports, self._ledger, self._forecast, self._tasks)
        self._hosts.append(host)
        partition = Partition(fleet, number, claimed, host)
        versions, watched = partition.checkpoints.restored_dormant
        for version in versions | {run.catalog for run in machine.runs.values() if run.catalog}:
            if not await fleet.catalog.has_version(version):
                raise ParlError(f"{fleet.topics.catalog} has lost {version}, which live runs need")
        for run in machine.runs.values():
            host.restore(run)
        self._tasks.spawn(host.resend_events(watched))
        partition.summaries.renew_all()
        self._partitions[number] = partition
        RUN_METRICS.machines[machine] = host.dormant
        self._changed.set()

    async def _checkpoint(self) -> None:
        interval = self._fleet.settings.snapshot_interval_ms / 1000
        while True:
            partitions = list(self._partitions.values())
            if not any(p.checkpoints.is_behind(p.position) for p in partitions):
                await self._changed.wait()
            self._changed.clear()
            if not self._stopping:
                await asyncio.sleep(interval)
            last = self._stopping
            await asyncio.gather(*(self._write(p, last) for p in self._partitions.values()))
            if last:
                await self._fleet.outbox.flush()
                await self._commit()
                return

    async def _write(self, partition: Partition, everything: bool) -> None:
        checkpoints = partition.checkpoints
        copies = checkpoints.has_inherited
        await checkpoints.write(partition.position, self._recorder.copied_at, everything)
        if copies:
            garbage_collection.release_free_memory()

    async def _commit(self) -> None:
        """Only lag monitors and extra partitions use these offsets. A restore uses the marker."""
        await self._commit_offsets(
            self._forwarded | {n: p.checkpoints.marker.offset for n, p in self._partitions.items()}
        )

    async def _keep_committing(self) -> None:
        partitions = self._partitions.values()
        while True:
            await asyncio.sleep(_COMMIT_EVERY_S)
            if any(p.checkpoints.has_expired_marks(self._recorder.copied_at) for p in partitions):
                self._changed.set()  # Marks expire on an idle partition too.
            await self._commit()

    def _summaries(self, everything: bool) -> list[Summary]:
        if now_ms() > self._renew_summaries_at:  # A run may outlast its summary.
            everything = True
            self._renew_summaries_at = now_ms() + self._fleet.settings.retention_ms // 3
        summaries = []
        for partition in self._partitions.values():
            if everything:
                partition.summaries.renew_all()
            budget_s = _SUMMARY_BUDGET_S / len(self._partitions)
            summaries += partition.summaries.take(budget_s, partition.checkpoints.has_changes)
        return summaries
