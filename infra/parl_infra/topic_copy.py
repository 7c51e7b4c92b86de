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

MAY_ERASE = b'"forgotten":true'


class TopicCopy(ABC):
    batch_size: int  # Keeps the event loop's pauses short during a rebuild.
    max_wait_ms: int  # How soon an idle fleet notices that the store has lost entries.
    linger_s = 0.1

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
        self._min_cursors: dict[int, int] = {}  # The copy is incomplete below these offsets.

    @abstractmethod
    async def write(self, records: list[Fetched], has_rewound: bool) -> None:
        """Copies the records. Called even with none, at least every `max_wait_ms`."""

    async def erase(self, records: list[Fetched]) -> None:
        """Applies the records that may erase others. `write` gets them again later, in order."""
        await self.write(records, False)

    async def before_batch(self, is_rewinding: bool) -> None:  # noqa: B027
        pass

    def on_loss(self, tp: TopicPartition, wanted: int, found: int) -> None:
        if found < wanted:
            self._min_cursors[tp.partition] = found

    async def follow(self) -> None:
        """Copies until Kafka fails, after which it can be called again."""
        async with self._fleet.cluster.fetcher([self._topic]) as fetcher:
            fetcher.on_loss = self.on_loss
            await self._follow(fetcher)

    async def _follow(self, fetcher: Fetcher) -> None:
        tps = {p: TopicPartition(self._topic, p) for p in self._partitions}
        to_rewind = list(tps)
        while True:
            if (generation := await self._fleet.store.store_generation()) != self._generation:
                self._generation, to_rewind = generation, list(tps)
            await self.before_batch(bool(to_rewind))
            if to_rewind:
                await self._rewind(to_rewind)
            for p in to_rewind:
                fetcher.read(tps[p], self._cursors[p])
            began, records = now_ms(), []
            with suppress(TimeoutError):
                async with asyncio.timeout(self.max_wait_ms / 1000):
                    records = list(chain(*(await fetcher.take(self.batch_size)).values()))
            reached = {p: fetcher.position(tp) for p, tp in tps.items()}
            await self.write(records, bool(to_rewind))
            to_rewind = await self._advance_cursors(reached)
            if not to_rewind and all(
                reached[p] >= fetcher.ends.get(tp, self._min_cursors[p]) for p, tp in tps.items()
            ):
                self.copied_at = began
            if 0 < len(records) < self.batch_size:
                await asyncio.sleep(self.linger_s)

    async def _rewind(self, partitions: list[int]) -> None:
        fleet = self._fleet

        async def rewind(p: int) -> None:
            found = await fleet.store.swap(self._cursor_key(p), None, b"0", FOREVER_MS)
            start = self._cursors[p] = int(found.value or 0)
            if start < ends[p]:
                async for batch in fleet.cluster.read(self._topic, p, start, ends[p]):
                    if erasing := [one for one in batch if MAY_ERASE in (one.value or b"")]:
                        await self.erase(erasing)

        ends = await fleet.cluster.end_offsets(self._topic, partitions)
        self._min_cursors |= ends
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
        # If no cursor has to move, a read is cheaper than a swap.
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
                self._cursors[p], self._min_cursors[p] = offset, max(self._min_cursors[p], offset)
            else:
                to_rewind.append(p)
        return to_rewind

    def _cursor_key(self, partition: int) -> str:
        return f"{self._cursor_name}:{partition}{self._generation}"
