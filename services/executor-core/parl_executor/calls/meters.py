"""Counts each tool's attempts, and publishes the figures to the store while calls are active."""

import asyncio
from collections import deque
from collections.abc import Mapping
from functools import lru_cache

from parl_executor.limits.breaker import Breakers
from parl_infra.ports import Store
from parl_infra.tasks import Crash, Tasks, now_ms
from parl_infra.telemetry.metrics import Durations
from parl_infra.telemetry.stats import SLICE_MS, WINDOW_MS, Reading, Reporter, Slice
from parl_schemas.records import Failure, Result

_FIRST_AFTER_S, _EVERY_S = 0.2, 1
_LAST_WAIT_S = 1


class Meter:
    """One tool's counters. `waiting` counts the accepted calls that are not `running`."""

    def __init__(self, breakers: Breakers) -> None:
        self.waiting = self.running = 0
        self.calls = self.errors = self.timeouts = self.retries = self.turned_away = 0
        self.durations = Durations()
        self._breakers = breakers
        self._slice = Slice(0)
        self._slices: deque[Slice] = deque(maxlen=WINDOW_MS // SLICE_MS + 1)

    def record(self, result: Result) -> None:
        part, ended_at = self._slice, result.ended_at or now_ms()
        if ended_at >= part.until:
            part = self._slice = Slice((ended_at // SLICE_MS + 1) * SLICE_MS)
            self._slices.append(part)
        part.calls += 1
        self.calls += 1
        if result.failure is not None:
            part.errors += 1
            self.errors += 1
            self.timeouts += result.failure is Failure.TIMEOUT
        if result.attempt > 1:
            self.retries += 1
        if result.started_at is not None:
            ms = ended_at - result.started_at if ended_at > result.started_at else 0
            self.durations.add(ms)
            ms = _rounded(ms)
            part.took[ms] = part.took.get(ms, 0) + 1

    def read(self, now: int) -> Reading:
        slices = [part for part in self._slices if part.until > now - WINDOW_MS]
        # `waiting` can be negative: a coalesced request runs on after its calls are withdrawn.
        return Reading(slices, max(self.waiting, 0), self.running, self._breakers.is_open)


@lru_cache(4096)
def _rounded(ms: int) -> int:
    """Rounds up by under 5%, so that a report stays small however many calls it covers. The result
    never passes a round number, which an alert may have as its threshold."""
    decade: int = 10 ** (len(str(ms)) - 1)
    step = max(decade // (20 if ms < 2 * decade else 10 if ms < 5 * decade else 4), 1)
    return -(-ms // step) * step


class StatsPublisher:
    """Publishes each second while there are calls. An idle executor has no task for it."""

    def __init__(self, meters: Mapping[str, Meter], store: Store, app: str, crash: Crash) -> None:
        self.has_new_calls = False  # Since the last report.
        self._meters = meters
        self._store = store
        self._reporter = Reporter(store, app)
        self._tasks = Tasks(crash)
        self._active = False
        self._closed = False

    def on_call(self) -> None:
        self.has_new_calls = True
        if not self._active and not self._closed:
            self._active = True
            self._tasks.spawn(self._publish_while_active())

    async def _publish_while_active(self) -> None:
        await asyncio.sleep(_FIRST_AFTER_S)
        while self.has_new_calls:
            self.has_new_calls = any(m.waiting or m.running for m in self._meters.values())
            await self._reporter.write(self._readings())
            await asyncio.sleep(_EVERY_S)
        self._active = False

    def _readings(self) -> dict[str, Reading]:
        now, idle = now_ms(), Reading([])
        return {name: r for name, meter in self._meters.items() if (r := meter.read(now)) != idle}

    async def close(self) -> None:
        """The last report keeps the counts for their minute, but shows no queue or open breaker."""
        self._closed = True
        await self._tasks.cancel()
        readings = self._readings()
        if self._store.down or not (self._active or any(r.breaker_open for r in readings.values())):
            return
        self._tasks.spawn(self._reporter.write({n: Reading(r.slices) for n, r in readings.items()}))
        await self._tasks.wait(_LAST_WAIT_S)
        await self._tasks.cancel()
