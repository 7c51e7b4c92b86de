"""Figures for an operator: how tools are doing, how long runs take, and when schedules tick."""

from dataclasses import dataclass
from typing import Literal

from parl_schemas.base import Model
from parl_schemas.summaries import Summary


class ToolStats(Model):
    """A tool's figures for the last minute, over all tenants."""

    calls: int = 0
    """Attempts that ended."""
    errors: int = 0
    p50_ms: float | None = None
    p95_ms: float | None = None
    queued: int = 0
    """Calls that are waiting now for a rate limit, a lock or a place in a pool."""
    running: int = 0
    breaker: Literal["closed", "open"] = "closed"


class ToolStatus(ToolStats):
    name: str
    description: str = ""
    write: bool = False
    approval: bool = False


@dataclass(slots=True)
class Cell:
    """The ended runs of one depth that began in one column. The times are within a sixteenth."""

    at: int
    depth: int
    runs: int
    p50_ms: int
    p95_ms: int


class Heatmap(Model):
    since: int
    until: int
    column_ms: int
    cells: list[Cell]


class ScheduleStatus(Model):
    schedule: str
    timezone: str
    next_at: int
    last: Summary | None = None
    """Its latest run, unless that has expired or is another tenant's."""
