"""Decides which call starts next. A request takes a place in all of its pools at once, or in none.

Among the tools whose pools have room, the tenant that has waited longest has the turn, and spends
it on its call of the lowest rank.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable

from parl_executor.limits.pools import Pool, Pools
from parl_executor.limits.queues import Queue, Ticket
from parl_executor.tool import Tool
from parl_infra.ports import Store
from parl_infra.tasks import Crash
from parl_schemas.settings import Settings

# A request has reached its server by its end, or is taken to have this long after its start.
_TRANSIT_S = 0.1
_TIMER_ERROR_S = 0.002
_PLENTY = 16  # With so many places spare, the order of calls makes no difference.
_MISSES = 3
_STORE_RETRY_S = 0.1
_STUCK_S = 0.1  # A lane that waits so long for one pool leaves its other places to others.


class Lane:
    """One tool's queue and limits."""

    def __init__(self, tool: Tool, pools: Pools, settings: Settings) -> None:
        name, profile = tool.spec.name, tool.spec.profile
        self.tool = tool
        self.queue = Queue(pools.changed)
        self.batch_size = (profile.batch_size or settings.tool_batch_size) if tool.bulk else 1
        self.needs_store = profile.ledgered or profile.lock is not None
        self.running = 0
        self.held = [
            pools.get(f"resource:{resource}", settings.resources.get(resource, 1))
            for resource in sorted(set(profile.resources))
        ]
        if profile.max_concurrency is not None:
            self.held.append(pools.get(f"tool:{name}", profile.max_concurrency))
        # A rate is a pool too: N places, each of which is free again a second after its use.
        self.rate: Pool | None = None
        self.period_s = max(1 / (profile.max_qps or 1), 1) + _TIMER_ERROR_S
        if profile.max_qps is not None:
            places = max(int(profile.max_qps), 1)
            self.rate = pools.get(f"rate:{name}", places, self.period_s + _TRANSIT_S)
        self.own = [*self.held, self.rate] if self.rate else self.held
        self.free = not self.own and self.batch_size == 1
        self.misses = 0
        self.blocker: Pool | None = None
        self.stuck_at = 0.0
        self._always_lacked: set[Pool] | None = None

    def lacks(self, pools: list[Pool]) -> None:
        """A miss is a time in which each pool had room, but never all of them together."""
        always = self._always_lacked
        always = set(pools) if always is None else always.intersection(pools)
        self.misses += not always
        self._always_lacked = always or set(pools)
        if self.blocker not in pools or self.misses >= _MISSES:
            self.blocker, self.stuck_at = pools[0], time.monotonic() + _STUCK_S

    def served(self) -> None:
        self.misses, self.blocker, self._always_lacked = 0, None, None


class Pass:
    """The places of one request."""

    __slots__ = ("_began", "_cooling", "_count", "_gates", "_lane")

    def __init__(self, gates: "Gates", lane: Lane, count: int) -> None:
        self._gates, self._lane, self._count = gates, lane, count
        self._cooling: asyncio.TimerHandle | None = None
        self._began = 0.0
        lane.running += 1
        gates.watermark.take(count)
        for pool in lane.own:
            pool.take()

    def use(self) -> None:
        """The request is about to be made."""
        if self._lane.rate is not None:
            self._began = time.monotonic()
            self._cool(_TRANSIT_S)

    def give_back(self) -> None:
        lane = self._lane
        lane.running -= 1
        self._gates.watermark.used -= self._count
        for pool in lane.held:
            pool.used -= 1
        if self._cooling is None:
            if lane.rate is not None:
                lane.rate.used -= 1
        elif time.monotonic() - self._began < _TRANSIT_S:
            self._cooling.cancel()
            self._cool(0)
        self._gates.released(lane)

    def _cool(self, extra_s: float) -> None:
        loop = asyncio.get_running_loop()
        self._cooling = loop.call_later(self._lane.period_s + extra_s, self._cooled)

    def _cooled(self) -> None:
        assert self._lane.rate is not None
        self._lane.rate.used -= 1
        self._gates.released(self._lane)


