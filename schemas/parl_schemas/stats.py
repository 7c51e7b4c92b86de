"""How a tool is doing, across its executors."""

from typing import Literal

from parl_schemas.base import Model


class ToolStats(Model):
    """Of the last minute, and of all tenants together."""

    calls: int = 0
    """Attempts that ended."""
    errors: int = 0
    p50_ms: float | None = None
    p95_ms: float | None = None
    queued: int = 0
    """Calls that wait at a gate now."""
    running: int = 0
    breaker: Literal["closed", "open"] = "closed"


class ToolStatus(ToolStats):
    name: str
    description: str = ""
    write: bool = False
    approval: bool = False
