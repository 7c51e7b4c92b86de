"""The gateway on uvicorn, inside the caller's event loop."""

import asyncio
import math
import socket
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import uvicorn

from parl_gateway.app import create_app
from parl_gateway.context import Context
from parl_gateway.listener import BACKLOG

_GRACE_S = 1  # Time after the drain's deadline for sending the 503 responses.


class _Server(uvicorn.Server):
    """A server that leaves signals to its caller, which must stop the engine afterwards."""

    def __init__(self, context: Context, ready: Callable[[], None], stop: asyncio.Event) -> None:
        self._drain_s = context.settings.drain_timeout_ms / 1000
        config = uvicorn.Config(
            create_app(context),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=BACKLOG,
            timeout_graceful_shutdown=math.ceil(self._drain_s) + _GRACE_S,
        )
        super().__init__(config)
        self._drain, self._ready, self._stop = context.drain, ready, stop

    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()

    async def main_loop(self) -> None:
        ticking = asyncio.create_task(super().main_loop())  # It keeps the Date header current.
        try:
            self._ready()
            await self._stop.wait()
        finally:
            ticking.cancel()
        self._drain.begin(self._drain_s)


async def serve(
    context: Context, listener: socket.socket, ready: Callable[[], None], stop: asyncio.Event
) -> None:
    """Serves until `stop` is set, then gives the requests in flight `drain_timeout_ms` to end."""
    try:
        await _Server(context, ready, stop).serve([listener])
    finally:
        await context.starter.close()
