"""A call that an executor has accepted, and the queue in which tenants' calls take turns."""

import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from heapq import heapify, heappop, heappush
from itertools import count
from typing import cast

from parl_infra.poison import CrashMarker
from parl_schemas.codec import read_call
from parl_schemas.messages import Call, Withdraw
from parl_schemas.records import Result

_sequence = count()

AttemptId = tuple[str, str, str, int]


def attempt_id(record: Call | Withdraw) -> AttemptId:
    return record.tenant, record.request_id, record.call, record.attempt


@dataclass(slots=True, eq=False, repr=False)
class PendingCall:
    _call: Call | None
    _done: Callable[[Result | None], None]
    rank: float  # A lower rank goes first.
    _data: bytes | None  # The encoded call, if it came from Kafka.
    tenant: str = field(init=False)
    alone: bool | None = field(init=False)  # The call may not be batched with others.
    order: int = field(default_factory=_sequence.__next__)  # Breaks ties of rank.
    arrived: float = 0.0
    open: bool = True  # Neither finished nor dropped.
    started: bool = False
    has_lock_turn: bool = False
    on_drop: Callable[["PendingCall"], None] | None = None  # Removes the call from where it waits.
    crash_marker: CrashMarker | None = None  # Set only for a call that may have killed a process.

    def __post_init__(self) -> None:
        call = self.call
        self.tenant, self.alone = call.tenant, call.alone

    @property
    def call(self) -> Call:
        if self._call is None:
            self._call = cast(Call, read_call(self._data))
        return self._call

    def compact(self) -> None:
        """Keeps only the encoded call, which takes a fraction of the memory."""
        if self._data is not None:
            self._call = None

    def finish(self, result: Result | None) -> None:
        if self.open:
            self.open = False
            self._end(result)

    def add_done_hook(self, hook: Callable[[], None]) -> None:
        """Calls `hook` when the call ends, whether by a result or by being dropped."""
        done = self._done

        def both(result: Result | None) -> None:
            done(result)
            hook()

        self._done = both

    def _end(self, result: Result | None) -> None:
        self._done(result)
        self._call = self._data = self.on_drop = None

    def drop(self) -> None:
        """Ends the call with no result, unless it has started."""
        if self.open and not self.started:
            self.open = False
            if self.on_drop is not None:
                self.on_drop(self)
            self._end(None)


@dataclass(slots=True)
class _TenantQueue:
    """One tenant's calls, by rank. Dropped calls are removed from the heap lazily."""

    heap: list[tuple[float, int, PendingCall]] = field(default_factory=list)
    size: int = 0
    turn: int = field(default_factory=_sequence.__next__)


class Queue:
    _COMPACT_PAST = 64

    def __init__(self, on_drop: Callable[[], None] = lambda: None) -> None:
        self.size = 0
        self._on_drop = on_drop
        self._tenants: OrderedDict[str, _TenantQueue] = OrderedDict()

    def add(self, pending: PendingCall) -> None:
        queue = self._tenants.get(pending.tenant)
        if queue is None:
            queue = self._tenants[pending.tenant] = _TenantQueue()
        heappush(queue.heap, (pending.rank, pending.order, pending))
        pending.on_drop, pending.started = self._forget, False
        pending.arrived = pending.arrived or time.monotonic()
        queue.size += 1
        self.size += 1
        if self.size > self._COMPACT_PAST:
            pending.compact()

    def next_tenant(self) -> tuple[int, str]:
        """The next tenant's turn number, which is comparable among queues, and its name."""
        tenant = next(iter(self._tenants))
        return self._tenants[tenant].turn, tenant

    def end_turn(self, tenant: str) -> None:
        self._tenants[tenant].turn = next(_sequence)
        self._tenants.move_to_end(tenant)

    def count(self, tenant: str) -> int:
        return self._tenants[tenant].size if tenant in self._tenants else 0

    def first(self, tenant: str) -> PendingCall:
        heap = self._tenants[tenant].heap
        while not heap[0][2].open:
            heappop(heap)
        return heap[0][2]

    def take(self, tenant: str, most: int = 1) -> list[PendingCall]:
        """Removes the tenant's first call, and those after it that may share its batch."""
        batch: list[PendingCall] = []
        while len(batch) < most and tenant in self._tenants:
            pending = self.first(tenant)
            if pending.alone and batch:
                break
            heappop(self._tenants[tenant].heap)
            self._remove(pending)
            batch.append(pending)
            if pending.alone:
                break
        return batch

    def take_all(self) -> list[PendingCall]:
        batch = []
        while self._tenants:
            batch += self.take(self.next_tenant()[1])
        return batch

    def _forget(self, pending: PendingCall) -> None:
        queue = self._tenants[pending.tenant]
        self._remove(pending)
        if len(queue.heap) > 2 * queue.size:
            queue.heap = [entry for entry in queue.heap if entry[2].open]
            heapify(queue.heap)
        self._on_drop()

    def _remove(self, pending: PendingCall) -> None:
        queue, pending.on_drop = self._tenants[pending.tenant], None
        queue.size -= 1
        self.size -= 1
        if not queue.size:
            del self._tenants[pending.tenant]
