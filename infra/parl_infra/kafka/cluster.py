"""Reaching the brokers: clients with PARL's options, its topics, and reading a partition."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Iterable
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Any

from aiokafka import AIOKafkaClient, AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.coordinator.protocol import ConsumerProtocolMemberMetadata
from aiokafka.errors import (
    GroupCoordinatorNotAvailableError,
    KafkaError,
    TopicAlreadyExistsError,
    for_code,
)
from aiokafka.partitioner import murmur2

from parl_infra.kafka.connection import guard_writes
from parl_infra.kafka.feed import Feed, Fetched
from parl_schemas.catalog import MAX_ENTRY_BYTES
from parl_schemas.errors import ParlError, Unreachable
from parl_schemas.settings import Settings
from parl_schemas.topics import Topics

# The client logs every retry as an error. PARL reports a broker that is away once, in one line.
if logging.getLogger("aiokafka").level == logging.NOTSET:
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
guard_writes()

_FETCH_BYTES = 4 << 20
_MAX_CATALOG_BYTES = MAX_ENTRY_BYTES + (1 << 20)  # With room for the envelope.
_TOPICS_A_REQUEST = 100
_S_A_TOPIC = 0.5  # A busy broker is slow to make their logs, which is not being unreachable.


@lru_cache(maxsize=16384)
def partition_of(key: bytes, partitions: int) -> int:
    """As Kafka's Java client does it."""
    return int(murmur2(key) & 0x7FFFFFFF) % partitions


