"""Fleet-wide limits. Each is a pool of places, of which this executor leases a share.

A call takes a place from the share, and so waits for the store only when the share is too small.
The share is resized in the background, by compare-and-swap on the pool's sheet. It shrinks here
before it does on the sheet, and grows here after, so the fleet never uses more than the sheet says.
"""

import asyncio
import os
import socket
import time
from collections.abc import Callable
from dataclasses import replace
from secrets import token_hex

from parl_executor.limits.shares import Share, Sheet, auto_size, divide
from parl_infra.ports import Store, Swapped
from parl_infra.tasks import Crash, Tasks, wait_for_event
from parl_schemas.codec import encode

_TURN_S = 0.02  # A place that has just come is kept this long, whoever else wants it.
_RETRY_S = 0.1  # For a nudge that was lost, or a share that has lapsed.
_REST_S = 0.002
_SILENT_S = 1


class Pool:
    def __init__(
        self, pools: "Pools", name: str, size: int | None, linger_s: float, soft: bool
    ) -> None:
        """With no `size`, it follows the fleet's cores. A place stays taken for `linger_s` after
        its call. A `soft` pool lets calls through while the store is down."""
        self.name = name
        self.key = f"parl:pool:{name}"
        self.used = 0
        self.contended = False  # Another executor is short of places.
        self._pools = pools
        self._size = size
        self._linger_s = linger_s
        self._soft = soft
        self._allowed = 0
        self._valid_until = 0.0
        self._share = Share(0, 0, 0, 0)
        if size is None:
            self._share.host, self._share.cores = socket.gethostname(), os.cpu_count() or 1
        self._waiting = 0
        self._pinned = False
        self._settled = (0, 0, False)  # What the share was last sized for.
        self._most = 1  # The pool's size, and this executor's even part of it, as last seen.
        self._part = size or auto_size({"": self._share})
        self._low = self._peak = 0
        self._renew_at = self._turn_ends = 0.0
        self._seen: Swapped | None = None
        self._clock = 0.0  # The store's, less this process's.
        self._stirred = asyncio.Event()
        self._kept = False

    @property
    def spare(self) -> int:
        if self._soft or time.monotonic() < self._valid_until:
            return self._allowed - self.used
        return 0

    def take(self, count: int = 1) -> None:
        used = self.used = self.used + count
        if used > self._peak:
            self._peak = used
        if self._allowed - used < self._low:  # Lease more before any call has to wait.
            self._low = 0
            self.stir()

    def ask(self, waiting: int, pinned: bool) -> None:
        """So many calls wait for a place. With `pinned`, one is being saved for a call."""
        self._waiting, self._pinned = waiting, pinned
        share, want = self._share, min(self.used + waiting, self._most)
        idle = (
            self.contended and self.used < share.held and self._settled != (want, self.used, pinned)
        )
        if idle or (want > share.held and not share.short):
            self.stir()

    def stir(self) -> None:
        self._stirred.set()
        if not self._kept:
            self._kept = True
            self._pools.tasks.spawn(self._keep())

    def nudge(self) -> None:
        self._stirred.set()

    async def _keep(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            self._stirred.clear()
            silence = loop.call_later(0 if self._pools.store.down else _SILENT_S, self._go_alone)
            try:
                await self._settle()
            finally:
                silence.cancel()
            await asyncio.sleep(_REST_S)
            pause = self._renew_at - time.monotonic()
            if self.contended and time.monotonic() < self._turn_ends:
                pause = _TURN_S
            elif self._share.short:
                pause = min(pause, _RETRY_S)
            await wait_for_event(self._stirred, pause if self._listed(self._share) else None)

    def _go_alone(self) -> None:
        if self._soft and self._allowed < self._part:
            self._allowed = self._part
            self._pools.changed()

    def _listed(self, share: Share) -> bool:
        return bool(share.held or share.want or self._soft)

    async def _settle(self) -> None:
        pools, before = self._pools, self._share
        while True:
            began = time.monotonic()
            others, listed = await self._read()
            renewing = began >= self._renew_at
            share, allowed, owed = self._resize(others, renewing)
            self._allowed = min(self._allowed, allowed)
            writing = renewing or share != (listed or replace(share, held=0, want=0))
            if writing:
                share.until = self._now() + pools.lease_ms + int(self._linger_s * 1000)
            if await self._swap(others | {pools.owner: share} if writing else None):
                break
        grew = allowed > self._allowed or began >= self._valid_until
        self._share, self._allowed = share, allowed
        if share.held and not before.held:
            self._turn_ends = time.monotonic() + _TURN_S
        if writing:
            self._valid_until = began + pools.lease_ms * 0.0009
        if renewing:
            self._renew_at, self._peak = began + pools.lease_ms / 3000, self.used
        if grew or self.contended:
            pools.changed()
        else:
            self.ask(self._waiting, self._pinned)
        newly_short = share.short and not before.short
        if others and (owed or newly_short or (self.contended and share.held < before.held)):
            await pools.store.notify(self.key)

    def _resize(self, others: dict[str, Share], renewing: bool) -> tuple[Share, int, bool]:
        """The next share, how much of it may be used, and whether others hold some of its due."""
        owner, old = self._pools.owner, self._share
        size = self._most = self._size or auto_size(others | {owner: old})
        self._part = max(size // (len(others) + 1), 1)
        share = replace(old, want=min(self.used + self._waiting, size))
        self._settled = (share.want, self.used, self._pinned)
        if share.want and not old.want and not old.held:
            share.since = self._now()
        targets = divide(size, others | {owner: share})
        # Half of what nobody wants is leased ahead, and half is left for whoever comes next.
        goal = targets[owner] + (ahead := (size - sum(targets.values())) // (2 * len(targets)))
        self.contended = any(other.short for other in others.values())
        if not self.contended:
            goal = max(goal, min(old.held, self._peak) if renewing else old.held)
        elif self._pinned or time.monotonic() < self._turn_ends:
            goal = max(goal, min(old.held, self.used + 1 if self._pinned else 1))
        allowed = max(min(goal, size - sum(other.held for other in others.values())), 0)
        share.held = max(allowed, self.used)
        if bool(share.held) != bool(old.held):
            share.since = self._now()
        self._low = min(ahead, allowed - self.used) // 4
        return share, allowed, share.held < targets[owner]

    async def leave(self) -> None:
        """Give the share back, but for places that a rate still counts."""
        while self._listed(self._share):
            others, _ = await self._read()
            until = self._now() + int(self._linger_s * 1000)
            if self._linger_s and self.used:
                others[self._pools.owner] = Share(self.used, self.used, self._share.since, until)
            if await self._swap(others):
                if self.contended:
                    await self._pools.store.notify(self.key)
                return

    async def _read(self) -> tuple[dict[str, Share], Share | None]:
        """The live shares of the others, and this one's, as last seen."""
        if self._seen is None:
            await self._swap(None)
        value, now = self._seen and self._seen.value, self._now()
        shares = Sheet.model_validate_json(value).shares if value else {}
        live = {owner: share for owner, share in shares.items() if share.until > now}
        return live, live.pop(self._pools.owner, None)

    async def _swap(self, shares: dict[str, Share] | None) -> bool:
        """Whether the sheet was as last seen, and now has these shares, if any are given."""
        old = new = self._seen.value if self._seen else None
        ttl_ms = 1
        if shares is not None:
            me = self._pools.owner
            shares = {o: s for o, s in shares.items() if o != me or self._listed(s)}
            new = encode(Sheet(shares=shares)) if shares else None
            ttl_ms = max([1, *(share.until - self._now() for share in shares.values())])
        self._seen = await self._pools.store.swap(self.key, old, new, ttl_ms, sync=False)
        self._clock = self._seen.now - time.monotonic() * 1000
        return self._seen.value == new

    def _now(self) -> int:
        return int(time.monotonic() * 1000 + self._clock)


class Pools:
    def __init__(
        self, store: Store, lease_ms: int, crash: Crash, changed: Callable[[], None]
    ) -> None:
        """`changed` is called when a pool may have more places than it had."""
        self.store = store
        self.lease_ms = lease_ms
        self.changed = changed
        self.owner = token_hex(8)
        self.tasks = Tasks(crash)
        self._pools: dict[str, Pool] = {}

    def get(self, name: str, size: int | None, linger_s: float = 0, soft: bool = False) -> Pool:
        pool = Pool(self, name, size, linger_s, soft)
        return self._pools.setdefault(pool.key, pool)

    def start(self) -> None:
        self.tasks.spawn(self._listen())

    async def _listen(self) -> None:
        async for key in self.store.notifications():
            for name in self._pools if key is None else self._pools.keys() & {key}:
                self._pools[name].nudge()

    async def close(self) -> None:
        await self.tasks.cancel()
        for pool in self._pools.values():
            self.tasks.spawn(pool.leave())
        await self.tasks.wait(0 if self.store.down else _SILENT_S)
        await self.tasks.cancel()
