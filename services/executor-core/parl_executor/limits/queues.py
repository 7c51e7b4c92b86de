"""A call in an executor's hands, and the queue of a tool: tenants in turn, each by rank."""

import time
from collections import OrderedDict
from collections.abc import Callable
from heapq import heapify, heappop, heappush
from itertools import count
from typing import Protocol, cast

from parl_infra.poison import CrashMarker
from parl_schemas.codec import read_call
from parl_schemas.messages import Call
from parl_schemas.records import Result

_ticks = count()


class Holder(Protocol):
    def forget(self, ticket: "Ticket") -> None: ...


class Ticket:
    __slots__ = (
        "_call",
        "_data",
        "_done",
        "alone",
        "arrived",
        "flight",
        "mark",
        "open",
        "order",
        "queue",
        "rank",
        "started",
        "tenant",
        "ushered",
    )

    def __init__(
        self, call: Call, done: Callable[[Result | None], None], rank: float, data: bytes | None
    ) -> None:
        """A lower rank goes first. `data` is the call's record, if it came as one."""
        self._call: Call | None = call
        self._data = data
        self._done = done
        self.tenant = call.tenant
        self.alone = call.alone
        self.rank = rank
        self.order = next(_ticks)
        self.arrived = 0.0
        self.open = True
        self.started = False
        self.ushered = False  # Its turn at a lock has come.
        self.queue: Queue | None = None
        self.flight: Holder | None = None
        self.mark: CrashMarker | None = None  # Only a suspect has one.

    @property
    def call(self) -> Call:
        if self._call is None:
            self._call = cast(Call, read_call(self._data))
        return self._call

    def shelve(self) -> None:
        """Keep only the bytes, which take a fraction of the memory."""
        if self._data is not None:
            self._call = None

    def finish(self, result: Result | None) -> None:
        if self.open:
            self.open = False
            self._end(result)

    def then(self, hook: Callable[[], None]) -> None:
        """Also do this, however it ends."""
        done = self._done

        def both(result: Result | None) -> None:
            done(result)
            hook()

        self._done = both

    def _end(self, result: Result | None) -> None:
        self._done(result)
        self._call = self._data = self.flight = None

    def drop(self) -> None:
        """End it with no result, unless it has started."""
        if self.open and not self.started:
            self.open = False
            if (holder := self.queue or self.flight) is not None:
                holder.forget(self)
            self._end(None)


class _Line:
    """One tenant's tickets. Those that were dropped stay in the heap for a while."""

    __slots__ = ("heap", "size", "turn")

    def __init__(self) -> None:
        self.heap: list[tuple[float, int, Ticket]] = []
        self.size = 0
        self.turn = next(_ticks)


class Queue:
    _SHELVE_PAST = 64

    def __init__(self, shrunk: Callable[[], None] = lambda: None) -> None:
        """`shrunk` is called when a ticket is dropped."""
        self.size = 0
        self._shrunk = shrunk
        self._lines: OrderedDict[str, _Line] = OrderedDict()

    def add(self, ticket: Ticket) -> None:
        line = self._lines.get(ticket.tenant)
        if line is None:
            line = self._lines[ticket.tenant] = _Line()
        heappush(line.heap, (ticket.rank, ticket.order, ticket))
        ticket.queue, ticket.arrived, ticket.started = (
            self,
            ticket.arrived or time.monotonic(),
            False,
        )
        line.size += 1
        self.size += 1
        if self.size > self._SHELVE_PAST:
            ticket.shelve()

    def whose_turn(self) -> tuple[int, str]:
        """Since when the next tenant has waited, comparably among queues, and its name."""
        tenant = next(iter(self._lines))
        return self._lines[tenant].turn, tenant

    def end_turn(self, tenant: str) -> None:
        self._lines[tenant].turn = next(_ticks)
        self._lines.move_to_end(tenant)

    def count(self, tenant: str) -> int:
        return self._lines[tenant].size if tenant in self._lines else 0

    def first(self, tenant: str) -> Ticket:
        heap = self._lines[tenant].heap
        while not heap[0][2].open:
            heappop(heap)
        return heap[0][2]

    def take(self, tenant: str, most: int = 1) -> list[Ticket]:
        """The tenant's first ticket and, unless it goes alone, those that may go with it."""
        tickets: list[Ticket] = []
        while len(tickets) < most and tenant in self._lines:
            ticket = self.first(tenant)
            if ticket.alone and tickets:
                break
            heappop(self._lines[tenant].heap)
            self._remove(ticket)
            tickets.append(ticket)
            if ticket.alone:
                break
        return tickets

    def take_all(self) -> list[Ticket]:
        tickets = []
        while self._lines:
            tickets += self.take(self.whose_turn()[1])
        return tickets

    def forget(self, ticket: Ticket) -> None:
        line = self._lines[ticket.tenant]
        self._remove(ticket)
        if len(line.heap) > 2 * line.size:
            line.heap = [entry for entry in line.heap if entry[2].open]
            heapify(line.heap)
        self._shrunk()

    def _remove(self, ticket: Ticket) -> None:
        line, ticket.queue = self._lines[ticket.tenant], None
        line.size -= 1
        self.size -= 1
        if not line.size:
            del self._lines[ticket.tenant]
