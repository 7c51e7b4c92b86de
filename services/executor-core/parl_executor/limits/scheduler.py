"""Decides which call starts next. A request takes a place in all of its pools at once, or in none.

Among the tools whose pools have room, the tenant that has waited longest goes first, with its call
of the lowest rank. The watermark is the pool that limits the calls of all tools together.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable

from parl_executor.limits.pools import Pool, Pools
from parl_executor.limits.queues import PendingCall, Queue
from parl_executor.tool import Tool
from parl_infra.ports import Store
from parl_infra.tasks import Crash
from parl_schemas.settings import Settings

# A request counts as having reached its server when it ends, or this long after its start.
_TRANSIT_S = 0.1
_TIMER_ERROR_S = 0.002
_NO_QUEUE_ABOVE = 16  # With this many places available, the order of calls makes no difference.
_STARVING_MISSES = 3
_STORE_RETRY_S = 0.1
_STUCK_S = 0.1  # A tool that waits this long for one pool stops asking for its other pools.


class ToolGate:
    """One tool's queue, and the pools in which its requests need a place."""

    def __init__(self, tool: Tool, pools: Pools, settings: Settings) -> None:
        name, profile = tool.spec.name, tool.spec.profile
        self.tool = tool
        self.queue = Queue(pools.changed)
        self.batch_size = (profile.batch_size or settings.tool_batch_size) if tool.bulk else 1
        self.needs_store = profile.ledgered or profile.lock is not None
        self.running = 0
        self.concurrency_pools = [
            pools.get(f"resource:{resource}", settings.resources.get(resource, 1))
            for resource in sorted(set(profile.resources))
        ]
        if profile.max_concurrency is not None:
            self.concurrency_pools.append(pools.get(f"tool:{name}", profile.max_concurrency))
        # A rate is a pool too: N places, each of which is free again a second after its use.
        self.rate: Pool | None = None
        self.period_s = max(1 / (profile.max_qps or 1), 1) + _TIMER_ERROR_S
        if profile.max_qps is not None:
            places = max(int(profile.max_qps), 1)
            self.rate = pools.get(f"rate:{name}", places, self.period_s + _TRANSIT_S)
        self.pools = [*self.concurrency_pools, self.rate] if self.rate else self.concurrency_pools
        self.unlimited = not self.pools and self.batch_size == 1
        self.misses = 0
        self.blocker: Pool | None = None
        self.stuck_at = 0.0
        self._always_full: set[Pool] | None = None

    def note_shortage(self, pools: list[Pool]) -> None:
        """Counts a miss whenever each pool has had room at some time, but never all at once."""
        always = self._always_full
        always = set(pools) if always is None else always.intersection(pools)
        self.misses += not always
        self._always_full = always or set(pools)
        if self.blocker not in pools or self.misses >= _STARVING_MISSES:
            self.blocker, self.stuck_at = pools[0], time.monotonic() + _STUCK_S

    def reset_waiting(self) -> None:
        self.misses, self.blocker, self._always_full = 0, None, None


class Permit:
    """The places that one request holds in its tool's pools and under the watermark."""

    __slots__ = ("_began", "_count", "_gate", "_rate_timer", "_scheduler")

    def __init__(self, scheduler: "Scheduler", gate: ToolGate, count: int) -> None:
        self._scheduler, self._gate, self._count = scheduler, gate, count
        self._rate_timer: asyncio.TimerHandle | None = None
        self._began = 0.0
        gate.running += 1
        scheduler.watermark.take(count)
        for pool in gate.pools:
            pool.take()

    def start_rate_period(self) -> None:
        """Starts the period after which the request's place in the rate pool is free again."""
        if self._gate.rate is not None:
            self._began = time.monotonic()
            self._set_rate_timer(_TRANSIT_S)

    def release(self) -> None:
        gate = self._gate
        gate.running -= 1
        self._scheduler.watermark.used -= self._count
        for pool in gate.concurrency_pools:
            pool.used -= 1
        if self._rate_timer is None:
            if gate.rate is not None:
                gate.rate.used -= 1
        elif time.monotonic() - self._began < _TRANSIT_S:
            self._rate_timer.cancel()
            self._set_rate_timer(0)
        self._scheduler.on_release(gate)

    def _set_rate_timer(self, extra_s: float) -> None:
        loop = asyncio.get_running_loop()
        self._rate_timer = loop.call_later(self._gate.period_s + extra_s, self._free_rate_place)

    def _free_rate_place(self) -> None:
        assert self._gate.rate is not None
        self._gate.rate.used -= 1
        self._scheduler.on_release(self._gate)


