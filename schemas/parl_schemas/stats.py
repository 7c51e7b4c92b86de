"""How a tool is doing, across its executors."""

from typing import Literal

from parl_schemas.base import Model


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
