"""A span, as PARL makes it and before OpenTelemetry sees it."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(slots=True)
class Span:
    name: str
    traceparent: str
    """The span's trace and id, in W3C's form."""
    parent: str | None
    """The id of a span in the same trace."""
    start_ns: int
    end_ns: int = 0
    attributes: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
