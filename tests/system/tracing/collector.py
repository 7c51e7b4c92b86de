"""An OTLP/HTTP endpoint on loopback, read with OpenTelemetry's own protobuf classes. It also
serves a tool, which answers with the `traceparent` that it was sent."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

from aiohttp import web
from aiohttp.test_utils import TestServer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.harness.waiting import until


def _values(attributes):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in attributes}


class Collector:
    def __init__(self):
        self.spans, self.url = [], None

    async def take(self, request):
        for batch in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            self.spans += [
                SimpleNamespace(
                    service=_values(batch.resource.attributes)["service.name"],
                    name=span.name,
                    trace=span.trace_id.hex(),
                    id=span.span_id.hex(),
                    parent=span.parent_span_id.hex(),
                    error=span.status.message,
                    attributes=_values(span.attributes),
                    took_ns=span.end_time_unix_nano - span.start_time_unix_nano,
                )
                for scope in batch.scope_spans
                for span in scope.spans
            ]
        return web.Response(content_type="application/x-protobuf")

    async def trace(self, traceparent, count):
        """Its spans, once there are so many."""

        def whole():
            found = [span for span in self.spans if span.trace == traceparent.split("-")[1]]
            return len(found) >= count and found

        return await until(whole)


@asynccontextmanager
async def collecting():
    async def tool(request):
        return web.json_response(request.headers.get("traceparent"))

    collector, app = Collector(), web.Application()
    app.router.add_post("/v1/traces", collector.take)
    app.router.add_get("/tool", tool)
    async with TestServer(app) as server:
        collector.url = str(server.make_url("")).rstrip("/")
        yield collector
