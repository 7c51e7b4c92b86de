"""Indexing in one process.

Runs are indexed as they end. The run log is polled too, for runs that were missed because
their process died or could not reach the embedder, or the index is new.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import islice

from parl_infra.similar.index import Index
from parl_infra.similar.on_sqlite import SqliteVectorSets
from parl_infra.similar.snapshots import Snapshot, snapshot_of
from parl_infra.sqlite.run_log import RunLog
from parl_infra.tasks import Crash, Tasks, now_ms, wait_for_event
from parl_orchestrator.indexing.live import BATCH, LINGER_S, LiveIndexer, LiveRuns, retry_forever
from parl_schemas.base import run_key
from parl_schemas.outcomes import Outcome
from parl_schemas.settings import Settings
from parl_schemas.threads import FORGOTTEN_REVISION

_MAX_QUEUED = 10_000
_LATE_MS = 60_000  # An outcome may be committed this long after a later one, by another process.
_GRACE_MS = 3000


class Indexer:
    def __init__(
        self, settings: Settings, index: Index, run_log: RunLog, live_runs: LiveRuns
    ) -> None:
        assert isinstance(index.vector_sets, SqliteVectorSets)
        self._settings = settings
        self._index = index
        self._vector_sets = index.vector_sets
        self.forget = index.vector_sets.forget
        self._run_log = run_log
        index.find_forgotten = self._find_forgotten
        self._live = LiveIndexer(settings, index, live_runs)
        self._queue: deque[Snapshot] = deque()
        self._queued = asyncio.Event()
        self._flush_requested = asyncio.Event()
        self._emptied = asyncio.Event()
        self._caught_up = asyncio.Event()
        self._emptied.set()

    @asynccontextmanager
    async def running(self, crash: Crash) -> AsyncIterator[None]:
        tasks = Tasks(crash)
        for loop in (self._live.run(), self._add_ended(), self._keep_catching_up()):
            tasks.spawn(loop)
        try:
            yield
            await self._wait(self._emptied)  # A script ends as soon as its run has.
        finally:
            await tasks.cancel()

    def ended(self, outcome: Outcome) -> None:
        """Takes the snapshot at once, since the user's code may change the outcome."""
        if len(self._queue) < _MAX_QUEUED:
            self._queue.append(snapshot_of(outcome))
            self._emptied.clear()
            self._queued.set()

    async def search(self, tenant: str, text: str, limit: int) -> list[str]:
        """Waits briefly for the index to catch up, so as to find a run that has only just ended."""
        await asyncio.gather(self._wait(self._emptied), self._wait(self._caught_up))
        return await self._index.search(tenant, text, limit)

    async def _wait(self, event: asyncio.Event) -> None:
        self._flush_requested.set()
        await wait_for_event(event, min(self._settings.drain_timeout_ms, _GRACE_MS) / 1000)

    async def _add_ended(self) -> None:
        queue = self._queue
        while True:
            await self._queued.wait()
            await wait_for_event(self._flush_requested, LINGER_S)
            while queue:
                await retry_forever(self._add_batch)
            self._queued.clear()
            self._flush_requested.clear()
            self._emptied.set()

    async def _add_batch(self) -> None:
        batch = list(islice(self._queue, BATCH))
        await self._index.add(batch)
        for _ in batch:
            self._queue.popleft()
        await asyncio.sleep(0)

    async def _find_forgotten(self, runs: list[tuple[str, str]]) -> list[Outcome]:
        revisions = await self._run_log.revisions([run_key(*run) for run in runs])
        keys = [key for key, (_, revision) in revisions.items() if revision >= FORGOTTEN_REVISION]
        return [bare for key in keys if (bare := await self._run_log.outcome(key))]

    async def _keep_catching_up(self) -> None:
        while True:
            await retry_forever(self._catch_up)
            self._caught_up.set()
            await asyncio.sleep(self._settings.index_interval_ms / 1000)

    async def _catch_up(self) -> None:
        index, vector_sets, began = self._index, self._vector_sets, now_ms()
        after = (await vector_sets.progress(index.space) - _LATE_MS, "")
        while ended := await self._run_log.ended(after, began, BATCH):
            runs = [key.split("/", 1) for _, key in ended]
            ranks = await vector_sets.ranks([(index.set_name(tenant), id) for tenant, id in runs])
            missed = [key for (at, key), rank in zip(ended, ranks, strict=True) if rank < at]
            found = await asyncio.gather(*(self._run_log.find(key, adopt=False) for key in missed))
            outcomes = [run.outcome for run in found if run and run.outcome]
            await index.add([snapshot_of(one) for one in outcomes if not one.forgotten])
            after = ended[-1]
            await vector_sets.progress(index.space, after[0])
        await vector_sets.progress(index.space, began)
