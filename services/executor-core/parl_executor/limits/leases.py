"""Renewing a lease in the store, such as a lock or a ledger claim, while a call runs."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager


@asynccontextmanager
async def renewing(renew: Callable[[], Awaitable[None]], lease_ms: int) -> AsyncIterator[None]:
    """Renews three times in each lease period. A call that ends sooner costs only one timer."""
    loop = asyncio.get_running_loop()
    renewal: asyncio.Task[None] | None = None
    timer: asyncio.TimerHandle

    async def renew_and_rearm() -> None:
        nonlocal timer
        await renew()
        timer = loop.call_later(lease_ms / 3000, start)

    def start() -> None:
        nonlocal renewal
        renewal = loop.create_task(renew_and_rearm())

    timer = loop.call_later(lease_ms / 3000, start)
    try:
        yield
        timer.cancel()
        if renewal is not None:
            await renewal  # The next swap must know what this renewal left in the store.
    finally:
        timer.cancel()
        if renewal is not None:
            renewal.cancel()
