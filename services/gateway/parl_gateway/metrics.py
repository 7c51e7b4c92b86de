"""Counting requests. The labels are bounded: a path that is no route counts as `other`."""

from prometheus_client import Counter, Gauge
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from parl_infra.telemetry import exposition

_REQUESTS = Counter("parl_gateway_requests", "Requests answered.", ["route", "status"])
_IN_FLIGHT = Gauge("parl_gateway_requests_in_flight", "Requests that wait for their answer.")


class RequestMetrics:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        exposition.register()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        status = 500  # Kept if the app raises: outer middleware sends that response.

        async def send_and_note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            with _IN_FLIGHT.track_inprogress():
                await self._app(scope, receive, send_and_note_status)
        finally:
            _REQUESTS.labels(getattr(scope.get("route"), "path", "other"), status).inc()
