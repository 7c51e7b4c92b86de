"""Spans of traced runs. OpenTelemetry is imported only by a process that has `otlp_url`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from parl_schemas.errors import ConfigError
from parl_schemas.settings import Settings

if TYPE_CHECKING:
    from parl_infra.otlp import Exporter

_exporter: "Exporter | None" = None
_users = 0


@dataclass(slots=True)
class Span:
    name: str
    traceparent: str
    """Its own ids, in W3C's form."""
    parent: str | None
    """The id of a span in the same trace."""
    start_ns: int
    end_ns: int = 0
    attributes: dict[str, Any] = field(default_factory=dict)
    error: str | None = None


def send(span: Span) -> None:
    if _exporter is not None and int(span.traceparent[-2:], 16) & 1:
        _exporter.add(span)


@contextmanager
def exporting(settings: Settings, service: str) -> Iterator[None]:
    """A process has one exporter, which the first to enter names and the last to leave flushes."""
    global _exporter, _users
    if settings.otlp_url is None:
        yield
        return
    if _exporter is None:
        try:
            from parl_infra.otlp import Exporter
        except ImportError as error:
            raise ConfigError(
                f"{settings.where('otlp_url')}: traces need the extra parl-runtime[tracing] ({error})"
            ) from None
        _exporter = Exporter(settings.otlp_url, service)
    _users += 1
    try:
        yield
    finally:
        _users -= 1
        if not _users:
            leaving, _exporter = _exporter, None
            leaving.close()
