"""Ends a waiting request when its caller disconnects, or when the gateway shuts down."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from fastapi import Request
from starlette.requests import ClientDisconnect

from parl_gateway.errors import Refusal
from parl_infra.tasks import cancel

T = TypeVar("T")


class Drain:
    """Gives every request in flight one deadline, once the gateway is asked to stop."""

    def __init__(self) -> None:
        self.begun = asyncio.Event()
        self._deadline: float | None = None
        self._waits: set[asyncio.Timeout] = set()

    def begin(self, seconds: float) -> None:
        self.begun.set()
        self._deadline = asyncio.get_running_loop().time() + seconds
        for wait in self._waits:
            wait.reschedule(self._deadline)

    @asynccontextmanager
    async def until_deadline(self, advice: str) -> AsyncIterator[None]:
        """At the deadline the request is answered with 503 and this advice."""
        wait = asyncio.timeout_at(self._deadline)
        try:
            async with wait:
                self._waits.add(wait)
                yield
        except TimeoutError:
            if not wait.expired():
                raise
            raise Refusal(503, f"the gateway is stopping; {advice}") from None
        finally:
            self._waits.discard(wait)


async def while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Awaits `work` unless the caller disconnects. The request's body must have been read."""
    working, disconnect = asyncio.create_task(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, disconnect], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        await cancel(working, disconnect)
