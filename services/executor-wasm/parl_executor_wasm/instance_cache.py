"""The agents' instances in memory: admitting them, snapshotting them and evicting them."""

import asyncio
import random
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from time import monotonic, perf_counter_ns
from typing import Any, Literal

from parl_executor_wasm import metrics, snapshot_format, steps
from parl_executor_wasm.compiler import CompiledModule
from parl_executor_wasm.instance import Instance
from parl_executor_wasm.runner import Runner
from parl_executor_wasm.snapshot_folder import SnapshotFolder
from parl_executor_wasm.snapshot_format import LastTurn, RunId
from parl_schemas.agents import Bounds
from parl_schemas.settings import Settings


class Stopwatch:
    """Adds up the time spent inside its `with` blocks."""

    __slots__ = ("ns",)

    def __init__(self) -> None:
        self.ns = 0

    def __enter__(self) -> None:
        self.ns -= perf_counter_ns()

    def __exit__(self, *error: object) -> None:
        self.ns += perf_counter_ns()


@dataclass(slots=True, eq=False)
class Slot:
    """One run's entry in the cache. It exists while the run has an instance or a holder."""

    run: RunId
    instance: Instance | None = None
    last: LastTurn | None = None
    restored: Literal["snapshot", "replay"] | None = None  # Until a reply reports it.
    stopwatch: Stopwatch = field(default_factory=Stopwatch)  # Reset by each reply.
    stats: dict[str, Any] = field(default_factory=dict)  # What the last reply reported.
    drop_on_release: bool = False
    used_at: float = 0
    holders: int = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def next_turn(self) -> int:
        return 0 if self.last is None else self.last.turn + 1


class InstanceCache:
    def __init__(self, settings: Settings, runner: Runner, snapshots: SnapshotFolder) -> None:
        self._settings = settings
        self._runner = runner
        self._snapshots = snapshots
        self._all: dict[RunId, Slot] = {}
        self._live: OrderedDict[Slot, None] = OrderedDict()  # The longest idle first.
        self._changed: dict[Slot, None] = {}  # Changed since their last snapshots.
        self._starting = 0
        self._admitting = asyncio.Lock()
        self._released = asyncio.Event()
        self._has_changed = asyncio.Event()

    def __len__(self) -> int:
        return len(self._live)

    @asynccontextmanager
    async def hold(self, run: RunId) -> AsyncIterator[Slot]:
        """Locks the run's slot, first come first served. Only the holder may touch the instance."""
        slot = self._all.get(run) or self._all.setdefault(run, Slot(run))
        slot.holders += 1
        try:
            async with slot.lock:
                try:
                    yield slot
                finally:
                    if slot.drop_on_release:
                        self.drop(slot)
        finally:
            slot.holders -= 1
            if not slot.holders and slot.instance is None:
                del self._all[run]
            self._released.set()

    async def start(self, slot: Slot, compiled: CompiledModule, bounds: Bounds) -> Instance:
        """Gives the slot a new instance, once the cache has room."""
        self.drop(slot)
        async with self._admitting:
            while len(self._live) + self._starting >= self._settings.wasm_max_instances:
                self._released.clear()
                if idle := next((each for each in self._live if not each.holders), None):
                    await self._evict(idle)
                else:
                    await self._released.wait()
            self._starting += 1
        try:
            slot.instance = await steps.start(self._runner, compiled, bounds)
        finally:
            self._starting -= 1
        self._live[slot], slot.used_at = None, monotonic()
        metrics.INSTANCES.inc()
        return slot.instance

    def advance(self, slot: Slot, last: LastTurn) -> None:
        slot.last, slot.used_at = last, monotonic()
        self._live.move_to_end(slot)
        if self._snapshots.enabled:
            self._changed[slot] = None
            self._has_changed.set()

    def drop(self, slot: Slot) -> None:
        instance, slot.instance = slot.instance, None
        slot.last, slot.restored, slot.drop_on_release = None, None, False
        if instance is not None:
            del self._live[slot]
            self._changed.pop(slot, None)
            metrics.INSTANCES.dec()
            self._runner.discard(instance.close, instance.memory_bytes)

    def destroy(self, share: float, seed: int) -> int:
        """An instance that is in use is dropped as soon as its holder releases it."""
        live = sorted((s for s in self._live if not s.drop_on_release), key=lambda slot: slot.run)
        chosen = random.Random(seed).sample(live, round(len(live) * min(max(share, 0), 1)))
        for slot in chosen:
            slot.drop_on_release = True
            if not slot.holders:
                self.drop(slot)
                del self._all[slot.run]
        self._released.set()
        return len(chosen)

    async def keep_saving(self) -> None:
        """If a round takes longer than the interval, the next pause is as long as that round."""
        took = 0.0
        while True:
            await self._has_changed.wait()
            await asyncio.sleep(max(self._settings.snapshot_interval_ms / 1000, took))
            self._has_changed.clear()
            began = monotonic()
            await self.save()
            took = monotonic() - began

    async def save(self) -> None:
        """Snapshots the changed instances. An instance in mid-turn is left for the next round."""
        for slot in list(self._changed):
            if slot.holders:
                self._has_changed.set()
            elif slot in self._changed:
                async with self.hold(slot.run):
                    written = await self._capture(slot)
                if written is not None:
                    await written

    async def keep_evicting(self) -> None:
        idle_s = self._settings.wasm_idle_ms / 1000
        while True:
            oldest = next((each for each in self._live if not each.holders), None)
            if oldest is None:
                await asyncio.sleep(idle_s)
            elif (left := oldest.used_at + idle_s - monotonic()) > 0:
                await asyncio.sleep(left)
            else:
                await self._evict(oldest)
                await asyncio.sleep(0)

    async def close(self) -> None:
        for slot in list(self._live):
            async with self.hold(slot.run) as held:
                self.drop(held)

    async def _evict(self, slot: Slot) -> None:
        async with self.hold(slot.run):
            if (written := await self._capture(slot)) is not None:
                await written  # So that a burst of evictions can't pile up copies.
            self.drop(slot)

    async def _capture(self, slot: Slot) -> Awaitable[None] | None:
        """Copies the instance's state. Returns the write, for which the slot need not be held."""
        if slot not in self._changed or slot.instance is None or slot.last is None:
            return None
        with suppress(OSError):  # Such as running out of file descriptors.
            work = snapshot_format.capture(slot.instance, slot.run, slot.last)
            snapshot = await self._runner.run(work)
            del self._changed[slot]
            return self._snapshots.write(slot.run, snapshot)
        return None
