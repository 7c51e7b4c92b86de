"""Ends the work that Kafka has lost or refused, with that cause. It would otherwise wait until its
run timed out."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from aiokafka.structs import TopicPartition

from parl_core.machine import Run
from parl_infra.fleet import FleetConnection
from parl_infra.kafka.cluster import partition_of, retry_forever
from parl_infra.ledger import Ledger
from parl_infra.tasks import Tasks
from parl_orchestrator.fleet.adapters import partition_key
from parl_orchestrator.fleet.partition import Partition
from parl_schemas.agents import AgentTurn, AppTurn, Turn
from parl_schemas.codec import Reader, Unreadable
from parl_schemas.fleet import Loss
from parl_schemas.messages import Blob, Call, PlanRequest
from parl_schemas.outcomes import ErrorCode
from parl_schemas.records import Cancel, Failure

_SKEW_MS = 60_000

_Work = Call | AgentTurn | AppTurn | PlanRequest | Blob
_read_work: Reader[_Work] = Reader(_Work)

_Name = tuple[str, str, int]  # A run's key, and its call and attempt or its agent's turn.


@dataclass(frozen=True, slots=True)
class LostWork:
    _fleet: FleetConnection
    _ledger: Ledger
    _tasks: Tasks
    _partitions: dict[int, Partition]

    def refused(self, topic: str, value: bytes, cause: str) -> None:
        """A call fails as one whose tool is down. Any other work fails its run."""
        if topic in (self._fleet.topics.events, self._fleet.topics.notices):
            return
        with suppress(Unreadable):  # Such as a withdrawal, which no run waits for.
            record = _read_work(value)
            if isinstance(record, Call):
                self._tasks.spawn(self._decline(record, cause))
            else:
                self._fail(record.key, cause, ErrorCode.UNSERVED)

    async def _decline(self, call: Call, cause: str) -> None:
        result = call.failed(Failure.UNAVAILABLE, cause)
        self._fleet.append(await self._ledger.decline(call, result) if call.ledgered else result)

    def log_lost(self, tp: TopicPartition, wanted: int, found: int) -> None:
        """Fails all the partition's live runs, since any of them may have lost a record."""
        partition = self._partitions[tp.partition]
        loss = self._fleet.report_loss(tp, wanted, found)
        for key in (*partition.machine.runs, *partition.host.dormant.entries):
            self._fail(key, f"{loss.text}, so steps may have run that this outcome does not show")
        partition.skip_to(found)
        if found < wanted:
            self._tasks.spawn(self._fleet.store.check_fences())

    async def work_lost(self, loss: Loss) -> None:
        """Fails the runs whose calls or turns are lost. A plan request is sent again anyway."""
        fleet, topics = self._fleet, self._fleet.topics
        if loss.topic != topics.turns and not loss.topic.startswith(topics.tool("")):
            return
        if not await retry_forever(partial(fleet.cluster.describe, [loss.topic])):
            return
        if not (awaited := dict(self._awaited(loss))):
            return
        await fleet.flush()
        since = min(run.created_at for run in awaited.values())
        kept = await retry_forever(partial(self._still_in_topic, loss, since))
        # Their results may be in the log already.
        for number, end in enumerate(await fleet.cluster.log_ends()):
            while number in self._partitions and self._partitions[number].position < end:
                await asyncio.sleep(0.05)
        affected = dict.fromkeys(
            run.key
            for name, run in self._awaited(loss)
            if name in awaited and name not in kept and (run.key, "", 0) not in kept
        )
        if affected and not loss.certain:
            tp = TopicPartition(loss.topic, loss.partition)
            fleet.report_loss(tp, loss.wanted, loss.found, sure=True)
        for key in affected:
            self._fail(key, f"{loss.text}, and with them work that this run was waiting for")

    def _awaited(self, loss: Loss) -> Iterator[tuple[_Name, Run]]:
        """The work that was sent to that partition before the loss, and has not come back."""
        topics, count = self._fleet.topics, self._fleet.cluster.partitions(loss.topic)
        for machine in [partition.machine for partition in self._partitions.values()]:
            for run in machine.runs.values():
                if run.created_at > loss.at + _SKEW_MS:
                    continue
                if loss.topic != topics.turns:
                    for call in machine.calls_in_flight(run):
                        if (key := partition_key(call)) is None:
                            key = partition_of(run.request_id.encode(), count)
                        tp = topics.tool(call.agent or call.tool), key % count
                        if tp == (loss.topic, loss.partition):
                            yield (run.key, call.call, call.attempt), run
                agent = run.agent
                if agent is not None and agent.is_taking_turn and not agent.turns.blocked:
                    is_apps = machine.catalogs[run.catalog].agents[agent.name].app is not None
                    topic = topics.tool(agent.name) if is_apps else topics.turns
                    tp = topic, partition_of(run.request_id.encode(), count)
                    if tp == (loss.topic, loss.partition):
                        yield (run.key, "turn", len(agent.reply_digests)), run

    async def _still_in_topic(self, loss: Loss, since: int) -> set[_Name]:
        kept = set()
        async for batch in self._fleet.cluster.read(loss.topic, loss.partition, since=since):
            for fetched in batch:
                with suppress(Unreadable):
                    match _read_work(fetched.value):
                        case Call() as call:
                            kept.add((call.key, call.call, call.attempt))
                        case Turn() as turn:
                            kept.add((turn.key, "turn", turn.turn))
                        case other:  # A blob may hold any work of its run.
                            kept.add((other.key, "", 0))
        return kept

    def _fail(self, key: str, cause: str, code: ErrorCode = ErrorCode.DATA_LOST) -> None:
        tenant, _, id = key.partition("/")
        self._fleet.append(Cancel(request_id=id, tenant=tenant, error=cause, error_code=code))