class Scheduler:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        crash: Crash,
        start: Callable[[ToolGate, list[PendingCall], Permit], None],
    ) -> None:
        self.pools = Pools(store, settings.lease_ms, crash, self._schedule_soon)
        limit = settings.global_concurrency_limit
        self.watermark = self.pools.get("all", None if limit == "auto" else limit, fail_open=True)
        self.closed = False
        self._paused = False
        self._store = store
        self._crash = crash
        self._start = start
        self._batch_wait_s = settings.batch_wait_ms / 1000
        self._waiting: dict[ToolGate, None] = {}
        self._touched: set[Pool] = set()  # Pools that get their demand after the next pass.
        self._scheduled = False
        self._timer: asyncio.TimerHandle | None = None

    def open(self) -> None:
        self.pools.start()
        self.watermark.request_sync()

    def close(self) -> None:
        self.closed = True
        self._schedule_soon()

    def set_paused(self, paused: bool) -> None:
        """While the scheduler is paused, no call starts."""
        self._paused = paused
        self._schedule_soon()

    def can_skip_queue(self, gate: ToolGate) -> bool:
        """Whether a call needs only a place under the watermark, and may skip the queue."""
        if not gate.unlimited or gate.queue.size or self._scheduled or self.closed or self._paused:
            return False
        waits_for_store = gate.needs_store and self._store.down
        return self.watermark.available > _NO_QUEUE_ABOVE and not waits_for_store

    def submit(self, gate: ToolGate, pending: PendingCall) -> None:
        if self.can_skip_queue(gate):
            pending.started = True
            self._start(gate, [pending], Permit(self, gate, 1))
            return
        gate.queue.add(pending)
        self._waiting[gate] = None
        self._schedule_soon()

    def release_unqueued(self) -> None:
        """Ends a call that skipped the queue and has no `Permit`."""
        self.watermark.used -= 1
        if self._waiting or self.watermark.contended:
            self._schedule_soon()

    def on_release(self, gate: ToolGate) -> None:
        if (
            self._waiting
            or self.watermark.contended
            or (gate.pools and any(pool.contended for pool in gate.pools))
        ):
            self._touched.update(gate.pools)
            self._schedule_soon()

    def _schedule_soon(self) -> None:
        # Soon rather than now, so that calls that arrive together are ranked and batched together.
        if not self._scheduled:
            self._scheduled = True
            asyncio.get_running_loop().call_soon(self._schedule)

    def _schedule(self) -> None:
        self._scheduled = False
        if self.closed or self._paused:
            for pool in {self.watermark, *self._touched}:  # Frees the places for other executors.
                pool.set_demand(0, False)
            return
        try:
            while True:
                ready, reserved, again_s = self._scan()
                if not ready:
                    break
                self._start_one(ready)
                if len(self._waiting) == 1 and ready[0].unlimited:
                    self._start_rest(ready[0])
            self._report_demand(reserved)
        except Exception as error:  # asyncio would only log it, and every call would stall.
            self._crash(error)
            return
        if self._timer is not None:
            self._timer.cancel()
        self._timer = (
            asyncio.get_running_loop().call_later(again_s, self._schedule_soon) if again_s else None
        )

    def _scan(self) -> tuple[list[ToolGate], Counter[Pool], float | None]:
        """Returns the gates that may start a request, the places reserved for starving gates, and
        how soon to scan again."""
        ready: list[ToolGate] = []
        reserved: Counter[Pool] = Counter()
        delays = []
        for gate in sorted(self._waiting, key=lambda gate: gate.misses < _STARVING_MISSES):
            if not gate.queue.size:
                del self._waiting[gate]
                gate.reset_waiting()
            elif (delay := self._delay(gate, gate.queue.next_tenant()[1])) > 0:
                delays.append(max(delay, 0.001))
            else:
                pools = [*gate.pools, self.watermark]
                lacking = [pool for pool in pools if pool.available <= reserved.get(pool, 0)]
                if lacking:
                    gate.note_shortage(lacking)
                    if gate.misses >= _STARVING_MISSES:
                        # In the same order for every tool, so that no two can block each other.
                        reserved.update(pools[: pools.index(lacking[0])])
                    elif gate.stuck_at > time.monotonic() and any(pool.contended for pool in pools):
                        delays.append(_STUCK_S)
                elif gate.misses >= _STARVING_MISSES:
                    return [gate], reserved, None
                else:
                    ready.append(gate)
        return ready, reserved, min(delays, default=None)

    def _delay(self, gate: ToolGate, tenant: str) -> float:
        if gate.needs_store and self._store.down:
            return _STORE_RETRY_S  # The call would only take a place from one that can run.
        if gate.batch_size == 1 or not gate.running or gate.queue.count(tenant) >= gate.batch_size:
            return 0
        first = gate.queue.first(tenant)
        return 0 if first.alone else first.arrived + self._batch_wait_s - time.monotonic()

    def _start_one(self, ready: list[ToolGate]) -> None:
        gate = min(ready, key=lambda gate: gate.queue.next_tenant())
        tenant = gate.queue.next_tenant()[1]
        for other in ready:  # Or a tenant would get a turn for each tool that shares a pool.
            if other.queue.count(tenant):
                other.queue.end_turn(tenant)
        if len(ready) > 1:
            candidates = (n for n in ready if n.queue.count(tenant) and self._delay(n, tenant) <= 0)
            gate = min(candidates, key=lambda gate: gate.queue.first(tenant).rank)
        batch = gate.queue.take(tenant, min(gate.batch_size, self.watermark.available))
        for pending in batch:
            pending.started = True
        gate.reset_waiting()
        self._start(gate, batch, Permit(self, gate, len(batch)))

    def _start_rest(self, gate: ToolGate) -> None:
        """A shortcut for the only waiting tool, if it has no pools: needs no scan for each call."""
        queue = gate.queue
        for _ in range(min(queue.size, self.watermark.available)):
            queue.end_turn(tenant := queue.next_tenant()[1])
            batch = queue.take(tenant)
            batch[0].started = True
            self._start(gate, batch, Permit(self, gate, 1))

    def _report_demand(self, reserved: Counter[Pool]) -> None:
        """A tool asks each pool for little more than its other pools would let it use."""
        waiting: Counter[Pool] = Counter()
        for gate in self._waiting:
            size, watermark = gate.batch_size, self.watermark
            free = {pool: pool.available for pool in gate.pools}
            free[watermark] = watermark.available // size
            stuck = gate.blocker is not None and gate.stuck_at < time.monotonic()
            for pool in free:
                if stuck and pool is not gate.blocker:
                    continue
                others = (max(count, 0) + 1 for other, count in free.items() if other is not pool)
                requests = min(-(-gate.queue.size // size), *others, gate.queue.size)
                waiting[pool] += requests * size if pool is watermark else requests
        for pool in {self.watermark, *self._touched, *waiting}:
            pool.set_demand(waiting.get(pool, 0), pool in reserved)
        self._touched = {pool for gate in self._waiting for pool in gate.pools}
