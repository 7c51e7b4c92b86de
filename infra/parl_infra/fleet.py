"""One process's connections to a fleet: Kafka, Redis and the catalog."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cached_property
from typing import TypeVar, cast

from aiokafka.structs import TopicPartition

from parl_infra.blobs import INLINE_BYTES, Blobs
from parl_infra.kafka.catalog import CatalogTopic
from parl_infra.kafka.cluster import Cluster
from parl_infra.kafka.fetcher import Fetched
from parl_infra.kafka.outbox import Outbox
from parl_infra.redis.cluster import open_store
from parl_infra.redis.store import DEFAULT_URL, RedisStore
from parl_infra.tasks import Crash, Tasks, now_ms
from parl_infra.telemetry import server_errors
from parl_schemas.base import Record
from parl_schemas.codec import Reader, Unreadable, encode, read_outcome
from parl_schemas.errors import Unreachable
from parl_schemas.fleet import Loss
from parl_schemas.messages import Blob
from parl_schemas.outcomes import Outcome
from parl_schemas.records import RunRecord
from parl_schemas.settings import Settings

T = TypeVar("T")


class FleetConnection:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.crash = Crash()
        self.tasks = Tasks(self.crash)
        self.cluster = Cluster(settings)
        self.topics = self.cluster.topics
        self.outbox = Outbox(self.cluster, self.crash)
        self.catalog = CatalogTopic(self.cluster, self.outbox)
        self._uploads = Tasks(self.crash)
        self._redis_url = settings.redis

    @classmethod
    @asynccontextmanager
    async def open(cls, settings: Settings, *, service: bool) -> AsyncIterator["FleetConnection"]:
        """A service connects to Redis as it starts. A client connects at its first use."""
        fleet = cls(settings)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(fleet._close)
            await fleet.cluster.create_core_topics()
            await fleet.outbox.start()
            await fleet.catalog.catch_up()
            await fleet.catalog.record_routing()
            fleet.tasks.spawn(fleet.catalog.follow())
            if service:
                fleet._redis_url = settings.redis or DEFAULT_URL
                fleet.store.log_ends = fleet.cluster.log_ends
            yield fleet

    async def _close(self) -> None:
        await self.tasks.cancel()
        await self._uploads.cancel()
        await self.outbox.close()
        if "store" in self.__dict__:
            await self.store.close()

    @cached_property
    def store(self) -> RedisStore:
        entry = self.catalog.known.fleet
        url = self._redis_url or (entry and entry.redis)
        if not url:
            raise Unreachable(
                f"no orchestrator has run on Kafka at {self.settings.kafka}; "
                "start one with `parl serve orchestrator`"
            )
        return open_store(url, self.settings)

    @cached_property
    def blobs(self) -> Blobs:
        return Blobs(self.store, self.settings, self.catalog.known)

    def pack(self, record: Record, deliver: Callable[[bytes], None]) -> None:
        """Calls `deliver` with the record's bytes or, once a large one is stored, its `Blob`."""
        data = encode(record)
        if len(data) <= INLINE_BYTES:
            deliver(data)
            return
        stored = self.blobs.put(record, data, self._uploads)

        async def upload() -> None:
            deliver(await stored)

        self._uploads.spawn(upload())

    async def unpack(self, blob: Blob, read: Reader[T | Blob]) -> T | None:
        """The record that the blob stands for, or None if the store has lost it."""
        data = await self.blobs.get(blob)
        record = None if data is None else read(data)
        if isinstance(record, Blob):
            raise Unreadable("a blob holds another blob")
        return record

    async def load_outcome(self, data: bytes | None) -> Outcome:
        """Decodes an outcome. If it was in a blob that is lost, gives the blob's substitute."""
        found: object = read_outcome(data)
        if isinstance(found, Blob):
            found = await self.unpack(found, read_outcome) or found.instead
        if not isinstance(found, Outcome):
            raise Unreadable("the blob does not stand for an outcome")
        return found

    async def read_record(self, fetched: Fetched, read: Reader[T | Blob]) -> T | None:
        """Decodes a worker's record. Gives None after dead-lettering an unreadable record, or after
        failing the run of a record whose blob is lost."""
        try:
            record = read(fetched.value)
            if type(record) is not Blob:
                return cast(T, record)
            whole = await self.unpack(record, read)
        except Unreadable as error:
            self.outbox.dead_letter(fetched, str(error))
            return None
        if whole is None:
            self.send(self.topics.runs, record.instead)
        return whole

    def send(self, topic: str, record: Record, part: int | None = None) -> None:
        """The partition is `part` modulo the topic's count, or else the request_id's hash."""
        key = record.request_id.encode()
        self.pack(record, lambda data: self.outbox.send(topic, key, data, part))

    def append(self, record: RunRecord) -> None:
        """Sends the record to its run's log."""
        self.send(self.topics.runs, record)

    def report_loss(self, tp: TopicPartition, wanted: int, found: int, sure: bool = False) -> Loss:
        """Logs lost records, and publishes the loss for the doctor and the orchestrators. A reader
        that wanted offset 0 may only be new, so its loss is uncertain unless it is `sure`."""
        certain = sure or wanted > 0
        loss = Loss(**tp._asdict(), wanted=wanted, found=found, at=now_ms(), certain=certain)
        if certain:
            server_errors.report_kafka_loss(loss)
        self.outbox.send(self.topics.catalog, loss.name.encode(), encode(loss))
        return loss

    async def flush(self) -> None:
        """Waits until Kafka has everything that was sent before this call."""
        await self._uploads.wait()
        await self.outbox.flush()
