"""Sends spans to an OpenTelemetry collector, from a thread of its own.

Spans are built directly, not through a tracer. A replay must give a run's span the same ids, and
the span may begin in one process and end in another.
"""

import threading
from contextlib import AbstractContextManager

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import (
    NonRecordingSpan,
    SpanContext,
    SpanKind,
    Status,
    StatusCode,
    TraceFlags,
    use_span,
)

from parl_infra.telemetry.span import Span

_PATH = "/v1/traces"
_SCOPE = InstrumentationScope("parl")
_QUEUE = 20_000  # Further spans are dropped, so a dead collector holds up no run.
_LAST_FLUSH_S = 2


class Exporter:
    def __init__(self, url: str, service: str) -> None:
        self._resource = Resource.create({"service.name": service, "service.namespace": "parl"})
        exporter = OTLPSpanExporter(url.rstrip("/").removesuffix(_PATH) + _PATH)
        self._batches = BatchSpanProcessor(exporter, _QUEUE)

    def inside(self, span: Span) -> AbstractContextManager[object]:
        """Spans that a tool or its libraries make with OpenTelemetry go under this one."""
        return use_span(NonRecordingSpan(_context(span.traceparent)))

    def add(self, span: Span) -> None:
        own = _context(span.traceparent)
        self._batches.on_end(
            ReadableSpan(
                span.name,
                own,
                SpanContext(own.trace_id, int(span.parent, 16), True) if span.parent else None,
                self._resource,
                span.attributes,
                kind=SpanKind.CLIENT if "server.address" in span.attributes else SpanKind.INTERNAL,
                status=Status(StatusCode.ERROR, span.error) if span.error else Status(),
                start_time=span.start_ns,
                end_time=span.end_ns,
                instrumentation_scope=_SCOPE,
            )
        )

    def close(self) -> None:
        flushing = threading.Thread(target=self._batches.shutdown, daemon=True)
        flushing.start()
        flushing.join(_LAST_FLUSH_S)


def _context(traceparent: str) -> SpanContext:
    trace, id, flags = (int(part, 16) for part in traceparent.split("-")[1:])
    return SpanContext(trace, id, False, TraceFlags(flags))
