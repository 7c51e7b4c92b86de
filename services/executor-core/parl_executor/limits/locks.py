"""Fleet-wide locks on an argument's value. If the holder dies, the lock expires after a lease.

A call tries for its lock once it has its permit. If the lock is taken, the call releases the permit
and waits here, so it never holds one of the two while waiting for the other.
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
from parl_executor.limits.queues import PendingCall, Queue
from parl_executor.tool import Tool
from parl_infra.ports import Store
from parl_infra.tasks import Crash, Tasks, wait_for_event
from parl_schemas.messages import Call
from parl_schemas.values import canonical_digest

_POLL_S = 0.02
_MAX_HOLD_S = 0.3  # A process that has kept a lock among its own calls for this long
_PAUSE_S = 0.05  # leaves the lock free for this long, if another process wants it.
_WANTED_MS = 250

_Resume = Callable[[PendingCall], None]


def lock_key(tool: Tool, call: Call) -> str:
    """Keyed by the value that the tool gets. 7 and "7" share a lock, as tools may mix them."""
    name = tool.spec.profile.lock or ""
    value = tool.argument(call, name)
    digest = canonical_digest(str(value) if isinstance(value, int) else value)
    return f"tenant:{call.tenant}:lock:{name}:{digest}"


class _Waiters:
    """The calls of this process that wait for one lock."""

    def __init__(self) -> None:
        self.queue = Queue()
        self.resumers: dict[PendingCall, _Resume] = {}
        self.changed = asyncio.Event()  # Set when the lock is tried or released.


class Locks:
    def __init__(self, store: Store, lease_ms: int, crash: Crash) -> None:
        self._store = store
        self._lease_ms = lease_ms
        self._owner = token_hex(8)
        self._heartbeats = count()
        self._tokens: dict[str, bytes] = {}  # Of the locks that are held or being acquired.
        self._waiters: dict[str, _Waiters] = {}
        self._held_since: dict[str, float] = {}  # When this process began to keep each lock.
        self._released: OrderedDict[str, float] = OrderedDict()  # Recent releases, oldest first.
        self._wakers = Tasks(crash)
        self._releases = Tasks(crash)

    async def acquire(self, key: str, pending: PendingCall, resume: _Resume) -> bool:
        """Returns False if the lock is taken, and calls `resume` when it is worth another try."""
        if key not in self._tokens and (pending.has_lock_turn or key not in self._waiters):
            token = self._tokens[key] = self._new_token()
            self._notify(key)
            await self._yield_if_wanted(key)
            if await self._swap(key, None, token):
                return True
            del self._tokens[key], self._held_since[key]
            self._notify(key)
        if key not in self._waiters:
            self._waiters[key] = _Waiters()
            self._wakers.spawn(self._wake_waiters(key, self._waiters[key]))
        pending.has_lock_turn = False
        self._waiters[key].queue.add(pending)
        self._waiters[key].resumers[pending] = resume
        return False

    @asynccontextmanager
    async def holding(self, key: str) -> AsyncIterator[None]:
        """Renews an acquired lock, then releases it. The result does not wait for the release."""
        async with renewing(partial(self._renew, key), self._lease_ms):
            yield
        self._releases.spawn(self._swap(key, self._tokens.pop(key), None))
        self._released[key] = time.monotonic()
        self._notify(key)

    async def close(self) -> None:
        await self._wakers.cancel()
        await self._releases.wait(1)
        await self._releases.cancel()

    async def _yield_if_wanted(self, key: str) -> None:
        now, released = time.monotonic(), self._released
        while released and next(iter(released.values())) < now - _PAUSE_S:
            del self._held_since[released.popitem(last=False)[0]]
        released.pop(key, None)
        if now - self._held_since.setdefault(key, now) > _MAX_HOLD_S:
            if await self._store.get(f"{key}:wanted"):
                await asyncio.sleep(_PAUSE_S)
            self._held_since[key] = time.monotonic()

    async def _renew(self, key: str) -> None:
        fresh = self._new_token()
        # The second try takes the lock back from a store that was emptied.
        if await self._swap(key, self._tokens[key], fresh) or await self._swap(key, None, fresh):
            self._tokens[key] = fresh

    async def _wake_waiters(self, key: str, waiters: _Waiters) -> None:
        marked, pause = 0.0, 0.001
        while waiters.queue.size:
            waiters.changed.clear()
            if key in self._tokens:
                await waiters.changed.wait()
            elif not await self._swap(key, None, None):
                if time.monotonic() - marked > _WANTED_MS / 2000:
                    marked = time.monotonic()
                    await self._store.put(f"{key}:wanted", self._new_token(), _WANTED_MS)
                await asyncio.sleep(pause)
                pause = min(pause * 2, _POLL_S)
            elif waiters.queue.size and key not in self._tokens:
                (pending,) = waiters.queue.take(waiters.queue.next_tenant()[1])
                pending.has_lock_turn, pause = True, 0.001
                waiters.resumers.pop(pending)(pending)
                await wait_for_event(waiters.changed, _POLL_S)  # The call may wait for a pool.
            if len(waiters.resumers) > 2 * waiters.queue.size:
                waiters.resumers = {p: resume for p, resume in waiters.resumers.items() if p.open}
        del self._waiters[key]

    def _notify(self, key: str) -> None:
        if key in self._waiters:
            self._waiters[key].changed.set()

    async def _swap(self, key: str, old: bytes | None, new: bytes | None) -> bool:
        return (await self._store.swap(key, old, new, self._lease_ms, sync=False)).value == new

    def _new_token(self) -> bytes:
        return b'{"v":1,"owner":"%s","beat":%d}' % (self._owner.encode(), next(self._heartbeats))
