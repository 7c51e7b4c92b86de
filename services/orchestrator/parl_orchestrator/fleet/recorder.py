"""Keeps the store's views current: outcomes from their topic, and summaries of live runs.

How far it has read each partition is kept in Redis, beside what it wrote. So when Redis is
emptied, or comes back from an older file, the same loop rebuilds exactly what is missing. In a
Cluster, where a node can be emptied alone, each cursor's name ends with the store's generation, so
that all is rebuilt.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import chain

from aiokafka.errors import KafkaError
from aiokafka.structs import TopicPartition

from parl_infra.fleet import FleetConnection
from parl_infra.kafka.fetcher import Fetched, Fetcher
from parl_infra.redis.views import View, Views
from parl_infra.tasks import Batcher, now_ms
from parl_schemas.codec import Unreadable, read_outcome
from parl_schemas.errors import Unreachable
from parl_schemas.limits import FOREVER_MS
from parl_schemas.messages import Blob
from parl_schemas.outcomes import Outcome, Summary, summarize

log = logging.getLogger("parl")

_GATHER_S = 0.1
_IDLE_MS = 200  # Also how soon an idle fleet notices that the store has lost entries.
_BATCH = 500  # Keeps the event loop's pauses short during a rebuild.
_MAX_EXPECTED = 10_000


class Recorder:
    def __init__(
        self, fleet: FleetConnection, partitions: list[int], live: Callable[[bool], list[Summary]]
    ):
        """`live` gives the summaries of live runs: those that changed, or with True all of them."""
        self.recorded_at = 0  # When the store last held every outcome of these partitions.
        self._fleet = fleet
        self._partitions = partitions
        self._live = live
        self._views = Views(fleet.store, fleet.settings.retention_ms)
        self._cursors: dict[int, int] = {}
        self._generation = ""
        # Below these offsets no mark covers a run, so a look-up needs the store to be past them.
        self._floors: dict[int, int] = {}
        self._expected: dict[bytes | None, Summary] = {}
        self._look_ups = Batcher(self._look_up_all)

    async def run(self) -> None:
        fleet = self._fleet
        try:
            while True:
                try:
                    async with fleet.cluster.fetcher([fleet.topics.outcomes]) as fetcher:
                        await self._record(fetcher)
                except (KafkaError, Unreachable) as error:
                    log.warning("can't read outcomes, and will try again: %r", error)
                    await asyncio.sleep(0.5)
        finally:
            await self._look_ups.cancel()

    def expect(self, data: bytes, outcome: Outcome) -> None:
        """This outcome is on its way to the topic. Knowing it saves reading it back."""
        if len(self._expected) < _MAX_EXPECTED:
            self._expected[data] = summarize(outcome)

    async def look_up(self, tenant: str, request_id: str, partition: int) -> bytes | None:
        """The outcome of a run that has no mark. It waits out a rebuild, so None is the truth."""
        while True:
            floor = self._floors.get(partition)
            outcome, cursor = await self._look_ups((tenant, request_id, partition))
            if outcome is not None or (floor is not None and cursor and int(cursor) >= floor):
                return outcome
            await asyncio.sleep(0.02)

    async def _look_up_all(
        self, asked: list[tuple[str, str, int]]
    ) -> list[tuple[bytes | None, bytes | None]]:
        store, generation = self._fleet.store, self._generation
        runs, keys = [(t, id) for t, id, _ in asked], list(map(self._cursor_key, self._partitions))
        found = await store.retry_forever(partial(self._views.outcomes, runs, keys))
        cursors = dict(zip(self._partitions, found[len(runs) :], strict=True))
        if await store.store_generation() != generation:
            cursors = {}
        return [(outcome, cursors.get(ask[2])) for ask, outcome in zip(asked, found, strict=False)]

    async def _record(self, fetcher: Fetcher) -> None:
        fleet, topic = self._fleet, self._fleet.topics.outcomes
        places = {p: TopicPartition(topic, p) for p in self._partitions}
        self._floors = await fleet.cluster.end_offsets(topic, self._partitions)
        to_rewind, fetcher.on_loss = list(places), self._lost
        while True:
            if (generation := await fleet.store.store_generation()) != self._generation:
                self._generation, to_rewind = generation, list(places)
            if to_rewind or not fleet.store.is_cluster:  # A Cluster's generation shows its losses.
                await fleet.store.check_generation()
            for p in to_rewind:
                found = await fleet.store.swap(self._cursor_key(p), None, b"0", FOREVER_MS)
                self._cursors[p] = int(found.value or 0)
                fetcher.read(places[p], self._cursors[p])
            began, records = now_ms(), []
            with suppress(TimeoutError):
                async with asyncio.timeout(_IDLE_MS / 1000):
                    records = list(chain(*(await fetcher.take(_BATCH)).values()))
            reached = {p: fetcher.position(place) for p, place in places.items()}
            views = [View(summary, None) for summary in self._live(bool(to_rewind))]
            views += [view for record in records if (view := await self._view(record))]
            if views:
                await fleet.store.retry_forever(partial(self._views.write, views), "write")
            to_rewind = await self._advance_cursors(reached)
            if not to_rewind and all(
                reached[p] >= fetcher.ends.get(place, self._floors[p])
                for p, place in places.items()
            ):
                self.recorded_at = began
            if 0 < len(records) < _BATCH:
                await asyncio.sleep(_GATHER_S)

    def _lost(self, place: TopicPartition, wanted: int, found: int) -> None:
        self._fleet.report_loss(place, wanted, found, wanted > 0)
        if found < wanted:
            self._floors[place.partition] = found

    async def _advance_cursors(self, offsets: dict[int, int]) -> list[int]:
        """Gives the partitions whose cursor in the store is not where this recorder left it."""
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

    async def _view(self, fetched: Fetched) -> View | None:
        if (summary := self._expected.pop(fetched.value, None)) is not None:
            return View(summary, fetched.value)
        try:
            outcome: object = read_outcome(fetched.value)
            if isinstance(outcome, Blob):
                outcome = await self._fleet.unpack(outcome, read_outcome) or outcome.instead
            if not isinstance(outcome, Outcome):
                raise Unreadable("the blob does not stand for an outcome")
        except Unreadable as error:
            self._fleet.outbox.dead_letter(fetched, str(error))
            return None
        return View(summarize(outcome), fetched.value)

    def _cursor_key(self, partition: int) -> str:
        return f"parl:recorded:{partition}{self._generation}"
