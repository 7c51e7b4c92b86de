"""The changelog: each partition's runs, as of a marker, under the epoch of their owner.

An owner's epoch is the offset of the claim that it writes before reading. It copies what it
restored into its own epoch, writes its marker, and only then deletes older epochs. So a frozen
owner that wakes can write only keys that nobody will trust. The keys are:

    claim                              every owner's claim
    EPOCH/#                            the marker
    EPOCH/TENANT/REQUEST_ID            a run's snapshot, or the names of its parts
    EPOCH/#part/OFFSET/N/TENANT/ID     a part of a large snapshot
    EPOCH/#done/OFFSET                 marks of the runs that ended before one checkpoint
"""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

from aiokafka.structs import TopicPartition

from parl_core import snapshots
from parl_core.machine import Run
from parl_core.snapshots.dormant import is_idle
from parl_infra.blobs import INLINE_BYTES
from parl_infra.fleet import FleetConnection
from parl_schemas.base import Versioned

CLAIM = b"claim"
MARKER = "#"
DONE = "#done/"
_BATCH, _WAIT_S = 2000, 0.1


class Marker(Versioned):
    offset: int = 0
    """Replay from here. The snapshots cover every record before it, and some after."""
    sent: int = 0
    """The commands of the records before this one were acknowledged."""
    final: bool = False
    """The owner stopped in good order, and applied no later record."""


class EndedRuns(Versioned):
    """Marks that these runs have ended, so that a duplicate submit can't restart them."""

    at: int
    runs: dict[str, int]
    """Each run's key, and the offset of its last record."""


def snapshot_of(run: Run) -> bytes:
    return snapshots.encode_dormant(run) if is_idle(run) else snapshots.encode_run(run)


def entries_of(run: Run, data: bytes) -> dict[str, bytes]:
    """For this snapshot. A large one is split into parts, so that it stays in Kafka and survives
    the loss of Redis. The entry that names the parts comes last."""
    if len(data) <= INLINE_BYTES:
        return {run.key: data}
    parts = {
        f"#part/{run.offset}/{index}/{run.key}": data[start : start + INLINE_BYTES]
        for index, start in enumerate(range(0, len(data), INLINE_BYTES))
    }
    return parts | {run.key: snapshots.encode_parts(list(parts))}


def dump_run(run: Run) -> dict[str, bytes]:
    return entries_of(run, snapshot_of(run))


def forget_offsets(run: Run) -> None:
    """Clears a run's offsets, for a move to another partition or after its log was truncated."""
    run.offset = -1
    for call in run.calls.by_id.values():
        call.dispatch_offset = None


def load_run(key: str, entries: dict[str, bytes]) -> tuple[Run, list[str]]:
    """The run, and the names of its entries."""
    found = snapshots.decode(entries[key])
    if isinstance(found, Run):
        return found, [key]
    run = snapshots.decode(b"".join(entries[name] for name in found))
    assert isinstance(run, Run)
    return run, [*found, key]


@dataclass(slots=True)
class ChangelogState:
    epoch: int
    entries: dict[str, bytes]  # Of the highest epoch that has a marker, by name within it.
    names: dict[int, list[str]]  # Of every epoch's entries.


async def claim(fleet: FleetConnection, partition: int) -> ChangelogState:
    while True:
        began = time.monotonic()
        epoch = await fleet.outbox.write(fleet.topics.changelog, partition, [(CLAIM, b'{"v":1}')])
        found = await read(fleet, partition, end=epoch)
        # After a slower read, compaction may have removed records from before the claim.
        if time.monotonic() - began < fleet.settings.compaction_lag_ms / 1000:
            return ChangelogState(epoch, found.entries, found.names)


async def read(fleet: FleetConnection, partition: int, end: int | None = None) -> ChangelogState:
    """The partition's state as its last owner left it. The epoch is the last claim's, or -1."""
    topic = fleet.topics.changelog
    if end is None:
        end = (await fleet.cluster.end_offsets(topic, [partition]))[partition]
    epochs: dict[bytes, dict[str, bytes]] = defaultdict(dict)
    epoch, tp = -1, TopicPartition(topic, partition)
    async with fleet.cluster.fetcher([topic]) as fetcher:
        fetcher.read(tp, 0)
        while fetcher.position(tp) < end:
            batch = []
            with suppress(TimeoutError):  # Compaction may have left no record up to the end.
                async with asyncio.timeout(_WAIT_S):
                    batch = (await fetcher.take(_BATCH))[tp]
            for _, _, offset, _, key, value in batch:
                if offset >= end:
                    break
                number, slash, name = (key or b"").partition(b"/")
                if key == CLAIM:
                    epoch = offset
                elif value is None:
                    epochs[number].pop(name.decode(errors="replace"), None)
                elif slash and number.isdigit():
                    epochs[number][name.decode()] = value
    found = {int(number): entries for number, entries in epochs.items() if entries}
    whole = [number for number, entries in found.items() if MARKER in entries]
    names = {number: list(entries) for number, entries in found.items()}
    return ChangelogState(epoch, found[max(whole)] if whole else {}, names)
