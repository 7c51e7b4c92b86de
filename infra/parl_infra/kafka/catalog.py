"""The catalog topic, kept in memory."""

import asyncio
import logging
from collections.abc import Callable

from aiokafka.errors import KafkaError
from aiokafka.structs import TopicPartition

from parl_infra.kafka.cluster import Cluster
from parl_infra.kafka.fetcher import Fetched
from parl_infra.kafka.outbox import Outbox
from parl_infra.kafka.producer import KeyValues
from parl_schemas.catalog import CatalogRecord, Catalogs
from parl_schemas.codec import Unreadable, encode, read_catalog_record
from parl_schemas.errors import Unreachable
from parl_schemas.fleet import Routing

log = logging.getLogger("parl")


class CatalogTopic:
    def __init__(self, cluster: Cluster, outbox: Outbox) -> None:
        self.known = Catalogs()
        self._cluster = cluster
        self._outbox = outbox
        self._topic = cluster.topics.catalog
        self._next_offset = 0
        self.listeners: list[Callable[[CatalogRecord], None]] = []
        """Called with each record, after the record is added to `known`."""

    async def publish(self, *records: CatalogRecord) -> None:
        """Writes directly, not through the outbox's queue, so that errors reach the caller."""
        pairs: KeyValues = [(record.name.encode(), encode(record)) for record in records]
        async with self._cluster.fail_fast():
            await self._outbox.write(self._topic, 0, pairs)
        await self.catch_up()

    async def record_routing(self) -> None:
        """Publishes the partition count to route by, if this is the fleet's first process."""
        if self.known.routing is None:
            topics = self._cluster.topics
            counts = map(self._cluster.partitions, (topics.runs, topics.changelog, topics.outcomes))
            await self.publish(Routing(partitions=min(counts)))

    async def catch_up(self) -> None:
        async for batch in self._cluster.read(self._topic, 0, self._next_offset):
            self._apply(batch)

    async def has_version(self, version: str) -> bool:
        """Whether the catalog version exists, after catching up if it is not known yet."""
        while version not in self.known:
            try:
                await self.catch_up()
            except (KafkaError, Unreachable):
                await asyncio.sleep(0.5)
            else:
                break
        return version in self.known

    async def follow(self) -> None:
        while True:
            try:
                async with self._cluster.fetcher([self._topic]) as fetcher:
                    fetcher.read(tp := TopicPartition(self._topic, 0), self._next_offset)
                    fetcher.on_loss = self._start_over
                    while True:
                        self._apply((await fetcher.take(1))[tp])
            except (KafkaError, Unreachable):
                await asyncio.sleep(0.5)

    def _start_over(self, tp: TopicPartition, wanted: int, found: int) -> None:
        self._next_offset = 0

    def _apply(self, batch: list[Fetched]) -> None:
        for record in batch:
            if record.offset < self._next_offset:
                continue
            self._next_offset = record.offset + 1
            try:
                name = (record.key or b"").decode(errors="replace")
                self.known.add(name, decoded := read_catalog_record(record.value))
                if isinstance(decoded, Routing):
                    self._cluster.route_by(decoded.partitions)
                for listener in self.listeners:
                    listener(decoded)
            except Unreadable as error:
                # No dead letter: every process reads this topic, and each would write one.
                log.warning("%s@%d is unreadable: %s", self._topic, record.offset, error)
