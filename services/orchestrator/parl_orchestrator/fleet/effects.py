"""Carries out the machine's commands on Kafka and Redis."""

import asyncio
import time
from zlib import crc32

from aiokafka.errors import KafkaError

from parl_core.machine import Machine
from parl_core.machine.commands import (
    AGENT_HOSTS,
    AskAdmission,
    CheckServed,
    Command,
    LookUpOutcome,
    PreWarm,
    PublishOutcome,
    RevokeWrite,
    SendReply,
    SetTimer,
    StartChild,
    WithdrawCall,
)
from parl_infra.fleet import FleetConnection
from parl_infra.ledger import Ledger
from parl_infra.redis.reply_channels import ReplyPublisher
from parl_infra.tasks import Tasks
from parl_orchestrator.fleet.recorder import Recorder
from parl_orchestrator.hosting import Chores
from parl_schemas.agents import AgentTurn, ReleaseInstance
from parl_schemas.base import Record, run_key
from parl_schemas.codec import encode, read_outcome
from parl_schemas.errors import Unreachable
from parl_schemas.messages import Blob, Call, Events, Notice, PlanRequest, Receipt, Warm
from parl_schemas.outcomes import Outcome, Parent
from parl_schemas.records import Admit, ChildEnded, Unserved
from parl_schemas.tenants import policy_of
from parl_schemas.values import canonical_digest

_PROBE_EVERY_S = 0.5


def place_of(call: Call) -> int:
    """A run's calls spread over the executors, but those that may coalesce meet at one."""
    if call.shared:
        return crc32(canonical_digest([call.tenant, call.args]).encode())
    return crc32(f"{call.request_id}{call.call}".encode())


