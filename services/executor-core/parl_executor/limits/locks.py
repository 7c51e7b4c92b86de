"""Fleet-wide locks on an argument's value. One whose holder dies frees itself after a lease.

A call tries for its lock once it has its places. If the lock is taken it gives those back and
stands aside, so it never holds one while it waits for the other.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from itertools import count
from secrets import token_hex

from parl_executor.limits.leases import renewing
from parl_executor.limits.queues import Queue, Ticket
from parl_executor.tool import Tool
from parl_infra.ports import Store
from parl_infra.tasks import Crash, Tasks, wait_for_event
from parl_schemas.messages import Call
from parl_schemas.values import canonical_digest

_POLL_S = 0.02
_STREAK_S = 0.3  # After passing a lock among its own calls for so long, a process lets others in,
_PAUSE_S = 0.05  # by leaving it free for this long.
_WANTED_MS = 250


def lock_key(tool: Tool, call: Call) -> str:
    """By the value that the tool gets. Tools that share a lock may take 7 and "7" for one thing."""
    name = tool.spec.profile.lock or ""
    value = tool.argument(call, name)
    digest = canonical_digest(str(value) if isinstance(value, int) else value)
    return f"tenant:{call.tenant}:lock:{name}:{digest}"


class _Aside:
    """The calls of this process that wait for one lock."""

    def __init__(self) -> None:
        self.queue = Queue()
        self.ways_back: dict[Ticket, Callable[[Ticket], None]] = {}
        self.moved = asyncio.Event()  # The lock was tried, or released.


class Locks:
    def __init__(self, store: Store, lease_ms: int, crash: Crash) -> None:
        self._store = store
        self._lease_ms = lease_ms
        self._owner = token_hex(8)
        self._beats = count()
        self._mine: dict[str, bytes] = {}  # Held, or being tried for.
        self._aside: dict[str, _Aside] = {}
        self._streaks: dict[str, float] = {}  # When each began.
        self._released: OrderedDict[str, float] = OrderedDict()  # Lately, oldest first.
        self._ushers = Tasks(crash)
        self._releases = Tasks(crash)

    async def take(self, key: str, ticket: Ticket, back: Callable[[Ticket], None]) -> bool:
        """If it is taken, the ticket is given to `back` when it is worth another try."""
        if key not in self._mine and (ticket.ushered or key not in self._aside):
            token = self._mine[key] = self._token()
            self._moved(key)
            await self._give_way(key)
            if await self._swap(key, None, token):
                return True
            del self._mine[key], self._streaks[key]
            self._moved(key)
        if key not in self._aside:
            self._aside[key] = _Aside()
            self._ushers.spawn(self._usher(key, self._aside[key]))
        ticket.ushered = False
        self._aside[key].queue.add(ticket)
        self._aside[key].ways_back[ticket] = back
        return False

    @asynccontextmanager
    async def holding(self, key: str) -> AsyncIterator[None]:
        """A lock that was taken. The call's result does not wait for its release."""
        async with renewing(partial(self._renew, key), self._lease_ms):
            yield
        self._releases.spawn(self._swap(key, self._mine.pop(key), None))
        self._released[key] = time.monotonic()
        self._moved(key)

    async def close(self) -> None:
        await self._ushers.cancel()
        await self._releases.wait(1)
        await self._releases.cancel()

    async def _give_way(self, key: str) -> None:
        now, released = time.monotonic(), self._released
        while released and next(iter(released.values())) < now - _PAUSE_S:
            del self._streaks[released.popitem(last=False)[0]]
        released.pop(key, None)
        if now - self._streaks.setdefault(key, now) > _STREAK_S:
            if await self._store.get(f"{key}:wanted"):
                await asyncio.sleep(_PAUSE_S)
            self._streaks[key] = time.monotonic()

    async def _renew(self, key: str) -> None:
        fresh = self._token()
        # The second try takes the lock back from a store that was emptied.
        if await self._swap(key, self._mine[key], fresh) or await self._swap(key, None, fresh):
            self._mine[key] = fresh

    async def _usher(self, key: str, aside: _Aside) -> None:
        marked, pause = 0.0, 0.001
        while aside.queue.size:
            aside.moved.clear()
            if key in self._mine:
                await aside.moved.wait()
            elif not await self._swap(key, None, None):
                if time.monotonic() - marked > _WANTED_MS / 2000:
                    marked = time.monotonic()
                    await self._store.put(f"{key}:wanted", self._token(), _WANTED_MS)
                await asyncio.sleep(pause)
                pause = min(pause * 2, _POLL_S)
            elif aside.queue.size and key not in self._mine:
                (ticket,) = aside.queue.take(aside.queue.whose_turn()[1])
                ticket.ushered, pause = True, 0.001
                aside.ways_back.pop(ticket)(ticket)
                await wait_for_event(aside.moved, _POLL_S)  # It may have to wait for a pool.
            if len(aside.ways_back) > 2 * aside.queue.size:
                aside.ways_back = {t: back for t, back in aside.ways_back.items() if t.open}
        del self._aside[key]

    def _moved(self, key: str) -> None:
        if key in self._aside:
            self._aside[key].moved.set()

    async def _swap(self, key: str, old: bytes | None, new: bytes | None) -> bool:
        return (await self._store.swap(key, old, new, self._lease_ms, sync=False)).value == new

    def _token(self) -> bytes:
        return b'{"v":1,"owner":"%s","beat":%d}' % (self._owner.encode(), next(self._beats))
