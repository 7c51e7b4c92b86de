"""One partition's state on the changelog: restoring it, and keeping it current."""

import time
from collections import deque
from dataclasses import dataclass

from parl_core.machine import Machine, Run
from parl_infra.fleet import FleetConnection
from parl_infra.kafka.cluster import partition_of
from parl_infra.tasks import now_ms
from parl_orchestrator.fleet.changelog import (
    DONE,
    MARKER,
    ChangelogState,
    EndedRuns,
    Marker,
    dump_run,
    forget_offsets,
    load_run,
)
from parl_schemas.codec import encode

_MARK_TTL_MS = 120_000  # A *mark* says that a run has ended, so that a duplicate can't restart it.
_SMALL_RUN_BYTES = 30_000
_BYTES_PER_STEP = 300
_MAX_INTERVALS = 600
_SHARE_OF_INTERVAL = 0.005  # For each partition.
_MAX_DELAY_UNDER_LOAD = 20  # Intervals.
_MARKS_PER_ENTRY = 1000


@dataclass(slots=True)
class _StoredSnapshot:
    names: list[str]
    size: int


class Checkpoints:
    def __init__(
        self, fleet: FleetConnection, partition: int, machine: Machine, claimed: ChangelogState
    ) -> None:
        """Restores the machine from what was claimed."""
        self._fleet = fleet
        self._partition = partition
        self._machine = machine
        self._prefix = b"%d/" % claimed.epoch
        entries = claimed.entries
        self.marker = Marker.model_validate_json(entries.get(MARKER, b"{}"))
        self._changed: dict[str, tuple[int, float]] = {}  # Since which offset, and when.
        self._ended: dict[str, int] = {}
        self._stored: dict[str, _StoredSnapshot] = {}

        marks = [
            (n, EndedRuns.model_validate_json(v)) for n, v in entries.items() if n.startswith(DONE)
        ]
        self._marks = deque(sorted(marks, key=lambda pair: pair[1].at))
        for _, group in self._marks:
            machine.finished |= group.runs
        routing, count = fleet.catalog.known.routing, fleet.cluster.partitions(fleet.topics.runs)
        has_grown = routing is not None and routing.earlier
        for key in (name for name in entries if not name.startswith("#")):
            run, names = load_run(key, entries)
            has_moved = has_grown and partition_of(run.request_id.encode(), count) != partition
            if run.offset > machine.finished.get(key, -2) and not has_moved:
                machine.finished.pop(key, None)
                machine.runs[key] = run
                self._stored[key] = _StoredSnapshot(
                    names, sum(len(entries[name]) for name in names)
                )

        kept = [name for name, _ in marks] + [n for s in self._stored.values() for n in s.names]
        self._inherited: dict[str, bytes] | None = {name: entries[name] for name in kept}
        self._old_keys = claimed.old_keys
        self._is_stale = True  # The changelog lacks this marker, or has it under another epoch.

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
        for name, value in (*(self._inherited or {}).items(), *entries):
            self._put(name, value)
        await fleet.outbox.flush()

        # 4. The marker, which commits the snapshots and marks.
        self._put(MARKER, encode(marker))
        await fleet.outbox.flush()
        if self.marker is before:  # Otherwise `start_over` has run meanwhile.
            self.marker, self._is_stale = marker, False
        self._inherited = None

        # 5. Old epochs and expired marks. If a mark left memory sooner, a new run could take its
        # name, and the next owner could restore the mark and ignore that run.
        for key in self._old_keys:
            fleet.outbox.send(fleet.topics.changelog, key, None, self._partition)
        self._old_keys = []
        finished = self._machine.finished
        for _, group in expired:
            for run, offset in group.runs.items():
                if finished.get(run) in (offset, -1):
                    del finished[run]

    def _put(self, name: str, value: bytes | None) -> None:
        fleet = self._fleet
        fleet.outbox.send(
            fleet.topics.changelog, self._prefix + name.encode(), value, self._partition
        )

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
        # repeats no command. The oldest changes come first.
        now, interval = time.monotonic(), self._fleet.settings.snapshot_interval_ms / 1000
        for key, (_, since) in list(self._changed.items()):
            spent = time.monotonic() - now > interval * _SHARE_OF_INTERVAL
            if spent and now - since < interval * _MAX_DELAY_UNDER_LOAD and not everything:
                break
            run, old = self._machine.runs[key], self._stored.get(key)
            if everything or now - since >= interval * _intervals_to_wait(run, old):
                del self._changed[key]
                new = dump_run(run)
                entries += new.items()
                entries += [(name, None) for name in (old.names if old else ()) if name not in new]
                self._stored[key] = _StoredSnapshot(list(new), sum(map(len, new.values())))
        return entries

    def has_expired_marks(self, recorded_at: int) -> bool:
        before = recorded_at - min(_MARK_TTL_MS, self._fleet.settings.retention_ms // 2)
        return bool(self._marks) and self._marks[0][1].at < before

    def _pop_expired_marks(self, recorded_at: int) -> list[tuple[str, EndedRuns]]:
        expired = []
        while self.has_expired_marks(recorded_at):
            expired.append(self._marks.popleft())
        return expired


def _intervals_to_wait(run: Run, old: _StoredSnapshot | None) -> float:
    """Intervals that a change may go without a snapshot, while the marker waits for it.

    Most runs end sooner and never need one. A large run waits in proportion to its size, or the
    bytes written for it would grow with the square of that.
    """
    size = max(run.graph.size * _BYTES_PER_STEP + run.usage.result_bytes, old.size if old else 0)
    return min(max(size / _SMALL_RUN_BYTES, 1), _MAX_INTERVALS)
