"""Spans of traced runs. OpenTelemetry is imported only by a process that has `otlp_url`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from secrets import token_hex
from typing import TYPE_CHECKING, Any

from parl_infra.extras import needs_extra
from parl_infra.telemetry.span import Span
from parl_schemas.settings import Settings

if TYPE_CHECKING:
    from parl_infra.telemetry.otlp import Exporter

current: ContextVar[str | None] = ContextVar("traceparent", default=None)
"""The traceparent of the span that this task works in."""

_exporter: "Exporter | None" = None
_users = 0


def trace_id(traceparent: str) -> str:
    return traceparent.split("-")[1]


@contextmanager
def span(
    name: str, parent: str | None, attributes: dict[str, Any], *, may_begin: bool = False
) -> Iterator[Span]:
    """Opens a child span of the traceparent `parent`, or with `may_begin` a new trace."""
    if _exporter is None or (parent is None and not may_begin):
        # A process that exports nothing passes its parent on, which leaves no hole in the trace.
        token = current.set(parent)
        try:
            yield Span(name, parent or "", None, 0)
        finally:
            current.reset(token)
        return
    _, trace, above, flags = parent.split("-") if parent else ("", token_hex(16), None, "01")
    made = Span(name, f"00-{trace}-{token_hex(8)}-{flags}", above, time.time_ns(), 0, attributes)
    token = current.set(made.traceparent)
    try:
        with _exporter.inside(made):
            yield made
    except Exception as error:
        made.error = type(error).__name__  # Its message may hold a secret.
        raise
    finally:
        current.reset(token)
        made.end_ns = time.time_ns()
        send(made)


def send(span: Span) -> None:
    if _exporter is not None and int(span.traceparent[-2:], 16) & 1:
        _exporter.add(span)


@contextmanager
def exporting(settings: Settings, service: str) -> Iterator[None]:
    """Exports spans in the block. A process has one exporter: the first block to enter names its
    service, and the last to leave flushes it."""
    global _exporter, _users
    if settings.otlp_url is None:
        yield
        return
    if _exporter is None:
        with needs_extra(settings.where("otlp_url"), "tracing"):
            from parl_infra.telemetry.otlp import Exporter
        _exporter = Exporter(settings.otlp_url, service)
    _users += 1
    try:
        yield
    finally:
        _users -= 1
        if not _users:
            leaving, _exporter = _exporter, None
            leaving.close()
