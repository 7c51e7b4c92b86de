"""Fleet-wide limits. Each limit is a pool of places, of which this executor leases a share.

A call takes a place from the local share, so it waits for the store only if the share is too small.
A background task resizes the share by compare-and-swap on the pool's record. The local share
shrinks before the record does and grows after it, so the fleet never exceeds the limit.
"""

import asyncio
import os
import socket
import time
from collections.abc import Callable
from dataclasses import replace
from math import ceil
from secrets import token_hex

from parl_executor.limits.shares import PoolRecord, Share, auto_size, divide
from parl_infra.ports import Store, SwapResult
from parl_infra.tasks import Crash, Tasks, wait_for_event
from parl_schemas.codec import encode

_MIN_HOLD_S = 0.02  # A newly leased place is kept this long, even if another executor wants it.
_RETRY_S = 0.1  # In case a notification was lost, or another executor's share has expired.
_MIN_SYNC_GAP_S = 0.002
_STORE_TIMEOUT_S = 1


class Pool:
    def __init__(
        self, pools: "Pools", name: str, size: int | None, linger_s: float, fail_open: bool
    ) -> None:
        """With no `size`, the pool is sized by the fleet's cores. A place stays taken for
        `linger_s` after its call. A `fail_open` pool admits calls while the store is down."""
        self.key = f"parl:pool:{name}"
        self.used = 0
        self.contended = False  # Another executor is short of places.
        self._pools = pools
        self._size = size
        self._linger_s = linger_s
        self._fail_open = fail_open
        self._allowed = 0
        self._valid_until = 0.0
        self._share = Share(0, 0, 0, 0)
        if size is None:
            self._share.host, self._share.cores = socket.gethostname(), os.cpu_count() or 1
        self._waiting = 0
        self._reserved = False
        self._sized_for = (0, 0, False)  # The demand that the share was last sized for.
        self._total = 1  # As last seen.
        self._equal_share = size or auto_size({"": self._share})
        self._refill_below = self._peak = 0
        self._renew_at = self._hold_until = 0.0
        self._seen: SwapResult | None = None
        self._clock_offset = 0.0  # The store's clock minus this process's, in ms.
        self._round_trip_ms = 0  # That offset may be too low by as much.
        self._sync_needed = asyncio.Event()
        self._is_syncing = False

    @property
    def available(self) -> int:
        if self._fail_open or time.monotonic() < self._valid_until:
            return self._allowed - self.used
        return 0

    def take(self, count: int = 1) -> None:
        used = self.used = self.used + count
        if used > self._peak:
            self._peak = used
        if self._allowed - used < self._refill_below:  # Lease more before any call has to wait.
            self._refill_below = 0
            self.request_sync()

    def set_demand(self, waiting: int, reserved: bool) -> None:
        """`waiting` calls need a place. With `reserved`, one is kept for a starving tool."""
        self._waiting, self._reserved = waiting, reserved
        share, want = self._share, min(self.used + waiting, self._total)
        has_surplus = self.contended and self.used < share.held
        can_shrink = has_surplus and self._sized_for != (want, self.used, reserved)
        if can_shrink or (want > share.held and not share.short):
            self.request_sync()

    def request_sync(self) -> None:
        self._sync_needed.set()
        if not self._is_syncing:
            self._is_syncing = True
            self._pools.tasks.spawn(self._sync_forever())

    def on_notified(self) -> None:
        self._sync_needed.set()

    async def _sync_forever(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            self._sync_needed.clear()
            timeout_s = 0 if self._pools.store.down else _STORE_TIMEOUT_S
            fallback = loop.call_later(timeout_s, self._use_equal_share)
            try:
                await self._sync()
            finally:
                fallback.cancel()
            await asyncio.sleep(_MIN_SYNC_GAP_S)
            pause = self._renew_at - time.monotonic()
            if self.contended and time.monotonic() < self._hold_until:
                pause = _MIN_HOLD_S
            elif self._share.short:
                pause = min(pause, _RETRY_S)
            await wait_for_event(self._sync_needed, pause if self._has_entry(self._share) else None)

    def _use_equal_share(self) -> None:
        if self._fail_open and self._allowed < self._equal_share:
            self._allowed = self._equal_share
            self._pools.changed()

    def _has_entry(self, share: Share) -> bool:
        return bool(share.held or share.want or self._fail_open)

    async def _sync(self) -> None:
        pools, before = self._pools, self._share
        while True:
            began = time.monotonic()
            others, recorded = await self._read()
            renewing = began >= self._renew_at
            share, allowed, owed = self._resize(others, renewing)
            self._allowed = min(self._allowed, allowed)
            writing = renewing or share != (recorded or replace(share, held=0, want=0))
            if writing:
                share.until = self._now() + pools.lease_ms + int(self._linger_s * 1000)
            if await self._swap(others | {pools.owner: share} if writing else None):
                break
        grew = allowed > self._allowed or began >= self._valid_until
        self._share, self._allowed = share, allowed
        if share.held and not before.held:
            self._hold_until = time.monotonic() + _MIN_HOLD_S
        if writing:
            self._valid_until = began + pools.lease_ms * 0.0009
        if renewing:
            self._renew_at, self._peak = began + pools.lease_ms / 3000, self.used
        if grew or self.contended:
            pools.changed()
        else:
            self.set_demand(self._waiting, self._reserved)
        newly_short = share.short and not before.short
        if others and (owed or newly_short or (self.contended and share.held < before.held)):
            await pools.store.notify(self.key)

    def _resize(self, others: dict[str, Share], renewing: bool) -> tuple[Share, int, bool]:
        """Returns the next share, how much of it may be used, and whether it is owed more."""
        owner, old = self._pools.owner, self._share
        size = self._total = self._size or auto_size(others | {owner: old})
        self._equal_share = max(size // (len(others) + 1), 1)
        share = replace(old, want=min(self.used + self._waiting, size))
        self._sized_for = (share.want, self.used, self._reserved)
        if share.want and not old.want and not old.held:
            share.since = self._now()
        targets = divide(size, others | {owner: share})
        # Executors lease half of the unwanted places in advance, and leave half for newcomers.
        goal = targets[owner] + (ahead := (size - sum(targets.values())) // (2 * len(targets)))
        self.contended = any(other.short for other in others.values())
        if not self.contended:
            goal = max(goal, min(old.held, self._peak) if renewing else old.held)
        elif self._reserved or time.monotonic() < self._hold_until:
            goal = max(goal, min(old.held, self.used + 1 if self._reserved else 1))
        allowed = max(min(goal, size - sum(other.held for other in others.values())), 0)
        share.held = max(allowed, self.used)
        if bool(share.held) != bool(old.held):
            share.since = self._now()
        self._refill_below = min(ahead, allowed - self.used) // 4
        return share, allowed, share.held < targets[owner]

    async def leave(self) -> None:
        """Gives the share back, except for the places that a rate limit still counts."""
        while self._has_entry(self._share):
            others, _ = await self._read()
            latest_now = self._now() + min(self._round_trip_ms, self._pools.lease_ms)
            until = latest_now + int(self._linger_s * 1000)
            if self._linger_s and self.used:
                others[self._pools.owner] = Share(self.used, self.used, self._share.since, until)
            if await self._swap(others):
                if self.contended:
                    await self._pools.store.notify(self.key)
                return

    async def _read(self) -> tuple[dict[str, Share], Share | None]:
        """The other executors' live shares, and this executor's own, as last seen."""
        if self._seen is None:
            await self._swap(None)
        value, now = self._seen and self._seen.value, self._now()
        shares = PoolRecord.model_validate_json(value).shares if value else {}
        live = {owner: share for owner, share in shares.items() if share.until > now}
        return live, live.pop(self._pools.owner, None)

    async def _swap(self, shares: dict[str, Share] | None) -> bool:
        """Writes the shares, if given. Returns False if the record had changed since last seen."""
        old = new = self._seen.value if self._seen else None
        ttl_ms = 1
        if shares is not None:
            me = self._pools.owner
            shares = {o: s for o, s in shares.items() if o != me or self._has_entry(s)}
            new = encode(PoolRecord(shares=shares)) if shares else None
            ttl_ms = max([1, *(share.until - self._now() for share in shares.values())])
        asked_at = time.monotonic()
        self._seen = await self._pools.store.swap(self.key, old, new, ttl_ms, sync=False)
        self._clock_offset = self._seen.now - time.monotonic() * 1000
        self._round_trip_ms = ceil((time.monotonic() - asked_at) * 1000)
        return self._seen.value == new

    def _now(self) -> int:
        return int(time.monotonic() * 1000 + self._clock_offset)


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

    def get(
        self, name: str, size: int | None, linger_s: float = 0, fail_open: bool = False
    ) -> Pool:
        pool = Pool(self, name, size, linger_s, fail_open)
        return self._pools.setdefault(pool.key, pool)

    def start(self) -> None:
        self.tasks.spawn(self._listen())

    async def _listen(self) -> None:
        async for key in self.store.notifications():
            for name in self._pools if key is None else self._pools.keys() & {key}:
                self._pools[name].on_notified()

    async def close(self) -> None:
        await self.tasks.cancel()
        for pool in self._pools.values():
            self.tasks.spawn(pool.leave())
        await self.tasks.wait(0 if self.store.down else _STORE_TIMEOUT_S)
        await self.tasks.cancel()
