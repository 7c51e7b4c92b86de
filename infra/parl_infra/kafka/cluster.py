"""The brokers: connecting to them, managing PARL's topics, and reading a range of a partition."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from aiokafka.admin import NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.coordinator.protocol import (
    ConsumerProtocolMemberAssignment,
    ConsumerProtocolMemberMetadata,
)
from aiokafka.errors import (
    GroupCoordinatorNotAvailableError,
    InvalidConfigurationError,
    KafkaConnectionError,
    KafkaError,
    LeaderNotAvailableError,
    PolicyViolationError,
    TopicAlreadyExistsError,
    UnknownMemberIdError,
    for_code,
)
from aiokafka.partitioner import murmur2
from aiokafka.structs import TopicPartition

from parl_infra.kafka import security, topic_config
from parl_infra.kafka.clients import AdminClient, Client, Consumer
from parl_infra.kafka.fetcher import Fetched, Fetcher
from parl_infra.kafka.producer import TopicsRefused
from parl_schemas.errors import ConfigError, ParlError, Unreachable
from parl_schemas.settings import Settings
from parl_schemas.topics import Topics

log = logging.getLogger("parl")

T = TypeVar("T")

_FETCH_BYTES = 4 << 20
_TOPICS_PER_REQUEST = 100
_TIMEOUT_PER_TOPIC_S = 0.5  # A busy broker is slow to create a topic.


_CONFIG_ERRORS = (InvalidConfigurationError.errno, PolicyViolationError.errno)


class Member(NamedTuple):
    client_id: str
    topics: set[str]
    partitions: list[TopicPartition]


@lru_cache(maxsize=4096)  # Sized for the runs in flight.
def partition_of(key: bytes, partitions: int) -> int:
    """The partition that Kafka's Java client would choose."""
    return int(murmur2(key) & 0x7FFFFFFF) % partitions


