"""The runs that a host keeps only as snapshots while they wait, and the one timer for them all."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from heapq import heapify, heappop, heappush
from typing import NamedTuple

from parl_core.snapshots.dormant import read_header
from parl_infra.tasks import now_ms

_FIRED_AT_ONCE = 500
_HEAP_SLACK = 1.06  # A woken run's entry, with its snapshot, stays until the heap is rebuilt.

Entry = tuple[float, str, bytes, int, bool]
"""When the run's timer is due on the event loop's clock, its key, its snapshot, when it was added,
and whether it came from an earlier owner. An embedded engine keeps only the snapshot's header here.
It is a plain tuple, which the garbage collector stops tracking."""


class Inherited(NamedTuple):
    catalogs: set[str]  # The versions that the runs have pinned.
    watched: list[str]  # The runs whose events a client has asked for.


class DormantRuns:
    def __init__(self, fire: Callable[[str, int], None]) -> None:
        """`fire` gets a run's key, and the time that the run set its timer for."""
        self.entries: dict[str, Entry] = {}
        self.activities = Counter[int]()
        self._fire = fire
        self._heap: list[Entry] = []
        self._timer: asyncio.TimerHandle | None = None
        self._holds = 0

    def add(self, key: str, snapshot: bytes, due: float) -> None:
        entry = self.entries[key] = (due, key, snapshot, now_ms(), False)
        self.activities[read_header(snapshot).activity] += 1
        heappush(self._heap, entry)
        if self._heap[0] is entry:
            self._set_timer()

    def inherit(self, snapshots: Iterable[tuple[str, bytes]]) -> Inherited:
        """Adds an earlier owner's runs, by key."""
        now, clock = now_ms(), asyncio.get_running_loop().time()
        entries, heap, activities = self.entries, self._heap, []
        catalogs, watched = set(), []
        for key, snapshot in snapshots:
            _, timer_at, activity, has_watchers, catalog = read_header(snapshot)
            entry = entries[key] = (clock + (timer_at - now) / 1000, key, snapshot, now, True)
            heappush(heap, entry)
            activities.append(activity)
            catalogs.add(catalog)
            if has_watchers:
                watched.append(key)
        self.activities.update(activities)
        self._set_timer()
        return Inherited(set(map(bytes.decode, catalogs)), watched)

    def pop(self, key: str) -> Entry:
        entry = self.entries.pop(key)
        self.activities[read_header(entry[2]).activity] -= 1
        if len(self._heap) > len(self.entries) * _HEAP_SLACK:
            self._heap = [one for one in self._heap if self.entries.get(one[1]) is one]
            heapify(self._heap)
        return entry

    def inherited_at(self, key: str) -> int | None:
        """When the run was taken over, if it has been dormant ever since."""
        *_, added_at, is_inherited = self.entries[key]
        return added_at if is_inherited else None

    def added_since(self, since: int) -> list[str]:
        return [key for _, key, _, added_at, _ in self.entries.values() if added_at >= since]

    @contextmanager
    def timers_held(self) -> Iterator[None]:
        """Timers that come due meanwhile fire afterwards."""
        self._holds += 1
        self.stop_timer()
        try:
            yield
        finally:
            self._holds -= 1
            self._set_timer()

    def stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _set_timer(self) -> None:
        self.stop_timer()
        if self._heap and not self._holds:
            due = self._heap[0][0]
            self._timer = asyncio.get_running_loop().call_at(due, self._fire_due, due)

    def _fire_due(self, due: float) -> None:
        """A run stays dormant until its `Timer` comes back from the log."""
        now = max(due, asyncio.get_running_loop().time())  # A loop may call a little early.
        for _ in range(_FIRED_AT_ONCE):
            if not self._heap or self._heap[0][0] > now:
                break
            _, key, snapshot, *_ = entry = heappop(self._heap)
            if self.entries.get(key) is entry:
                self._fire(key, read_header(snapshot).timer_at)
        self._set_timer()
