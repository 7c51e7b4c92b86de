"""Indexing on Kafka, of the partitions that an orchestrator owns.

How far it has read the outcomes is kept in Redis, for each embedder. So after Redis is lost, or
the embedder is changed, the same loop makes the index again.
"""

import asyncio
from contextlib import suppress
from functools import partial

from aiokafka import TopicPartition

from parl_infra.fleet import FleetConnection
from parl_infra.kafka.fetcher import Fetched
from parl_infra.similar.index import Index
from parl_infra.similar.snapshots import Snapshot, snapshot_of
from parl_infra.tasks import first_of
from parl_orchestrator.indexing.live import BATCH, GATHER_S, LiveIndexer, Views, retry_forever
from parl_schemas.codec import Unreadable, read_outcome
from parl_schemas.messages import Blob
from parl_schemas.outcomes import Outcome

_IDLE_MS = 500  # Also how soon an emptied store is noticed.
_FOREVER_MS = 1 << 45


async def serve(fleet: FleetConnection, index: Index, partitions: list[int], views: Views) -> None:
    live = LiveIndexer(fleet.settings, index, views)
    await first_of(live.run(), retry_forever(partial(_follow, fleet, index, live, partitions)))


async def _follow(
    fleet: FleetConnection, index: Index, live: LiveIndexer, partitions: list[int]
) -> None:
    topic, cursors = fleet.topics.outcomes, dict.fromkeys(partitions, b"")

    async def advance(partition: int, generation: str) -> None:
        """Move the store's cursor up or, if it is not where it was left, go to where it is."""
        key = f"parl:indexed:{index.space}:{partition}{generation}"
        place = TopicPartition(topic, partition)
        old, new = cursors[partition], b"%d" % await reader.position(place)
        if not old or (await fleet.store.swap(key, old, new, _FOREVER_MS)).value != new:
            new = (await fleet.store.swap(key, None, b"0", _FOREVER_MS)).value or b"0"
            reader.seek(place, int(new))
            live.forget()
        cursors[partition] = new

    async with fleet.cluster.reader(topic, partitions) as reader:
        while True:
            generation = await fleet.store.store_generation()
            await asyncio.gather(*(advance(partition, generation) for partition in partitions))
            fetched = await reader.getmany(timeout_ms=_IDLE_MS, max_records=BATCH)
            records = [record for batch in fetched.values() for record in batch]
            snapshots = [found for record in records if (found := await _snapshot(fleet, record))]
            await retry_forever(partial(index.add, snapshots))
            if 0 < len(records) < BATCH:
                await asyncio.sleep(GATHER_S)


async def _snapshot(fleet: FleetConnection, fetched: Fetched) -> Snapshot | None:
    with suppress(Unreadable):  # The recorder makes it a dead letter.
        outcome = read_outcome(fetched.value)
        if not isinstance(outcome, Blob):
            return snapshot_of(outcome)
        if whole := await fleet.unpack(outcome, read_outcome):
            return snapshot_of(whole)
        if isinstance(outcome.instead, Outcome):  # It does not say whether the run had secrets.
            return snapshot_of(outcome.instead.model_copy(update={"sensitive": True}))
    return None
