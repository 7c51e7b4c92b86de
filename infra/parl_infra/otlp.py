"""Sends spans to an OpenTelemetry collector, from a thread of its own."""

import threading

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanContext, Status, StatusCode, TraceFlags

from parl_infra.tracing import Span


class Exporter:
    def __init__(self, url: str, service: str) -> None:
        self._resource = Resource.create({"service.name": service})
        self._batches = BatchSpanProcessor(OTLPSpanExporter(url.rstrip("/") + "/v1/traces"))

    def add(self, span: Span) -> None:
        trace, id, flags = (int(part, 16) for part in span.traceparent.split("-")[1:])
        self._batches.on_end(
            ReadableSpan(
                span.name,
                SpanContext(trace, id, False, TraceFlags(flags)),
                SpanContext(trace, int(span.parent, 16), True) if span.parent else None,
                self._resource,
                span.attributes,
                status=Status(StatusCode.ERROR, span.error) if span.error else Status(),
                start_time=span.start_ns,
                end_time=span.end_ns,
            )
        )

    def close(self) -> None:
        flushing = threading.Thread(target=self._batches.shutdown, daemon=True)
        flushing.start()
        flushing.join(2)