class Cluster:
    def __init__(self, settings: Settings) -> None:
        assert settings.kafka is not None
        self.settings = settings
        self.topics = Topics(settings.topic_prefix)
        self.brokers = settings.kafka.split(",")
        self.security = security.client_options(settings)
        # Sets most of an idle fleet's CPU use, and how late a member may hear of a rebalance.
        self.heartbeat_ms = min(max(settings.session_timeout_ms // 6, 50), 1000)
        self._partitions: dict[str, int] = {}
        self._routing_count: int | None = None

    async def connect(self, topics: Iterable[str]) -> Any:
        """A connected client, which has the metadata of these topics."""
        client = Client(bootstrap_servers=self.brokers, **self.security)
        opening = asyncio.ensure_future(client.bootstrap())
        try:
            async with self.fail_fast():
                await asyncio.shield(opening)  # A cancelled bootstrap leaks a connection.
                await client.set_topics(list(topics))
        except BaseException:
            await close_within(opening, 0.2)
            await close_within(client.close())
            raise
        return client

    @asynccontextmanager
    async def fetcher(self, topics: Iterable[str]) -> AsyncIterator[Fetcher]:
        """A fetcher for partitions of these topics."""
        client = await self.connect(topics)
        fetcher = Fetcher(client)
        try:
            yield fetcher
        finally:
            await fetcher.close()
            await close_within(client.close())

    def consumer(self, **options: Any) -> Any:
        return Consumer(
            bootstrap_servers=self.brokers,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            max_partition_fetch_bytes=_FETCH_BYTES,
            **self.security,
            **options,
        )

    @asynccontextmanager
    async def fail_fast(self, extra_s: float = 0) -> AsyncIterator[None]:
        """Raises a one-line `Unreachable` if the brokers fail or exceed the connect time-out."""
        try:
            async with asyncio.timeout(self.settings.connect_timeout_ms / 1000 + extra_s):
                yield
        except ParlError:
            raise
        except (KafkaError, OSError) as error:
            advice = "; check PARL_KAFKA, or start one with `parl up`"
            if isinstance(error, KafkaConnectionError):
                cause = await security.refusal(self.brokers[0], self.security)
                advice = f": {cause}" if cause else advice
            raise Unreachable(f"can't reach Kafka at {self.settings.kafka}{advice}") from error

    @asynccontextmanager
    async def _admin(self) -> AsyncIterator[Any]:
        admin = AdminClient(bootstrap_servers=self.brokers, **self.security)
        try:
            async with self.fail_fast():
                await admin.start()
            yield admin
        finally:
            await admin.close()

    async def create_topics(self, names: Iterable[str]) -> None:
        """Creates the missing topics, and returns when all their partitions have leaders."""
        pending = sorted(set(names) - self._partitions.keys())
        if not pending:
            return
        async with self._admin() as admin:
            for start in range(0, len(pending), _TOPICS_PER_REQUEST):
                some = pending[start : start + _TOPICS_PER_REQUEST]
                async with self.fail_fast(_TIMEOUT_PER_TOPIC_S * len(some)):
                    await self._create(admin, some)

    async def _create(self, admin: Any, names: list[str]) -> None:
        found = await _partitions_of(admin, names)
        if missing := sorted(set(names) - found.keys()):
            brokers = len(admin.broker_ids())
            await self._request_topics(
                admin, [self.desired_topic(name, brokers) for name in missing]
            )
        while True:
            for name, parts in found.items():
                if parts and all(part["leader"] >= 0 for part in parts):
                    self._partitions[name] = len(parts)
            if all(name in self._partitions for name in names):
                return
            await asyncio.sleep(0.02)
            found = await _partitions_of(admin, names)

    async def _request_topics(self, admin: Any, topics: list[topic_config.Topic]) -> None:
        """Creates each topic with the best tuning that the brokers allow."""
        tries = {t.name: [*topic_config.tunings(self.settings, t.name), {}] for t in topics}
        refused = {}
        while topics := [topic for topic in topics if tries[topic.name]]:
            reply = await admin.create_topics(
                [
                    NewTopic(
                        t.name, t.partitions, t.replicas, None, {**t.config, **tries[t.name].pop(0)}
                    )
                    for t in topics
                ]
            )
            for name, code, *message in reply.topic_errors:
                if code in _CONFIG_ERRORS and tries[name]:
                    continue
                tries[name] = []
                if code not in (0, TopicAlreadyExistsError.errno):
                    if for_code(code).retriable:
                        raise for_code(code)()
                    cause = ((message and message[0]) or for_code(code).__name__).rstrip(".")
                    advice = "`parl doctor` shows how to make it"
                    refused[name] = f"can't create the topic {name}: {cause}; {advice}"
        if refused:
            raise TopicsRefused(refused)

    def desired_topic(self, name: str, brokers: int) -> topic_config.Topic:
        runs = self._partitions.get(self.topics.runs, self.settings.partitions)
        partitions = self._routing_count or runs
        replicas = self.settings.replication or min(brokers, 3)
        return topic_config.desired(self.settings, name, partitions, replicas)

    async def create_core_topics(self) -> None:
        await self.create_topics([self.topics.runs])  # The other topics copy its partition count.
        await self.create_topics(self.topics.core)

    async def describe(self, names: Iterable[str]) -> list[topic_config.Topic]:
        """Describes the topics that exist. Creates none, even where auto-creation is on."""
        async with self._admin() as admin, self.fail_fast():
            if not (parts := await _partitions_of(admin, sorted(set(names)))):
                return []
            configs = await _configs(admin, ConfigResourceType.TOPIC, list(parts))
        self._partitions |= {name: len(found) for name, found in parts.items() if found}
        return [
            topic_config.Topic(name, len(found), len(found[0]["replicas"]), configs.get(name, {}))
            for name, found in sorted(parts.items())
            if found
        ]

    async def describe_brokers(self) -> tuple[int, dict[str, str]]:
        """The number of brokers, and one broker's settings if the user may read them."""
        async with self._admin() as admin, self.fail_fast():
            ids = admin.broker_ids()
            configs = await _configs(admin, ConfigResourceType.BROKER, ids[:1])
        return len(ids), configs.get(ids[0], {})

    async def check_topics(self, names: Iterable[str]) -> None:
        """Checks topics that an operator may have created. Logs a risk, and raises if fatal."""
        found = await self.describe(names)
        partitions = self._routing_count or self._partitions[self.topics.runs]
        problems = [
            problem
            for topic in found
            for problem in topic_config.problems(self.settings, topic, partitions)
        ]
        if worst := [problem for problem in problems if problem.fatal] or problems:
            more = f" (and {len(worst) - 1} more: run `parl doctor`)" if worst[1:] else ""
            if worst[0].fatal:
                raise ConfigError(worst[0].text + more)
            log.warning("%s%s", worst[0].text, more)

    def partitions(self, topic: str) -> int:
        """How many of a topic's partitions the fleet uses. Call `create_topics` first. A run's
        partition depends on this count, so partitions that an operator adds stay unused."""
        count = self._partitions[topic]
        return min(count, self._routing_count or count)

    def route_by(self, partitions: int) -> None:
        if self._routing_count not in (None, partitions):  # `parl grow` has enlarged every topic.
            self._partitions = {name: max(n, partitions) for name, n in self._partitions.items()}
        self._routing_count = partitions

    async def add_partitions(self, total: int) -> None:
        """Grows each of the fleet's topics to `total` partitions."""
        topics = self.topics
        async with self._admin() as admin, self.fail_fast():
            listed = await admin.list_topics()
        own = {*topics.core, topics.notices} - {topics.catalog}
        found = await self.describe(n for n in listed if n in own or n.startswith(topics.tool("")))
        if short := [topic.name for topic in found if topic.partitions < total]:
            async with self._admin() as admin:
                try:
                    await admin.create_partitions(dict.fromkeys(short, NewPartitions(total)))
                except KafkaError as error:
                    raise ParlError(f"can't add partitions ({error}); add them by hand") from None
        while any(self._partitions[name] < total for name in short):
            for name in short:
                self.forget(name)
            await self.create_topics(short)

    def forget(self, topic: str) -> None:
        self._partitions.pop(topic, None)

    async def members(self, group: str) -> list[Member] | None:
        """The group's members, or None during a rebalance."""
        async with self._admin() as admin, self.fail_fast():
            try:
                (reply,) = await admin.describe_consumer_groups([group])
            except GroupCoordinatorNotAvailableError:  # The broker has had no group yet.
                return None
        code, _, _, _, _, described, *_ = reply.groups[0]
        if code and for_code(code).retriable:
            return None
        members = []
        for _, client_id, _, metadata, assignment in described:
            if not metadata:
                return None
            topics = set(ConsumerProtocolMemberMetadata.decode(metadata).subscription)
            given = (
                ConsumerProtocolMemberAssignment.decode(assignment).partitions()
                if assignment
                else ()
            )
            members.append(Member(client_id, topics, list(given)))
        return members

    async def remove_member(self, group: str, member_id: str) -> bool:
        """Gives False if the group has no such member."""
        async with self._admin() as admin, self.fail_fast():
            code = await admin.leave_group(group, member_id)
        if code not in (0, UnknownMemberIdError.errno):
            raise for_code(code)()
        return not code

    async def consumed_topics(self, group: str) -> set[str] | None:
        """The topics that the group's members read, or None during a rebalance."""
        members = await self.members(group)
        return None if members is None else {topic for one in members for topic in one.topics}

    async def log_ends(self) -> tuple[int, ...]:
        """The end offset of each partition of the run log."""
        topic = self.topics.runs
        ends = await retry_forever(
            lambda: self.end_offsets(topic, list(range(self.partitions(topic))))
        )
        return tuple(end for _, end in sorted(ends.items()))

    async def committed_offsets(self, group: str) -> dict[Any, tuple[int, str | None]]:
        """The group's offset and metadata, by partition. A consumer would omit the metadata."""
        async with self._admin() as admin, self.fail_fast():
            return dict(await admin.list_consumer_group_offsets(group))

    @asynccontextmanager
    async def reader(self, topic: str, partitions: Iterable[int]) -> AsyncIterator[Any]:
        """A consumer of these partitions that belongs to no group."""
        consumer = self.consumer(fetch_max_wait_ms=250)
        try:
            async with self.fail_fast():
                await consumer.start()
            consumer.assign([TopicPartition(topic, partition) for partition in partitions])
            yield consumer
        finally:
            await close_within(consumer.stop())

    async def end_offsets(self, topic: str, partitions: list[int]) -> dict[int, int]:
        async with self.reader(topic, partitions) as consumer, self.fail_fast():
            ends = await consumer.end_offsets(list(consumer.assignment()))
        return {tp.partition: end for tp, end in ends.items()}

    async def read(
        self, topic: str, partition: int, start: int = 0, end: int | None = None, *, since: int = 0
    ) -> AsyncIterator[list[Fetched]]:
        """Batches from an offset, or from the time `since`, to `end` or to the present end."""
        tp = TopicPartition(topic, partition)
        async with self.reader(topic, [partition]) as consumer:
            async with self.fail_fast():
                if end is None:
                    end = (await consumer.end_offsets([tp]))[tp]
                if since:
                    found = (await consumer.offsets_for_times({tp: since}))[tp]
                    start = found.offset if found else end
            consumer.seek(tp, start)
            while await consumer.position(tp) < end:
                batch = (await consumer.getmany(timeout_ms=100)).get(tp, [])
                yield [record for record in batch if record.offset < end]


async def _partitions_of(admin: Any, names: list[str]) -> dict[str, list[dict[str, Any]]]:
    """The partitions of each of these topics that exists."""
    return {
        topic["topic"]: topic["partitions"]
        for topic in await admin.topic_metadata(names)
        if topic["error_code"] in (0, LeaderNotAvailableError.errno)
    }


async def _configs(admin: Any, kind: Any, names: list[str]) -> dict[str, dict[str, str]]:
    replies = await admin.describe_configs([ConfigResource(kind, name) for name in names])
    return {
        name: {key: value for key, value, *_ in entries if value is not None}
        for reply in replies
        for _, _, _, name, entries in reply.resources
    }


async def retry_forever(work: Callable[[], Awaitable[T]]) -> T:
    """Retries the work for as long as Kafka is unreachable."""
    while True:
        try:
            return await work()
        except (KafkaError, Unreachable) as error:
            log.warning("Kafka failed, and will be tried again: %r", error)
            await asyncio.sleep(0.5)


async def close_within(closing_call: Awaitable[None], seconds: float = 2) -> None:
    """Waits at most `seconds`, since a client that has lost its broker may never close."""
    closing = asyncio.ensure_future(closing_call)
    closing.add_done_callback(lambda task: task.cancelled() or task.exception())
    await asyncio.wait([closing], timeout=seconds)
    closing.cancel()
