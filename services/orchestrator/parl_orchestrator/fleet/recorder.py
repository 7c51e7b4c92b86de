"""Keeps the store's views current: outcomes and turns from their topics, and live runs."""

import asyncio
from collections.abc import Callable
from functools import partial

from aiokafka.structs import TopicPartition

from parl_infra.fleet import FleetConnection
from parl_infra.fleet_threads import CURSOR, FleetThreads
from parl_infra.kafka.cluster import retry_forever
from parl_infra.kafka.fetcher import Fetched
from parl_infra.redis.views import View, Views
from parl_infra.tasks import Batcher
from parl_infra.topic_copy import TopicCopy
from parl_schemas.codec import Unreadable, read_thread_turn
from parl_schemas.outcomes import Outcome
from parl_schemas.summaries import Summary

_MAX_EXPECTED = 10_000


class Recorder(TopicCopy):
    batch_size, max_wait_ms = 500, 200

    def __init__(
        self, fleet: FleetConnection, partitions: list[int], live: Callable[[bool], list[Summary]]
    ):
        """`live` gives the summaries of live runs: those that changed, or with True all of them."""
        super().__init__(fleet, fleet.topics.outcomes, partitions, "parl:recorded")
        self._live = live
        self._views = Views(fleet.store, fleet.settings.retention_ms)
        self._expected: dict[bytes | None, View] = {}
        self._look_ups = Batcher(self._look_up_all)

    async def run(self) -> None:
        try:
            await retry_forever(self.follow)
        finally:
            await self._look_ups.cancel()

    def expect(self, data: bytes, outcome: Outcome) -> None:
        """Caches the view of an outcome on its way to the topic, to save decoding it again."""
        if len(self._expected) < _MAX_EXPECTED:
            self._expected[data] = View.of_outcome(outcome, data)

    async def look_up(self, tenant: str, request_id: str, partition: int) -> bytes | None:
        """A run's stored outcome. Waits for any rebuild of Redis, so None means there is none."""
        while True:
            min_cursor = self._min_cursors.get(partition)
            outcome, cursor = await self._look_ups((tenant, request_id, partition))
            is_rebuilt = min_cursor is not None and cursor and int(cursor) >= min_cursor
            if outcome is not None or is_rebuilt:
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

    async def before_batch(self, is_rewinding: bool) -> None:
        store = self._fleet.store
        if is_rewinding or not store.is_cluster:  # A Cluster's generation shows its losses.
            await store.check_generation()

    async def write(self, records: list[Fetched], has_rewound: bool) -> None:
        views = [View.of_summary(summary) for summary in self._live(has_rewound)]
        for record in records:
            if view := self._expected.pop(record.value, None) or await self._read(record):
                views.append(view)
        if views:
            await self._fleet.store.retry_forever(partial(self._views.write, views), "write")

    def on_loss(self, tp: TopicPartition, wanted: int, found: int) -> None:
        self._fleet.report_loss(tp, wanted, found)
        super().on_loss(tp, wanted, found)

    async def _read(self, fetched: Fetched) -> View | None:
        try:
            outcome = await self._fleet.load_outcome(fetched.value)
        except Unreadable as error:
            self._fleet.outbox.dead_letter(fetched, str(error))
            return None
        return View.of_outcome(outcome, fetched.value or b"")


class TurnRecorder(TopicCopy):
    batch_size, max_wait_ms, linger_s = 500, 1000, 0.0  # A turn waits for its place to be copied.

    def __init__(self, fleet: FleetConnection, partitions: list[int]) -> None:
        self._threads = FleetThreads(fleet)
        used = [number for number in partitions if number < self._threads.partitions]
        super().__init__(fleet, fleet.topics.threads, used, CURSOR)

    async def run(self) -> None:
        if self._partitions:
            await retry_forever(self.follow)

    async def write(self, records: list[Fetched], has_rewound: bool) -> None:
        turns = []
        for fetched in records:
            try:
                turns.append((fetched.offset, read_thread_turn(fetched.value)))
            except Unreadable as error:
                self._fleet.outbox.dead_letter(fetched, str(error))
        if turns:
            await self._fleet.store.retry_forever(partial(self._threads.copy, turns), "write")