class Cluster:
    def __init__(self, settings: Settings) -> None:
        assert settings.kafka is not None
        self.settings = settings
        self.topics = Topics(settings.topic_prefix)
        self.brokers = settings.kafka.split(",")
        # How soon a member hears of a rebalance, and much of what an idle fleet does.
        self.heartbeat_ms = min(max(settings.session_timeout_ms // 6, 50), 1000)
        self._partitions: dict[str, int] = {}

    async def connect(self, topics: Iterable[str]) -> Any:
        """Connections to the brokers, and where these topics' partitions are."""
        client = AIOKafkaClient(bootstrap_servers=self.brokers)
        try:
            async with self.reaching():
                await client.bootstrap()
                await client.set_topics(list(topics))
        except BaseException:
            await leave(client.close())
            raise
        return client

    @asynccontextmanager
    async def feed(self, topics: Iterable[str]) -> AsyncIterator[Feed]:
        """For partitions of these topics."""
        client = await self.connect(topics)
        feed = Feed(client)
        try:
            yield feed
        finally:
            await feed.close()
            await leave(client.close())

    def consumer(self, **options: Any) -> Any:
        return AIOKafkaConsumer(
            bootstrap_servers=self.brokers,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            max_partition_fetch_bytes=_FETCH_BYTES,
            **options,
        )

    @asynccontextmanager
    async def reaching(self, extra_s: float = 0) -> AsyncIterator[None]:
        """Turns a broker that fails or is silent into one line, within the connect time-out."""
        try:
            async with asyncio.timeout(self.settings.connect_timeout_ms / 1000 + extra_s):
                yield
        except ParlError:
            raise
        except (KafkaError, OSError) as error:
            raise Unreachable(
                f"can't reach Kafka at {self.settings.kafka}; "
                "check PARL_KAFKA, or start one with `parl up`"
            ) from error

    @asynccontextmanager
    async def _admin(self) -> AsyncIterator[Any]:
        admin = AIOKafkaAdminClient(bootstrap_servers=self.brokers)
        try:
            async with self.reaching():
                await admin.start()
            yield admin
        finally:
            await admin.close()

    async def create_topics(self, names: Iterable[str]) -> None:
        """Those that are missing. Returns when every partition of each has a leader."""
        pending = sorted(set(names) - self._partitions.keys())
        if not pending:
            return
        async with self._admin() as admin:
            for start in range(0, len(pending), _TOPICS_A_REQUEST):
                some = pending[start : start + _TOPICS_A_REQUEST]
                async with self.reaching(_S_A_TOPIC * len(some)):
                    await self._create(admin, some)

    async def _create(self, admin: Any, names: list[str]) -> None:
        if missing := sorted(set(names) - set(await admin.list_topics())):
            brokers = len((await admin.describe_cluster())["brokers"])
            copies = self.settings.replication or min(brokers, 3)
            reply = await admin.create_topics([self._new_topic(name, copies) for name in missing])
            for name, code, *message in reply.topic_errors:
                if code not in (0, TopicAlreadyExistsError.errno):
                    cause = message[0] if message else for_code(code).__name__
                    raise ParlError(f"can't create the topic {name}: {cause}")
        while True:
            for topic in await admin.describe_topics(names):
                parts = topic["partitions"]
                if not topic["error_code"] and all(part["leader"] >= 0 for part in parts):
                    self._partitions[topic["topic"]] = len(parts)
            if all(name in self._partitions for name in names):
                return
            await asyncio.sleep(0.02)

    def _new_topic(self, name: str, copies: int) -> Any:
        settings, topics = self.settings, self.topics
        partitions = self._partitions.get(topics.runs, settings.partitions)
        config: dict[str, Any] = {"min.insync.replicas": min(copies, 2)}
        if name == topics.catalog:
            partitions = 1
            config |= {"cleanup.policy": "compact", "max.message.bytes": _MAX_CATALOG_BYTES}
        elif name == topics.changelog:
            # A restore reads all that is not compacted yet, and only closed segments ever are.
            lag = settings.compaction_lag_ms
            config |= {"cleanup.policy": "compact", "segment.bytes": 8 << 20, "segment.ms": lag}
            config |= {"min.compaction.lag.ms": lag, "delete.retention.ms": lag}
            config |= {"min.cleanable.dirty.ratio": 0.1}
        else:
            config |= {"retention.ms": settings.keep_ms}
        config["message.timestamp.type"] = "LogAppendTime"
        return NewTopic(name, partitions, copies, topic_configs={k: str(config[k]) for k in config})

    async def create_core_topics(self) -> None:
        topics = self.topics
        await self.create_topics([topics.runs])  # First: the others follow its partition count.
        others = [topics.plan_requests, topics.turns, topics.events, topics.catalog, topics.dead]
        await self.create_topics([topics.changelog, topics.outcomes, *others])
        for name in (topics.changelog, topics.outcomes):
            if self._partitions[name] != self._partitions[topics.runs]:
                raise ParlError(f"the topic {name} needs as many partitions as {topics.runs}")

    def partitions(self, topic: str) -> int:
        """Of a topic that has been through `create_topics`."""
        return self._partitions[topic]

    def forget(self, topic: str) -> None:
        self._partitions.pop(topic, None)

    async def consumed_topics(self, group: str) -> set[str] | None:
        """What the group's members read, or None while a rebalance hides it."""
        async with self._admin() as admin, self.reaching():
            try:
                (reply,) = await admin.describe_consumer_groups([group])
            except GroupCoordinatorNotAvailableError:  # As on a broker that has had no group yet.
                return None
        topics: set[str] = set()
        for _, _, _, metadata, _ in reply.groups[0][5]:
            if not metadata:
                return None
            topics.update(ConsumerProtocolMemberMetadata.decode(metadata).subscription)
        return topics

    async def commits(self, group: str) -> dict[Any, tuple[int, str | None]]:
        """The group's offset and metadata for each partition. A consumer gives only the first."""
        async with self._admin() as admin, self.reaching():
            return dict(await admin.list_consumer_group_offsets(group))

    @asynccontextmanager
    async def reader(self, topic: str, partitions: Iterable[int]) -> AsyncIterator[Any]:
        """A consumer of these partitions that belongs to no group."""
        consumer = self.consumer(fetch_max_wait_ms=250)
        try:
            async with self.reaching():
                await consumer.start()
            consumer.assign([TopicPartition(topic, partition) for partition in partitions])
            yield consumer
        finally:
            await leave(consumer.stop())

    async def ends(self, topic: str, partitions: list[int]) -> dict[int, int]:
        async with self.reader(topic, partitions) as consumer, self.reaching():
            ends = await consumer.end_offsets(list(consumer.assignment()))
        return {place.partition: end for place, end in ends.items()}

    async def read(
        self, topic: str, partition: int, start: int = 0, end: int | None = None, *, since: int = 0
    ) -> AsyncIterator[list[Fetched]]:
        """Batches from an offset, or from the time `since`, to `end` or to the present end."""
        place = TopicPartition(topic, partition)
        async with self.reader(topic, [partition]) as consumer:
            async with self.reaching():
                if end is None:
                    end = (await consumer.end_offsets([place]))[place]
                if since:
                    found = (await consumer.offsets_for_times({place: since}))[place]
                    start = found.offset if found else end
            consumer.seek(place, start)
            while await consumer.position(place) < end:
                batch = (await consumer.getmany(timeout_ms=100)).get(place, [])
                yield [record for record in batch if record.offset < end]


async def leave(goodbye: Awaitable[None]) -> None:
    """A client that has lost its broker can wait for ever to say goodbye."""
    closing = asyncio.ensure_future(goodbye)
    closing.add_done_callback(lambda task: task.cancelled() or task.exception())
    await asyncio.wait([closing], timeout=2)
    closing.cancel()
