"""Indexing on Kafka, of the partitions that an orchestrator owns.

Each embedder has its own cursors. So after Redis is lost, or the embedder is changed, the same loop
makes the index again.
"""

from contextlib import suppress
from functools import partial

from parl_infra.fleet import FleetConnection
from parl_infra.kafka.fetcher import Fetched
from parl_infra.similar.index import Index
from parl_infra.similar.snapshots import snapshot_of
from parl_infra.tasks import first_of
from parl_infra.topic_copy import TopicCopy
from parl_orchestrator.indexing.live import BATCH, LiveIndexer, LiveRuns, retry_forever
from parl_schemas.codec import Unreadable, read_outcome
from parl_schemas.messages import Blob
from parl_schemas.outcomes import Outcome


async def serve(
    fleet: FleetConnection, index: Index, partitions: list[int], live_runs: LiveRuns
) -> None:
    live = LiveIndexer(fleet.settings, index, live_runs)
    await first_of(live.run(), retry_forever(_EndedRuns(fleet, index, partitions, live).follow))


class _EndedRuns(TopicCopy):
    batch_size, max_wait_ms = BATCH, 500

    def __init__(
        self, fleet: FleetConnection, index: Index, partitions: list[int], live: LiveIndexer
    ) -> None:
        super().__init__(fleet, fleet.topics.outcomes, partitions, f"parl:indexed:{index.space}")
        self._index = index
        self._live = live
        self._forgotten: set[tuple[str, int]] = set()  # Runs that a later record erases.

    async def erase(self, records: list[Fetched]) -> None:
        self._forgotten |= {(o.key, o.created_at) for o in await self._read(records) if o.forgotten}

    async def write(self, records: list[Fetched], has_rewound: bool) -> None:
        if has_rewound:
            self._live.reset()
        outcomes = await self._read(records)
        bare = [outcome for outcome in outcomes if outcome.forgotten]
        self._forgotten |= (gone := {(outcome.key, outcome.created_at) for outcome in bare})
        kept = [snapshot_of(o) for o in outcomes if (o.key, o.created_at) not in self._forgotten]
        if kept:
            await retry_forever(partial(self._index.add, kept))
        for outcome in bare:
            await retry_forever(partial(self._index.vector_sets.forget, [outcome]))
        self._forgotten -= gone

    async def _read(self, records: list[Fetched]) -> list[Outcome]:
        outcomes = []
        for fetched in records:
            with suppress(Unreadable):  # The recorder makes it a dead letter.
                outcome = read_outcome(fetched.value)
                if not isinstance(outcome, Blob):
                    outcomes.append(outcome)
                elif whole := await self._fleet.unpack(outcome, read_outcome):
                    outcomes.append(whole)
                elif isinstance(outcome.instead, Outcome):  # It does not say if it had secrets.
                    outcomes.append(outcome.instead.model_copy(update={"sensitive": True}))
        return outcomes
