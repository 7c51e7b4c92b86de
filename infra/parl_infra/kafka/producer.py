"""An idempotent producer, `acks=all`, for a caller that has done its own batching.

aiokafka's producer takes several turns of the event loop to pass a batch to its sender, and in a
busy process each turn is long.
"""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Collection
from typing import Any

from aiokafka.errors import (
    DuplicateSequenceNumber,
    InvalidTopicError,
    KafkaError,
    MessageSizeTooLargeError,
    RecordListTooLargeError,
    TopicAuthorizationFailedError,
    UnknownTopicOrPartitionError,
    for_code,
)
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.transaction import InitProducerIdRequest
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.structs import TopicPartition

from parl_schemas.errors import ParlError

MAX_BATCH_BYTES = 900_000  # Under the broker's default limit of 1 MiB.
_REPLICAS_MS = 30_000  # The leader's wait for its replicas. The client gives up after 40 s.
_RETRY_S = 0.1
_NO_TOPIC_S = 5  # A new topic is unknown to some brokers for a moment.

# The errors that are about one topic. 87 is INVALID_RECORD, which a broker's own checks give.
_REFUSALS = {87} | {
    kind.errno
    for kind in (
        InvalidTopicError,
        MessageSizeTooLargeError,
        RecordListTooLargeError,
        TopicAuthorizationFailedError,
    )
}

KeyValues = list[tuple[bytes, bytes | None]]


class TopicsRefused(ParlError):
    """The brokers refuse these topics' records, and a retry will not help."""

    def __init__(self, causes: dict[str, str]) -> None:
        super().__init__(next(iter(causes.values())))
        self.causes = causes


class Producer:
    def __init__(self, client: Any) -> None:
        self._client = client
        self._id_and_epoch: tuple[int, int] | None = None
        self._sequences: dict[TopicPartition, int] = defaultdict(int)
        self._lock = asyncio.Lock()

    async def init_producer_id(self) -> tuple[int, int]:
        while self._id_and_epoch is None:
            try:
                request = InitProducerIdRequest(None, 0)
                answer = await self._client.send(self._client.get_random_node(), request)
                if answer.error_code:
                    raise for_code(answer.error_code)()
                self._id_and_epoch = (answer.producer_id, answer.producer_epoch)
            except KafkaError as error:
                if not error.retriable:
                    raise
                await asyncio.sleep(_RETRY_S)
        return self._id_and_epoch

    async def write(self, records: dict[TopicPartition, KeyValues]) -> dict[TopicPartition, int]:
        """Writes the records, and gives the offset of each partition's last batch.

        Retriable errors are retried, and the broker drops duplicate batches. After an error or a
        cancel, any of the records may have been written. After `TopicsRefused`, the other topics'
        records have all been written.
        """
        async with self._lock:
            try:
                ids = await self.init_producer_id()
                return await self._deliver(
                    {tp: self._batches(tp, records[tp], ids) for tp in records}
                )
            except BaseException:
                self._id_and_epoch = None  # The sequence numbers are now in doubt.
                self._sequences.clear()
                raise

    def _batches(self, tp: TopicPartition, pairs: KeyValues, ids: tuple[int, int]) -> deque[bytes]:
        batches: deque[bytes] = deque()
        start, now = 0, time.time_ns() // 1_000_000
        while start < len(pairs):
            sequence, count = self._sequences[tp], 0
            batch = DefaultRecordBatchBuilder(2, 0, False, *ids, sequence, MAX_BATCH_BYTES)
            # The builder accepts a first record of any size.
            while start < len(pairs) and batch.append(count, now, *pairs[start], []):
                start, count = start + 1, count + 1
            self._sequences[tp] = (sequence + count) % (1 << 31)
            batches.append(bytes(batch.build()))
        return batches

    async def _deliver(
        self, batches: dict[TopicPartition, deque[bytes]]
    ) -> dict[TopicPartition, int]:
        client, offsets = self._client, dict[TopicPartition, int]()
        known_at, refused = time.monotonic(), dict[str, str]()
        while batches:
            requests: dict[int | None, dict[TopicPartition, bytes]] = defaultdict(dict)
            for tp, waiting in batches.items():
                requests[client.cluster.leader_for_partition(tp)][tp] = waiting[0]
            unknown, count = requests.pop(None, {}), len(batches)
            requests.pop(-1, None)
            for topic in {tp.topic for tp in unknown} & client.cluster.unauthorized_topics:
                refused[topic] = _refusal(topic, TopicAuthorizationFailedError.errno)
            if not unknown:
                known_at = time.monotonic()
            elif time.monotonic() - known_at > _NO_TOPIC_S:
                raise UnknownTopicOrPartitionError(next(iter(unknown)).topic)

            sends = [self._send(broker, parts, refused) for broker, parts in requests.items()]
            for written in [await sends[0]] if len(sends) == 1 else await asyncio.gather(*sends):
                offsets |= written
                count -= len(written)
                for tp in written:
                    batches[tp].popleft()
                    if not batches[tp]:
                        del batches[tp]
            for tp in [tp for tp in batches if tp.topic in refused] if refused else ():
                del batches[tp]
            if count and batches:
                await self._refresh(unknown)
        if refused:
            raise TopicsRefused(refused)
        return offsets

    async def _refresh(self, unknown: Collection[TopicPartition]) -> None:
        client = self._client
        await asyncio.gather(*map(client.add_topic, {tp.topic for tp in unknown}))
        if not unknown or None in map(client.cluster.leader_for_partition, unknown):
            await asyncio.sleep(_RETRY_S)
            await client.force_metadata_update()

    async def _send(
        self, broker: int | None, parts: dict[TopicPartition, bytes], refused: dict[str, str]
    ) -> dict[TopicPartition, int]:
        """Gives the offsets of the batches that were written. The rest must be sent again."""
        topics = defaultdict(list)
        for (topic, partition), data in parts.items():
            topics[topic].append((partition, data))
        request = ProduceRequest(None, -1, _REPLICAS_MS, list(topics.items()))
        try:
            answer = await self._client.send(broker, request)
        except KafkaError as error:
            if error.retriable:
                return {}
            raise
        written = {}
        for topic, partitions in answer.topics:
            for partition, code, offset, *_ in partitions:
                if code in (0, DuplicateSequenceNumber.errno):
                    written[TopicPartition(topic, partition)] = offset
                elif code in _REFUSALS:
                    refused[topic] = _refusal(topic, code)
                elif not for_code(code).retriable:
                    raise for_code(code)(topic)
        return written


def _refusal(topic: str, code: int) -> str:
    cause = for_code(code).__name__
    return f"Kafka refuses records for the topic {topic} ({cause}); run `parl doctor`"
