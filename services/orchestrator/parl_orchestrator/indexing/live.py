"""Indexes the runs that have not ended, and removes those that have expired."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from parl_infra.similar.index import Index
from parl_infra.similar.snapshots import Snapshot, snapshot_of
from parl_infra.tasks import now_ms
from parl_schemas.base import run_key
from parl_schemas.outcomes import Outcome
from parl_schemas.settings import Settings

log = logging.getLogger("parl")

T = TypeVar("T")

BATCH = 32  # Keeps the event loop's pauses short.
LINGER_S = 0.1
_LONGEST_PAUSE_S = 30

LiveRuns = Callable[[int], AsyncIterator[Outcome]]
"""Leaves out the runs that have been dormant since before the given time."""


async def retry_forever(work: Callable[[], Awaitable[T]]) -> T:
    """Retries after any error, since a fault in the index must not stop the runs."""
    pause = LINGER_S
    while True:
        try:
            return await work()
        except Exception as error:
            if pause == LINGER_S:
                log.warning("can't index runs, and will try again: %r", error)
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE_S)


async def _next_batch(runs: AsyncIterator[Outcome]) -> list[Snapshot]:
    batch: list[Snapshot] = []
    while len(batch) < BATCH and (view := await anext(runs, None)) is not None:
        batch.append(snapshot_of(view))
    return batch


class LiveIndexer:
    def __init__(self, settings: Settings, index: Index, live_runs: LiveRuns) -> None:
        self._settings = settings
        self._index = index
        self._live_runs = live_runs
        # Each run's last snapshot, as its hash and time, so an unchanged run is not embedded again.
        self._indexed: dict[str, tuple[int, int]] = {}
        # When the last pass began, and the last that took in every dormant run.
        self._passed_at = self._renewed_at = 0

    def reset(self) -> None:
        """Has every live run indexed again, after the index has lost entries."""
        self._indexed.clear()
        self._renewed_at = 0

    async def run(self) -> None:
        while True:
            await retry_forever(self._index.vector_sets.sweep)
            await asyncio.sleep(self._settings.index_interval_ms / 1000)
            await retry_forever(self._add_changed)

    async def _add_changed(self) -> None:
        began = now_ms()
        if began - self._renewed_at > self._settings.retention_ms / 2:
            self._passed_at, self._renewed_at = 0, began
        indexed, gone = self._indexed, set(self._indexed)
        runs = self._live_runs(self._passed_at)
        while snapshots := await _next_batch(runs):
            now, changed = now_ms(), {}
            for snapshot in snapshots:
                key = run_key(snapshot.tenant, snapshot.request_id)
                gone.discard(key)
                known, at = indexed.get(key, (None, 0))
                if known != hash(snapshot) or now - at > self._settings.retention_ms / 2:
                    changed[key] = snapshot
            await self._index.add(list(changed.values()))
            indexed |= {key: (hash(snapshot), now) for key, snapshot in changed.items()}
            await asyncio.sleep(0)
        for key in gone:
            indexed.pop(key, None)
        self._passed_at = began
