"""One partition's state on the changelog: restoring it, and keeping it current.

A run that only waits goes dormant as its snapshot is taken, and is restored dormant.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from parl_core.machine import Run
from parl_core.snapshots import dormant
from parl_infra.fleet import FleetConnection
from parl_infra.kafka.cluster import partition_of
from parl_infra.tasks import now_ms
from parl_orchestrator.fleet.changelog import (
    DONE,
    MARKER,
    ChangelogState,
    EndedRuns,
    Marker,
    entries_of,
    forget_offsets,
    load_run,
    snapshot_of,
)
from parl_orchestrator.host import Host
from parl_schemas.codec import encode

_MARK_TTL_MS = 120_000  # A *mark* says that a run has ended, so that a duplicate can't restart it.
_SMALL_RUN_BYTES = 30_000
_MAX_INTERVALS = 600
_SHARE_OF_INTERVAL = 0.005  # For each partition.
_MAX_DELAY_UNDER_LOAD = 20  # Intervals.
_MARKS_PER_ENTRY = 1000
_COPIED_AT_ONCE = 500  # Calls and outcomes wait behind no more entries than this.


@dataclass(slots=True)
class _StoredSnapshot:
    names: list[str]
    size: int


class Checkpoints:
    def __init__(
        self,
        fleet: FleetConnection,
        partition: int,
        host: Host,
        claimed: ChangelogState,
        on_dormant: Callable[[Run], None],
    ) -> None:
        """Restores the host's runs from what was claimed."""
        self._fleet = fleet
        self._partition = partition
        self._host = host
        self._machine = machine = host.machine
        self._on_dormant = on_dormant
        self._epoch = claimed.epoch
        entries = claimed.entries
        self.marker = Marker.model_validate_json(entries.get(MARKER, b"{}"))
        self._changed: dict[str, tuple[int, float]] = {}  # Since which offset, and when.
        self._ended: dict[str, int] = {}
        self._stored: dict[str, _StoredSnapshot] = {}  # Not of a dormant run with one entry.

        marks = [
            (n, EndedRuns.model_validate_json(v)) for n, v in entries.items() if n.startswith(DONE)
        ]
        self._marks = deque(sorted(marks, key=lambda pair: pair[1].at))
        finished = machine.finished
        for _, group in self._marks:
            finished |= group.runs
        routing, count = fleet.catalog.known.routing, fleet.cluster.partitions(fleet.topics.runs)
        has_grown = routing is not None and routing.earlier
        self._inherited = {name: entries[name] for name, _ in marks}
        waiting = {}
        for key, data in entries.items():
            if key[:1] == "#":
                continue
            if has_grown and partition_of(key.partition("/")[2].encode(), count) != partition:
                continue
            if data[:1] != dormant.PREFIX:
                self._restore(key, entries)
            elif key not in finished:
                waiting[key] = data
            elif dormant.read_header(data).offset > finished[key]:
                del finished[key]
                waiting[key] = data
        self._inherited |= waiting
        self.restored_dormant = host.dormant.inherit(waiting.items())
        self._old_names = claimed.names
        self._is_stale = True  # The changelog lacks this marker, or has it under another epoch.

    def _restore(self, key: str, entries: dict[str, bytes]) -> None:
        run, names = load_run(key, entries)
        if run.offset > self._machine.finished.get(key, -2):
            self._machine.finished.pop(key, None)
            self._machine.runs[key] = run
            self._inherited |= {name: entries[name] for name in names}
            self._stored[key] = _StoredSnapshot(names, sum(len(entries[name]) for name in names))
            if dormant.is_idle(run):  # Its next snapshot makes it dormant.
                self._changed[key] = (self.marker.offset, time.monotonic())

    def wake(self, key: str) -> None:
        """Call it before a record is applied to a dormant run."""
        size = len(self._host.dormant.entries[key][2])
        self._stored.setdefault(key, _StoredSnapshot([key], size))
        self._host.wake(key)

    def record_applied(self, key: str, offset: int) -> None:
        """Notes that the record at this offset has been applied to this run."""
        if key in self._machine.runs:
            if key not in self._changed:
                self._changed[key] = (offset, time.monotonic())
        elif self._changed.pop(key, None) or key in self._stored:
            self._ended[key] = self._machine.finished.get(key, -1)
        elif self._machine.finished.get(key) == offset:
            self._ended[key] = offset

    def start_over(self, offset: int) -> None:
        """Resets the offsets, after Kafka has truncated the log to this offset."""
        self.marker, self._is_stale = Marker(offset=offset, sent=offset), True
        self._machine.finished.update(dict.fromkeys(self._machine.finished, -1))
        for key in list(self._host.dormant.entries):
            self.wake(key)
        for key, run in self._machine.runs.items():
            forget_offsets(run)
            self._changed[key] = (offset, 0)

    def has_changes(self, key: str) -> bool:
        return key in self._changed

    @property
    def has_inherited(self) -> bool:
        """Whether the last owner's entries are still in memory, for the next `write` to copy."""
        return bool(self._inherited)

    def is_behind(self, position: int) -> bool:
        return self._is_stale or self.marker.offset < position

    async def write(self, position: int, recorded_at: int, everything: bool = False) -> None:
        """`position` is the next offset to apply, and all commands before it are queued.

        `recorded_at` is when the store last held every outcome. `everything` is for an owner's
        last checkpoint.
        """
        fleet, before = self._fleet, self.marker
        expired = self._pop_expired_marks(recorded_at)
        if not (expired or everything or self.is_behind(position)):
            return

        # 1. Take the state now, with no await, so that it is exactly that of `position`.
        entries = self._capture(position, everything)
        entries += [(name, None) for name, _ in expired]
        resume = min((offset for offset, _ in self._changed.values()), default=position)
        marker = Marker(offset=resume, sent=max(position, self.marker.sent))
        marker.final = everything and marker.sent == position
        if not entries and marker == self.marker and not self._is_stale:
            return

        # 2. Commands. A snapshot that got ahead of them would wait for calls never sent.
        await fleet.flush()

        # 3. Snapshots and marks.
        await self._put(self._epoch, self._inherited.items())
        await self._put(self._epoch, entries)

        # 4. The marker, which commits the snapshots and marks.
        await self._put(self._epoch, [(MARKER, encode(marker))])
        if self.marker is before:  # Otherwise `start_over` has run meanwhile.
            self.marker, self._is_stale = marker, False
        self._inherited = {}

        # 5. Old epochs and expired marks. If a mark left memory sooner, a new run could take its
        # name, and the next owner could restore the mark and ignore that run.
        while self._old_names:
            epoch, names = self._old_names.popitem()
            await self._put(epoch, ((name, None) for name in names))
        finished = self._machine.finished
        for _, group in expired:
            for run, offset in group.runs.items():
                if finished.get(run) in (offset, -1):
                    del finished[run]

    async def _put(self, epoch: int, entries: Iterable[tuple[str, bytes | None]]) -> None:
        """Writes the entries in order, and waits until they are acknowledged."""
        outbox, topic, count = self._fleet.outbox, self._fleet.topics.changelog, 0
        for count, (name, value) in enumerate(entries, 1):
            outbox.send(topic, f"{epoch}/{name}".encode(), value, self._partition)
            if count % _COPIED_AT_ONCE == 0:
                await outbox.flush()
        if count % _COPIED_AT_ONCE:
            await outbox.flush()

    def _capture(self, position: int, everything: bool) -> list[tuple[str, bytes | None]]:
        entries: list[tuple[str, bytes | None]] = []
        ended, self._ended = self._ended, {}
        marked = [(key, offset) for key, offset in ended.items() if offset >= 0]
        for start in range(0, len(marked), _MARKS_PER_ENTRY):
            part = dict(marked[start : start + _MARKS_PER_ENTRY])
            name, group = f"{DONE}{max(part.values())}", EndedRuns(at=now_ms(), runs=part)
            self._marks.append((name, group))
            entries.append((name, encode(group)))
        for key in ended.keys() & self._stored.keys():
            entries += [(name, None) for name in reversed(self._stored.pop(key).names)]

        # Under load, snapshots are put off for a while. That costs only a longer replay, which
        # repeats no command. The oldest changes come first. A run that has paused is not put off,
        # since it is unlikely to end soon, and its snapshot frees its memory.
        now, interval = time.monotonic(), self._fleet.settings.snapshot_interval_ms / 1000
        runs, spent, overdue = self._machine.runs, False, now - interval * _MAX_DELAY_UNDER_LOAD
        for key, (_, since) in list(self._changed.items()):
            if not everything and now - since < interval:
                break
            run = runs[key]
            if not everything and (
                (spent and since > overdue and not _has_paused(run))
                or now - since < interval * _intervals_to_wait(run, self._stored.get(key))
            ):
                continue
            entries += self._take_snapshot(key, run)
            spent = time.monotonic() - now > interval * _SHARE_OF_INTERVAL
        return entries

    def _take_snapshot(self, key: str, run: Run) -> list[tuple[str, bytes | None]]:
        del self._changed[key]
        old, new = self._stored.pop(key, None), entries_of(run, snapshot := snapshot_of(run))
        if goes_dormant := self._host.may_go_dormant(key):
            self._on_dormant(run)
            self._host.make_dormant(key, snapshot)
        if not goes_dormant or len(new) > 1:
            self._stored[key] = _StoredSnapshot(list(new), sum(map(len, new.values())))
        unused = [(name, None) for name in (old.names if old else ()) if name not in new]
        return [*new.items(), *unused]

    def has_expired_marks(self, recorded_at: int) -> bool:
        before = recorded_at - min(_MARK_TTL_MS, self._fleet.settings.retention_ms // 2)
        return bool(self._marks) and self._marks[0][1].at < before

    def _pop_expired_marks(self, recorded_at: int) -> list[tuple[str, EndedRuns]]:
        expired = []
        while self.has_expired_marks(recorded_at):
            expired.append(self._marks.popleft())
        return expired


def _has_paused(run: Run) -> bool:
    return run.deadlines.paused_at is not None and dormant.is_idle(run)


def _intervals_to_wait(run: Run, old: _StoredSnapshot | None) -> float:
    """Intervals that a change may go without a snapshot, while the marker waits for it.

    Most runs end sooner and never need one. A large run waits in proportion to its size, or the
    bytes written for it would grow with the square of that.
    """
    size = max(run.estimated_bytes, old.size if old else 0)
    return min(max(size / _SMALL_RUN_BYTES, 1), _MAX_INTERVALS)
