"""The queue in front of the producer. `send` never waits, and records go out in order, in batches.
No record is lost while the process lives, unless the brokers refuse its topic."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from aiokafka.errors import KafkaError, UnknownTopicOrPartitionError
from aiokafka.structs import TopicPartition

from parl_infra.kafka.cluster import Cluster, close_within, partition_of
from parl_infra.kafka.fetcher import Fetched
from parl_infra.kafka.producer import KeyValues, Producer, TopicsRefused
from parl_infra.tasks import Crash, cancel
from parl_schemas.codec import encode
from parl_schemas.errors import ParlError
from parl_schemas.messages import DeadLetter

log = logging.getLogger("parl")

# A request costs the client, the broker and every reader as much as some twenty records do. So
# after a batch of `_BUSY_RECORDS`, the next batch lingers to fill. A lone run never waits.
_BUSY_RECORDS = 8
_LINGER_S = 0.002
_REFUSED_S = 2  # A topic that was refused is not tried again for this long.

_Queued = tuple[str, bytes, bytes | None, int | None]


class Outbox:
    def __init__(self, cluster: Cluster, crash: Crash) -> None:
        self._cluster = cluster
        self._crash = crash
        self._client: Any = None
        self._queue: list[_Queued] = []
        self._queued_ack = asyncio.Event()  # Set when the present queue is acknowledged.
        self._sent_ack = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._linger_until = 0.0
        self._refused: dict[str, tuple[float, str]] = {}  # Until when, and why.
        topics = cluster.topics
        # Records for these topics are retried for ever, even if the brokers refuse them.
        self._essential = {topics.runs, topics.changelog, topics.outcomes, topics.threads}
        self.on_refused: Callable[[str, bytes, str], None] = lambda topic, value, cause: None
        """Called with each record that is dropped because the brokers refuse its topic."""

    async def start(self) -> None:
        self._client = await self._cluster.connect([self._cluster.topics.runs])
        self._producer = Producer(self._client)
        async with self._cluster.fail_fast():
            await self._producer.init_producer_id()

    async def close(self) -> None:
        if self._task is not None:
            await cancel(self._task)
        if self._client is not None:
            await close_within(self._client.close())

    def send(self, topic: str, key: bytes, value: bytes | None, part: int | None = None) -> None:
        """The partition is `part` modulo the topic's count, or else the key's hash."""
        self._queue.append((topic, key, value, part))
        if self._task is None:
            self._task = asyncio.create_task(self._drain())

    def dead_letter(self, record: Fetched, reason: str) -> None:
        log.warning(
            "%s[%d]@%d is unreadable: %s", record.topic, record.partition, record.offset, reason
        )
        letter = DeadLetter(
            reason=reason,
            topic=record.topic,
            partition=record.partition,
            offset=record.offset,
            value=(record.value or b"")[:65536].decode(errors="backslashreplace"),
        )
        self.send(self._cluster.topics.dead, (record.key or b"")[:1024], encode(letter))

    async def flush(self) -> None:
        """Waits until the brokers have everything that was sent before this call."""
        if self._queue:
            await self._queued_ack.wait()
        elif self._task is not None:
            await self._sent_ack.wait()

    async def write(self, topic: str, partition: int, pairs: KeyValues) -> int:
        """Writes ahead of the queue, and gives the last batch's offset. Errors reach the caller."""
        tp = TopicPartition(topic, partition)
        return (await self._producer.write({tp: pairs}))[tp]

    async def _drain(self) -> None:
        try:
            while self._queue:
                if (early_s := self._linger_until - time.monotonic()) > 0:
                    await asyncio.sleep(early_s)
                records, self._queue = self._queue, []
                if len(records) >= _BUSY_RECORDS:
                    self._linger_until = time.monotonic() + _LINGER_S
                self._sent_ack, self._queued_ack = self._queued_ack, asyncio.Event()
                await self._deliver(records)
                self._sent_ack.set()
        except Exception as error:
            self._crash(error)
        else:
            self._task = None

    async def _deliver(self, records: list[_Queued]) -> None:
        while records := self._without_refused(records) if self._refused else records:
            try:
                await self._cluster.create_topics({record[0] for record in records})
                try:
                    await self._produce(records)
                except TopicsRefused as error:
                    records = [record for record in records if record[0] in error.causes]
                    raise
                return
            except (KafkaError, ParlError) as error:
                if isinstance(error, TopicsRefused) and self._drop_refused(error.causes):
                    continue
                # The producer has retried what it can. Send the whole batch again, and leave the
                # readers to drop the duplicates.
                log.warning("can't write to Kafka, and will try again: %r", error)
                if isinstance(error, UnknownTopicOrPartitionError):
                    for topic in {record[0] for record in records}:
                        self._cluster.forget(topic)
                await asyncio.sleep(0.5)

    def _drop_refused(self, causes: dict[str, str]) -> bool:
        """Starts dropping any refused topics that are not essential. Says if there are any."""
        for topic in (dropped := causes.keys() - self._essential):
            log.error("%s", causes[topic])
            self._refused[topic] = (time.monotonic() + _REFUSED_S, causes[topic])
        return bool(dropped)

    def _without_refused(self, records: list[_Queued]) -> list[_Queued]:
        now = time.monotonic()
        self._refused = refused = {t: why for t, why in self._refused.items() if why[0] > now}
        for topic, _, value, _ in records:
            if topic in refused and value is not None:
                self.on_refused(topic, value, refused[topic][1])
        return [record for record in records if record[0] not in refused]

    async def _produce(self, records: list[_Queued]) -> None:
        cluster, topics = self._cluster, {record[0] for record in records}
        counts = {topic: cluster.partitions(topic) for topic in topics}
        groups: dict[tuple[str, int], KeyValues] = defaultdict(list)
        for topic, key, value, part in records:
            count = counts[topic]
            partition = partition_of(key, count) if part is None else part % count
            groups[topic, partition].append((key, value))
        await self._producer.write({TopicPartition(*tp): pairs for tp, pairs in groups.items()})