class Gates:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        crash: Crash,
        start: Callable[[Lane, list[Ticket], Pass], None],
    ) -> None:
        self.pools = Pools(store, settings.lease_ms, crash, self._wake)
        limit = settings.global_concurrency_limit
        self.watermark = self.pools.get("all", None if limit == "auto" else limit, soft=True)
        self.closed = False
        self._held = False
        self._store = store
        self._crash = crash
        self._start = start
        self._batch_wait_s = settings.batch_wait_ms / 1000
        self._waiting: dict[Lane, None] = {}
        self._asked: set[Pool] = set()  # Those to tell how things stand after the next pass.
        self._woken = False
        self._timer: asyncio.TimerHandle | None = None

    def open(self) -> None:
        self.pools.start()
        self.watermark.stir()

    def close(self) -> None:
        self.closed = True
        self._wake()

    def hold(self, held: bool) -> None:
        """While it is held, nothing starts."""
        self._held = held
        self._wake()

    def is_clear(self, lane: Lane) -> bool:
        """Whether a call needs only a place under the watermark, and may take it out of turn."""
        if not lane.free or self._woken or lane.queue.size or self.closed or self._held:
            return False
        return self.watermark.spare > _PLENTY and not (lane.needs_store and self._store.down)

    def enter(self, lane: Lane, ticket: Ticket) -> None:
        if self.is_clear(lane):
            ticket.started = True
            self._start(lane, [ticket], Pass(self, lane, 1))
            return
        lane.queue.add(ticket)
        self._waiting[lane] = None
        self._wake()

    def leave(self) -> None:
        """For a call that took only a place under the watermark."""
        self.watermark.used -= 1
        if self._waiting or self.watermark.contended:
            self._wake()

    def released(self, lane: Lane) -> None:
        if (
            self._waiting
            or self.watermark.contended
            or (lane.own and any(pool.contended for pool in lane.own))
        ):
            self._asked.update(lane.own)
            self._wake()

    def _wake(self) -> None:
        # Soon rather than now, so that calls that arrive together are ranked and batched together.
        if not self._woken:
            self._woken = True
            asyncio.get_running_loop().call_soon(self._admit)

    def _admit(self) -> None:
        self._woken = False
        if self.closed or self._held:
            for pool in {self.watermark, *self._asked}:  # Other executors can use its places.
                pool.ask(0, False)
            return
        try:
            while True:
                ready, saved, again_s = self._survey()
                if not ready:
                    break
                self._start_one(ready)
                if len(self._waiting) == 1 and ready[0].free:
                    self._start_rest(ready[0])
            self._ask(saved)
        except Exception as error:  # A callback's would only be logged, and every call stall.
            self._crash(error)
            return
        if self._timer is not None:
            self._timer.cancel()
        self._timer = (
            asyncio.get_running_loop().call_later(again_s, self._wake) if again_s else None
        )

    def _survey(self) -> tuple[list[Lane], Counter[Pool], float | None]:
        """The lanes that may start a request, the places that are saved for starving ones, and
        how soon to look again."""
        ready: list[Lane] = []
        saved: Counter[Pool] = Counter()
        delays = []
        for lane in sorted(self._waiting, key=lambda lane: lane.misses < _MISSES):
            if not lane.queue.size:
                del self._waiting[lane]
                lane.served()
            elif (delay := self._delay(lane, lane.queue.whose_turn()[1])) > 0:
                delays.append(max(delay, 0.001))
            else:
                pools = [*lane.own, self.watermark]
                lacking = [pool for pool in pools if pool.spare <= saved.get(pool, 0)]
                if lacking:
                    lane.lacks(lacking)
                    if lane.misses >= _MISSES:
                        # In the same order for every tool, so that no two can block each other.
                        saved.update(pools[: pools.index(lacking[0])])
                    elif lane.stuck_at > time.monotonic() and any(pool.contended for pool in pools):
                        delays.append(_STUCK_S)
                elif lane.misses >= _MISSES:
                    return [lane], saved, None
                else:
                    ready.append(lane)
        return ready, saved, min(delays, default=None)

    def _delay(self, lane: Lane, tenant: str) -> float:
        if lane.needs_store and self._store.down:
            return _STORE_RETRY_S  # It would only take a place from a call that can run.
        if lane.batch_size == 1 or not lane.running or lane.queue.count(tenant) >= lane.batch_size:
            return 0
        first = lane.queue.first(tenant)
        return 0 if first.alone else first.arrived + self._batch_wait_s - time.monotonic()

    def _start_one(self, ready: list[Lane]) -> None:
        lane = min(ready, key=lambda lane: lane.queue.whose_turn())
        tenant = lane.queue.whose_turn()[1]
        for other in ready:  # Or a tenant would get a turn for each tool that shares a pool.
            if other.queue.count(tenant):
                other.queue.end_turn(tenant)
        if len(ready) > 1:
            own = (n for n in ready if n.queue.count(tenant) and self._delay(n, tenant) <= 0)
            lane = min(own, key=lambda lane: lane.queue.first(tenant).rank)
        tickets = lane.queue.take(tenant, min(lane.batch_size, self.watermark.spare))
        for ticket in tickets:
            ticket.started = True
        lane.served()
        self._start(lane, tickets, Pass(self, lane, len(tickets)))

    def _start_rest(self, lane: Lane) -> None:
        """With no other lane to weigh and no pool of its own, a survey for each call is waste."""
        queue = lane.queue
        for _ in range(min(queue.size, self.watermark.spare)):
            queue.end_turn(tenant := queue.whose_turn()[1])
            tickets = queue.take(tenant)
            tickets[0].started = True
            self._start(lane, tickets, Pass(self, lane, 1))

    def _ask(self, saved: Counter[Pool]) -> None:
        """A lane asks a pool for little more than its other pools would let it use."""
        waiting: Counter[Pool] = Counter()
        for lane in self._waiting:
            size, watermark = lane.batch_size, self.watermark
            spare = {pool: pool.spare for pool in lane.own} | {watermark: watermark.spare // size}
            stuck = lane.blocker is not None and lane.stuck_at < time.monotonic()
            for pool in spare:
                if stuck and pool is not lane.blocker:
                    continue
                others = (max(count, 0) + 1 for other, count in spare.items() if other is not pool)
                requests = min(-(-lane.queue.size // size), *others, lane.queue.size)
                waiting[pool] += requests * size if pool is watermark else requests
        for pool in {self.watermark, *self._asked, *waiting}:
            pool.ask(waiting.get(pool, 0), pool in saved)
        self._asked = {pool for lane in self._waiting for pool in lane.own}
