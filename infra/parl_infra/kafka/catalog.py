"""The catalog topic, kept in memory."""

import asyncio
import logging

from aiokafka.errors import KafkaError

from parl_infra.kafka.cluster import Cluster
from parl_infra.kafka.feed import Fetched, Place
from parl_infra.kafka.outbox import Outbox
from parl_schemas.catalog import CatalogEntry, Catalogs
from parl_schemas.codec import Unreadable, encode, read_catalog_entry
from parl_schemas.errors import Unreachable

log = logging.getLogger("parl")


class CatalogTopic:
    def __init__(self, cluster: Cluster, outbox: Outbox) -> None:
        self.known = Catalogs()
        self._cluster = cluster
        self._outbox = outbox
        self._topic = cluster.topics.catalog
        self._next = 0

    async def publish(self, entry: CatalogEntry) -> None:
        self._outbox.send(self._topic, entry.name.encode(), encode(entry))
        async with self._cluster.reaching():
            await self._outbox.flush()
        await self.catch_up()

    async def catch_up(self) -> None:
        async for batch in self._cluster.read(self._topic, 0, self._next):
            self._take(batch)

    async def need(self, version: str) -> bool:
        """Whether the version exists. Its writer may have read further than this process has."""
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
                async with self._cluster.feed([self._topic]) as feed:
                    feed.read(place := Place(self._topic, 0), self._next)
                    while True:
                        self._take((await feed.take(1))[place])
            except (KafkaError, Unreachable):
                await asyncio.sleep(0.5)

    def _take(self, batch: list[Fetched]) -> None:
        for record in batch:
            if record.offset < self._next:
                continue
            self._next = record.offset + 1
            try:
                name = (record.key or b"").decode(errors="replace")
                self.known.add(name, read_catalog_entry(record.value))
            except Unreadable as error:
                # Every process reads this topic, so none of them writes the dead letter.
                log.warning("%s@%d is unreadable: %s", self._topic, record.offset, error)
