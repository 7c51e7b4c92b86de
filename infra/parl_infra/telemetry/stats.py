"""Each tool's calls, errors and latency in the last minute, over all of its executors.

A busy executor keeps a report in the store, and lists the report in its app's roster. A report's
counts have timestamps, so an idle or dead executor's counts age out by themselves.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from secrets import token_hex

from parl_infra.latency import percentile
from parl_infra.ports import Store
from parl_infra.tasks import now_ms
from parl_schemas.base import Versioned
from parl_schemas.codec import encode
from parl_schemas.stats import ToolStats

WINDOW_MS = 60_000
SLICE_MS = 5_000
_KEPT_MS = WINDOW_MS + SLICE_MS
_SILENT_MS = 10_000  # A busy executor reports each second, so one this silent is dead.


@dataclass(slots=True)
class Slice:
    """The attempts that ended in the `SLICE_MS` before `until`."""

    until: int
    calls: int = 0
    errors: int = 0
    took: dict[int, int] = field(default_factory=dict)  # The number of attempts, by ms taken.


@dataclass(slots=True)
class Reading:
    """One tool's figures in one executor."""

    slices: list[Slice]
    queued: int = 0
    running: int = 0
    breaker_open: bool = False


class Report(Versioned):
    at: int
    tools: dict[str, Reading]


class Roster(Versioned):
    until: dict[str, int]
    """For each executor, a time by which its report will have lapsed."""


def merge(readings: list[Reading], now: int) -> ToolStats:
    slices = [s for reading in readings for s in reading.slices if s.until > now - WINDOW_MS]
    took: Counter[int] = Counter()
    for part in slices:
        took.update(part.took)
    return ToolStats(
        calls=sum(part.calls for part in slices),
        errors=sum(part.errors for part in slices),
        p50_ms=percentile(took, 50),
        p95_ms=percentile(took, 95),
        queued=sum(reading.queued for reading in readings),
        running=sum(reading.running for reading in readings),
        breaker="open" if any(reading.breaker_open for reading in readings) else "closed",
    )


async def read_stats(store: Store, apps: Iterable[str]) -> dict[str, ToolStats]:
    """Stats by tool. Leaves out tools idle for a minute, and all tools if the store is down."""
    reports = [
        report
        for found in await asyncio.gather(*(_reports(store, app) for app in apps))
        for report in found
    ]
    now, readings = now_ms(), defaultdict(list)
    for report in reports:
        for tool, reading in report.tools.items():
            if report.at < now - _SILENT_MS:
                reading.queued = reading.running = 0
            readings[tool].append(reading)
    return {tool: merge(found, now) for tool, found in readings.items()}


async def _reports(store: Store, app: str) -> list[Report]:
    names = _listed(await store.get(_roster_key(app)))
    values = await asyncio.gather(*(store.get(_report_key(name)) for name in names))
    return [Report.model_validate_json(value) for value in values if value is not None]


class Reporter:
    """Writes one executor's reports."""

    def __init__(self, store: Store, app: str) -> None:
        self._store = store
        self._roster = _roster_key(app)
        self._name = token_hex(8)

    async def write(self, tools: dict[str, Reading]) -> None:
        now = now_ms()
        await self._store.put(
            _report_key(self._name), encode(Report(at=now, tools=tools)), _KEPT_MS
        )
        # Read each time, since the store may have been emptied.
        seen = await self._store.get(self._roster)
        while (listed := _listed(seen)).get(self._name, 0) < now + _KEPT_MS:
            roster = encode(Roster(until=listed | {self._name: now + 2 * _KEPT_MS}))
            swapped = await self._store.swap(self._roster, seen, roster, 2 * _KEPT_MS, sync=False)
            seen, now = swapped.value, now_ms()


def _listed(roster: bytes | None) -> dict[str, int]:
    now, entries = now_ms(), Roster.model_validate_json(roster).until if roster else {}
    return {name: until for name, until in entries.items() if until > now}


def _roster_key(app: str) -> str:
    return f"parl:stats:app:{app}"


def _report_key(executor: str) -> str:
    return f"parl:stats:executor:{executor}"
