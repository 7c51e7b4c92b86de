"""Holding something in the store for as long as a call runs."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from itertools import count
from secrets import token_hex
from weakref import WeakValueDictionary

from parl_infra.store import Store


@asynccontextmanager
async def renewing(renew: Callable[[], Awaitable[None]], lease_ms: int) -> AsyncIterator[None]:
    """Renews three times a lease. A call that ends sooner costs one timer and no task."""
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
            await renewal  # The next swap must know what this one left in the store.
    finally:
        timer.cancel()
        if renewal is not None:
            renewal.cancel()


class Locks:
    """Fleet-wide locks. One whose holder dies frees itself after a lease."""

    def __init__(self, store: Store, lease_ms: int) -> None:
        self._store = store
        self._lease_ms = lease_ms
        self._owner = token_hex(8)
        self._beats = count()
        # Calls in one process queue here, so that only the first of them asks the store.
        self._local: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def hold(self, key: str) -> AsyncIterator[None]:
        token = self._token()

        async def swap(old: bytes | None, new: bytes | None) -> bool:
            return (await self._store.swap(key, old, new, self._lease_ms)).value == new

        async def renew() -> None:
            nonlocal token
            fresh = self._token()
            # The second try takes the lock back from a store that was emptied.
            if await swap(token, fresh) or await swap(None, fresh):
                token = fresh

        async with self._local.setdefault(key, asyncio.Lock()):
            pause = 0.002
            while not await swap(None, token):
                await asyncio.sleep(pause)
                pause = min(pause * 2, 0.05)
            async with renewing(renew, self._lease_ms):
                yield
            await swap(token, None)

    def _token(self) -> bytes:
        return b'{"v":1,"owner":"%s","beat":%d}' % (self._owner.encode(), next(self._beats))