class Effects:
    def __init__(
        self,
        fleet: FleetConnection,
        ledger: Ledger,
        post: ReplyPublisher,
        recorder: Recorder,
        tasks: Tasks,
    ) -> None:
        self.chores = Chores(fleet.append, self._warm, ledger, tasks, fleet.flush)
        self._fleet = fleet
        self._post = post
        self._recorder = recorder
        self._tasks = tasks
        self._probing: dict[tuple[str, str, int], list[CheckServed]] = {}

    def carry_out(self, command: Command, partition: int, machine: Machine) -> None:
        fleet, topics = self._fleet, self._fleet.topics
        match command:
            case Call():
                self.chores.forecast.rank(machine, command)
                if command.ledgered:
                    command.partition = partition
                if fleet.catalog.known.current.moved_from:
                    command.app = self._home(command.app, command.tool)
                fleet.send(topics.tool(command.tool), command, place_of(command))
            case PublishOutcome(outcome=outcome):
                if policy_of(fleet.catalog.known.tenants, outcome.tenant).max_runs:
                    self._post.release(outcome.tenant, outcome.request_id)
                self.chores.ended(outcome)
                self._publish(outcome, topics.outcomes, command.inboxes, partition)
                if outcome.parent is not None:
                    fleet.append(ChildEnded.of(outcome, outcome.parent))
            case SetTimer():
                self.chores.set_timer(command)
            case PlanRequest():
                fleet.send(topics.plan_requests, command)
            case AgentTurn() | ReleaseInstance():
                fleet.send(topics.turns, command)
            case Notice():
                command.to = list(fleet.settings.webhooks) or None
                fleet.send(topics.notices, command)
            case StartChild():
                self._start(command)
            case SendReply():
                topic = topics.events if isinstance(command.reply, Events) else None
                self._publish(command.reply, topic, command.inboxes, partition)
            case RevokeWrite():
                command.call.partition = partition
                self.chores.revoke(command.call)
            case WithdrawCall(call=call):
                call.app = self._home(call.app, call.tool)
                fleet.send(topics.tool(call.tool), call.withdrawal(), place_of(call))
            case PreWarm():
                self.chores.forecast.expect(machine, command)
            case AskAdmission():
                self._tasks.spawn(self._admit(command, partition))
            case LookUpOutcome():
                self._tasks.spawn(self._recall(command, partition, machine))
            case CheckServed():
                name = (self._home(command.app, command.tool), command.tool, command.patience_ms)
                if name not in self._probing:
                    self._tasks.spawn(self._probe(*name))
                self._probing.setdefault(name, []).append(command)

    def _home(self, app: str, tool: str) -> str:
        """A run may have begun before its tool moved to another app."""
        catalog = self._fleet.catalog.known.current
        return catalog.apps[tool] if catalog.moved_from.get(tool) == app else app

    def _start(self, child: StartChild) -> None:
        def deliver(data: bytes) -> None:
            fleet.outbox.send(fleet.topics.runs, child.submit.request_id.encode(), data)
            if child.cancel is not None:  # Only now, or it could overtake a large submit.
                fleet.append(child.cancel)

        fleet = self._fleet
        fleet.pack(child.submit, deliver)

    def _warm(self, warm: Warm) -> None:
        """On every partition, as the calls of a loop will be."""
        fleet, data = self._fleet, encode(warm)
        for part in range(fleet.cluster.partitions(fleet.topics.runs)):
            fleet.outbox.send(fleet.topics.tool(warm.tool), b"", data, part)

    def _publish(self, record: Record, topic: str | None, inboxes: list[str], part: int) -> None:
        def deliver(data: bytes) -> None:
            if topic is not None:
                self._fleet.outbox.send(topic, record.request_id.encode(), data, part)
                if type(record) is Outcome:
                    self._recorder.expect(data, record)
            for inbox in inboxes:
                self._post.send(inbox, data)

        self._fleet.pack(record, deliver)

    async def _admit(self, ask: AskAdmission, partition: int) -> None:
        fleet = self._fleet
        known = await self._recorder.look_up(ask.tenant, ask.request_id, partition) is not None
        pin = ask.pin if ask.pin and await fleet.catalog.has_version(ask.pin) else None
        catalog = None if known else pin or fleet.catalog.known.latest
        fleet.append(
            Admit(request_id=ask.request_id, tenant=ask.tenant, submit=ask.submit, catalog=catalog)
        )

    async def _recall(self, ask: LookUpOutcome, partition: int, machine: Machine) -> None:
        key = run_key(ask.tenant, ask.request_id)
        while True:
            # While a run has its mark, its outcome may still be on the way to the store.
            marked = key in machine.finished
            data = await self._recorder.look_up(ask.tenant, ask.request_id, partition)
            if data is not None or not marked:
                break
            await asyncio.sleep(0.05)
        if not isinstance(ask.inbox, Parent):
            unknown = Receipt(request_id=ask.request_id, tenant=ask.tenant)
            self._post.send(ask.inbox, data or encode(unknown))
        elif data is not None:  # Else the parent asks again.
            found = read_outcome(data)
            if isinstance(found, Blob):
                assert isinstance(found.instead, Outcome)
                found = await self._fleet.unpack(found, read_outcome) or found.instead
            self._fleet.append(ChildEnded.of(found, ask.inbox))

    async def _probe(self, app: str, tool: str, patience_ms: int) -> None:
        """One probe answers for every run that asks meanwhile."""
        give_up = time.monotonic() + patience_ms / 1000
        while not (served := await self._is_served(app, tool)) and time.monotonic() < give_up:
            await asyncio.sleep(min(_PROBE_EVERY_S, patience_ms / 1000))
        if served:
            await asyncio.sleep(_PROBE_EVERY_S)
        for probe in self._probing.pop((app, tool, patience_ms)):
            if not served:
                self._fleet.append(
                    Unserved(request_id=probe.request_id, tenant=probe.tenant, tool=tool)
                )

    async def _is_served(self, app: str, tool: str) -> bool:
        """In doubt, yes: the run asks again."""
        topics = self._fleet.topics
        if tool == AGENT_HOSTS:
            group, topic = topics.agent_hosts, topics.turns
        else:
            group, topic = topics.executors(app), topics.tool(tool)
        try:
            consumed = await self._fleet.cluster.consumed_topics(group)
        except (KafkaError, Unreachable):
            return True
        return consumed is None or topic in consumed
