"""A run's events as Server-Sent Events.

An event's id is its place in the run's own journal, so any gateway resumes any stream. Readers of
a run share its list of events and each holds only an index, so a slow one fills no buffer.
"""

import asyncio
import time
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Header, Response
from starlette.types import Receive, Scope, Send

from parl_gateway.context import Context
from parl_gateway.engine import Run
from parl_gateway.parameters import Reader, RunId
from parl_infra.tasks import first_of, wait_for_event
from parl_schemas.errors import ParlError

_MEDIA_TYPE = "text/event-stream"
_KEEP_ALIVE_S = 15.0  # Proxies close a silent connection.
_TEXT = {"type": "string"}
_FRAME = {
    "type": "object",
    "properties": {"id": _TEXT, "event": _TEXT, "data": _TEXT | {"description": "JSON."}},
    "required": ["id", "event", "data"],
}

LastId = Annotated[int, Header(ge=0, description="The id of the last event that was read.")]


class _EventStream(Response):
    """A run's events. It ends early, to be resumed, if the token expires or the gateway stops."""

    def __init__(
        self, run: Run, start: int, expires_at: float | None, stopping: asyncio.Event
    ) -> None:
        self.status_code, self.background, self.media_type = 200, None, _MEDIA_TYPE
        self.init_headers({"x-accel-buffering": "no"})
        self._run, self._start = run, start
        self._expires_at, self._stopping = expires_at, stopping

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(text: str, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": text.encode(), "more_body": more})

        async def write_events() -> None:
            async for event in self._run.events(self._start):
                data = event.model_dump_json(exclude_none=True)
                await write(f"id: {event.seq + 1}\nevent: {event.kind}\ndata: {data}\n\n")

        async def keep_alive() -> None:
            while True:
                await write(":\n\n")
                await asyncio.sleep(_KEEP_ALIVE_S)

        async def disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        left_s = None if self._expires_at is None else self._expires_at - time.time()
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        with suppress(ParlError):  # The reader gets the error when it reconnects.
            must_end = wait_for_event(self._stopping, left_s)
            await first_of(keep_alive(), write_events(), disconnect(), must_end)
        await write("", more=False)


def router(context: Context) -> APIRouter:
    routes = APIRouter()

    @routes.get(
        "/runs/{request_id}/events",
        response_class=Response,
        responses={
            200: {"content": {_MEDIA_TYPE: {"schema": _FRAME}}},
            204: {"description": "The run has ended, and every event has been read."},
        },
    )
    async def stream_events(caller: Reader, id: RunId, last_event_id: LastId = 0) -> Response:
        """Every step change and piece of the answer, until the event `end`."""
        run = await context.engine.get(id, tenant=caller.tenant)
        if last_event_id:
            view = await run.status()
            if view.ended_at is not None and last_event_id >= len(view.journal):
                return Response(status_code=204)  # This stops an EventSource from reconnecting.
        return _EventStream(run, last_event_id, caller.expires_at, context.drain.begun)

    return routes
