"""Copies partitions of a topic into Redis, and keeps how far it has read beside the copy.

So when Redis is emptied, or comes back from an older file, the same loop rebuilds exactly what is
missing. In a Cluster, where a node can be emptied alone, each cursor's name ends with the store's
generation, so that all is rebuilt. Before a rebuild, the records that erase others are copied
first, so that nothing that was forgotten comes back even for a moment.
"""

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress
from itertools import chain

from aiokafka.structs import TopicPartition

from parl_infra.fleet import FleetConnection
from parl_infra.kafka.fetcher import Fetched, Fetcher
from parl_infra.tasks import now_ms
from parl_schemas.limits import FOREVER_MS

_MAY_ERASE = b'"forgotten":true'


class TopicCopy(ABC):
    batch: int  # Keeps the event loop's pauses short during a rebuild.
    idle_ms: int  # How soon an idle fleet notices that the store has lost entries.
    gather_s = 0.1

    def __init__(
        self, fleet: FleetConnection, topic: str, partitions: list[int], cursor: str
    ) -> None:
        self.copied_at = 0  # When the store last held every record of these partitions.
        self._fleet = fleet
        self._topic = topic
        self._partitions = partitions
        self._cursor_name = cursor
        self._cursors: dict[int, int] = {}
        self._generation = ""
        self._floors: dict[int, int] = {}  # The copy is known to need every record below these.

    @abstractmethod
    async def write(self, records: list[Fetched], has_rewound: bool) -> None:
        """Called with no records too, at least every `idle_ms`."""

    async def erase(self, records: list[Fetched]) -> None:
        """Takes the records that may erase others. They come again, in their order."""
        await self.write(records, False)

    async def before_batch(self, is_rewinding: bool) -> None:  # noqa: B027
        pass

    def on_loss(self, place: TopicPartition, wanted: int, found: int) -> None:
        if found < wanted:
            self._floors[place.partition] = found

    async def follow(self) -> None:
        """Until Kafka fails. It can then be called again."""
        async with self._fleet.cluster.fetcher([self._topic]) as fetcher:
            fetcher.on_loss = self.on_loss
            await self._follow(fetcher)

    async def _follow(self, fetcher: Fetcher) -> None:
        places = {p: TopicPartition(self._topic, p) for p in self._partitions}
        to_rewind = list(places)
        while True:
            if (generation := await self._fleet.store.store_generation()) != self._generation:
                self._generation, to_rewind = generation, list(places)
            await self.before_batch(bool(to_rewind))
            if to_rewind:
                await self._rewind(to_rewind)
            for p in to_rewind:
                fetcher.read(places[p], self._cursors[p])
            began, records = now_ms(), []
            with suppress(TimeoutError):
                async with asyncio.timeout(self.idle_ms / 1000):
                    records = list(chain(*(await fetcher.take(self.batch)).values()))
            reached = {p: fetcher.position(place) for p, place in places.items()}
            await self.write(records, bool(to_rewind))
            to_rewind = await self._advance_cursors(reached)
            if not to_rewind and all(
                reached[p] >= fetcher.ends.get(place, self._floors[p])
                for p, place in places.items()
            ):
                self.copied_at = began
            if 0 < len(records) < self.batch:
                await asyncio.sleep(self.gather_s)

    async def _rewind(self, partitions: list[int]) -> None:
        fleet = self._fleet

        async def rewind(p: int) -> None:
            found = await fleet.store.swap(self._cursor_key(p), None, b"0", FOREVER_MS)
            start = self._cursors[p] = int(found.value or 0)
            if start < ends[p]:
                async for batch in fleet.cluster.read(self._topic, p, start, ends[p]):
                    if erasing := [one for one in batch if _MAY_ERASE in (one.value or b"")]:
                        await self.erase(erasing)

        ends = await fleet.cluster.end_offsets(self._topic, partitions)
        self._floors |= ends
        try:
            async with asyncio.TaskGroup() as group:
                for p in partitions:
                    group.create_task(rewind(p))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _advance_cursors(self, offsets: dict[int, int]) -> list[int]:
        """Gives the partitions whose cursor in the store is not where this loop left it."""
        store = self._fleet.store
        new = {self._cursor_key(p): b"%d" % offset for p, offset in offsets.items()}
        # With nothing to move, a look is cheaper.
        held = await asyncio.gather(*map(store.get, new)) if offsets == self._cursors else []
        if held != list(new.values()):
            swaps = (
                store.swap(key, b"%d" % self._cursors[p], new[key], FOREVER_MS)
                for p, key in zip(offsets, new, strict=True)
            )
            held = [swapped.value for swapped in await asyncio.gather(*swaps)]
        to_rewind = []
        for (p, offset), value in zip(offsets.items(), held, strict=True):
            if value == b"%d" % offset:
                self._cursors[p], self._floors[p] = offset, max(self._floors[p], offset)
            else:
                to_rewind.append(p)
        return to_rewind

    def _cursor_key(self, partition: int) -> str:
        return f"{self._cursor_name}:{partition}{self._generation}"
