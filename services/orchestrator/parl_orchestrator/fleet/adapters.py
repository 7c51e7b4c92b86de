"""The host's ports on Kafka and Redis. Each partition of the run log has its own."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from zlib import crc32

from aiokafka.errors import KafkaError

from parl_core.machine.commands import AGENT_HOSTS, StartChild
from parl_infra.fleet import FleetConnection
from parl_infra.redis.reply_channels import ReplyPublisher
from parl_infra.tasks import Tasks
from parl_orchestrator.fleet.recorder import Recorder
from parl_schemas.agents import AgentTurn, AppTurn, ReleaseInstance
from parl_schemas.codec import encode
from parl_schemas.errors import Unreachable
from parl_schemas.messages import Call, Events, Notice, PlanRequest, Reply, Warm
from parl_schemas.outcomes import Outcome
from parl_schemas.records import NextTurn, RunRecord
from parl_schemas.tenants import policy_of
from parl_schemas.values import canonical_digest

_GROUP_CACHE_S = 0.25


def partition_key(call: Call) -> int | None:
    """A run's calls spread over the executors, but calls that may coalesce meet at one. A framework
    agent's calls take the partition of its turns, so that they come to its instance."""
    if call.agent is not None:
        return None
    if call.shared:
        return crc32(canonical_digest([call.tenant, call.args]).encode())
    return crc32(f"{call.request_id}{call.call}".encode())


def send_warm(fleet: FleetConnection, warm: Warm) -> None:
    """Sends the hint to every partition, since a loop's calls will spread over all of them."""
    data = encode(warm)
    for partition in range(fleet.cluster.partitions(fleet.topics.runs)):
        fleet.outbox.send(fleet.topics.tool(warm.tool), b"", data, partition)


class ConsumerGroups:
    """Which topics a group consumes. Each answer is cached briefly, for all partitions."""

    def __init__(self, fleet: FleetConnection, tasks: Tasks) -> None:
        self._fleet = fleet
        self._tasks = tasks
        self._cached: dict[str, asyncio.Task[set[str] | None]] = {}

    async def may_consume(self, group: str, topic: str) -> bool:
        if group not in self._cached:
            self._cached[group] = self._tasks.spawn(self._describe(group))
        consumed = await asyncio.shield(self._cached[group])
        return consumed is None or topic in consumed

    async def _describe(self, group: str) -> set[str] | None:
        try:
            return await self._fleet.cluster.consumed_topics(group)
        except (KafkaError, Unreachable):
            return None
        finally:
            asyncio.get_running_loop().call_later(_GROUP_CACHE_S, self._cached.pop, group)


@dataclass(frozen=True, slots=True)
class KafkaLog:
    fleet: FleetConnection

    def append(self, record: RunRecord) -> None:
        self.fleet.append(record)

    forward = append

    async def remind(self, record: NextTurn) -> None:
        self.fleet.append(record)

    def start_child(self, child: StartChild) -> None:
        def deliver(data: bytes) -> None:
            fleet.outbox.send(fleet.topics.runs, child.submit.request_id.encode(), data)
            if child.cancel is not None:  # Only now, or it could overtake a large submit.
                fleet.append(child.cancel)

        fleet = self.fleet
        fleet.pack(child.submit, deliver)


@dataclass(frozen=True, slots=True)
class KafkaDispatcher:
    """Ignores `resumed`, since a worker on Kafka detects a redelivery for itself."""

    fleet: FleetConnection
    partition: int
    groups: ConsumerGroups

    def send_call(self, call: Call, rank: Callable[[Call], None], resumed: bool) -> None:
        fleet = self.fleet
        rank(call)
        if call.ledgered:
            call.partition = self.partition
        if fleet.catalog.known.current.moved_from:
            call.app = self._current_app(call.app, call.tool)
        fleet.send(fleet.topics.tool(call.agent or call.tool), call, partition_key(call))

    def withdraw_call(self, call: Call) -> None:
        call.app = self._current_app(call.app, call.tool)
        topic = self.fleet.topics.tool(call.agent or call.tool)
        self.fleet.send(topic, call.withdrawal(), partition_key(call))

    async def before_revoke(self, call: Call) -> None:
        call.partition = self.partition
        await self.fleet.flush()

    def send_plan_request(self, request: PlanRequest, resumed: bool) -> None:
        self.fleet.send(self.fleet.topics.plan_requests, request)

    def send_to_agent(self, record: AgentTurn | AppTurn | ReleaseInstance, resumed: bool) -> None:
        topics, name = self.fleet.topics, None if isinstance(record, AgentTurn) else record.agent
        self.fleet.send(topics.turns if name is None else topics.tool(name), record)

    def send_notice(self, notice: Notice) -> None:
        notice.to = list(self.fleet.settings.webhooks) or None
        self.fleet.send(self.fleet.topics.notices, notice)

    async def is_served(self, app: str, tool: str) -> bool:
        topics = self.fleet.topics
        if tool == AGENT_HOSTS:
            return await self.groups.may_consume(topics.agent_hosts, topics.turns)
        group = topics.executors(self._current_app(app, tool))
        return await self.groups.may_consume(group, topics.tool(tool))

    def _current_app(self, app: str, tool: str) -> str:
        """A run may have begun before its tool moved to another app."""
        catalog = self.fleet.catalog.known.current
        return catalog.apps[tool] if catalog.moved_from.get(tool) == app else app


@dataclass(frozen=True, slots=True)
class RedisReplies:
    fleet: FleetConnection
    partition: int
    publisher: ReplyPublisher

    def send(self, reply: Reply, channels: tuple[str, ...]) -> None:
        """Publishes the reply on its channels. Events also go to their topic."""

        def deliver(data: bytes) -> None:
            if type(reply) is Events:
                key = reply.request_id.encode()
                self.fleet.outbox.send(self.fleet.topics.events, key, data, self.partition)
            for channel in channels:
                self.publisher.send(channel, data)

        self.fleet.pack(reply, deliver)


@dataclass(frozen=True, slots=True)
class FleetOutcomes:
    """Outcomes go to their topic, from which the recorder copies them into Redis."""

    fleet: FleetConnection
    partition: int
    publisher: ReplyPublisher
    recorder: Recorder

    def publish(self, outcome: Outcome, channels: tuple[str, ...]) -> None:
        def deliver(data: bytes) -> None:
            key = outcome.request_id.encode()
            fleet.outbox.send(fleet.topics.outcomes, key, data, self.partition)
            self.recorder.expect(data, outcome)
            for channel in channels:
                self.publisher.send(channel, data)

        fleet = self.fleet
        if policy_of(fleet.catalog.known.tenants, outcome.tenant).max_runs:
            self.publisher.release(outcome.tenant, outcome.request_id)
        fleet.pack(outcome, deliver)

    async def has(self, tenant: str, request_id: str) -> bool:
        return await self.recorder.look_up(tenant, request_id, self.partition) is not None

    async def load(self, tenant: str, request_id: str) -> Outcome | None:
        data = await self.recorder.look_up(tenant, request_id, self.partition)
        return None if data is None else await self.fleet.load_outcome(data)

    async def resend(self, tenant: str, request_id: str, channel: str) -> bool:
        if (data := await self.recorder.look_up(tenant, request_id, self.partition)) is not None:
            self.publisher.send(channel, data)
        return data is not None
