"""The instances that are in memory: how many, for how long, and when each is snapshotted."""

import asyncio
import random
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from time import monotonic, perf_counter_ns
from typing import Any, Literal

from parl_executor_wasm import images, metrics, steps
from parl_executor_wasm.compiler import Program
from parl_executor_wasm.images import Answered, RunId
from parl_executor_wasm.instance import Instance
from parl_executor_wasm.runner import Runner
from parl_executor_wasm.snapshots import Snapshots
from parl_schemas.agents import Bounds
from parl_schemas.settings import Settings


class Stopwatch:
    """Adds up the time that is spent inside it."""

    __slots__ = ("ns",)

    def __init__(self) -> None:
        self.ns = 0

    def __enter__(self) -> None:
        self.ns -= perf_counter_ns()

    def __exit__(self, *error: object) -> None:
        self.ns += perf_counter_ns()


@dataclass(slots=True, eq=False)
class Resident:
    """A run, while it has an instance here or something is being done for it."""

    run: RunId
    instance: Instance | None = None
    last: Answered | None = None
    restored: Literal["snapshot", "replay"] | None = None  # And not yet reported.
    timed: Stopwatch = field(default_factory=Stopwatch)  # Likewise.
    figures: dict[str, Any] = field(default_factory=dict)  # As last reported.
    doomed: bool = False
    used_at: float = 0
    users: int = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def next_turn(self) -> int:
        return 0 if self.last is None else self.last.turn + 1


class Residents:
    def __init__(self, settings: Settings, runner: Runner, snapshots: Snapshots) -> None:
        self._settings = settings
        self._runner = runner
        self._snapshots = snapshots
        self._all: dict[RunId, Resident] = {}
        self._live: OrderedDict[Resident, None] = OrderedDict()  # The longest idle first.
        self._changed: dict[Resident, None] = {}  # Since their last snapshots.
        self._starting = 0
        self._admitting = asyncio.Lock()
        self._released = asyncio.Event()
        self._has_changed = asyncio.Event()

    def __len__(self) -> int:
        return len(self._live)

    @asynccontextmanager
    async def hold(self, run: RunId) -> AsyncIterator[Resident]:
        """One holder at a time, in the order of asking. Only a holder touches an instance."""
        resident = self._all.get(run) or self._all.setdefault(run, Resident(run))
        resident.users += 1
        try:
            async with resident.lock:
                try:
                    yield resident
                finally:
                    if resident.doomed:
                        self.drop(resident)
        finally:
            resident.users -= 1
            if not resident.users and resident.instance is None:
                del self._all[run]
            self._released.set()

    async def start(self, resident: Resident, program: Program, bounds: Bounds) -> Instance:
        """Gives it a new instance, once there is room."""
        self.drop(resident)
        async with self._admitting:
            while len(self._live) + self._starting >= self._settings.wasm_max_instances:
                self._released.clear()
                if idle := next((each for each in self._live if not each.users), None):
                    await self._evict(idle)
                else:
                    await self._released.wait()
            self._starting += 1
        try:
            resident.instance = await steps.start(self._runner, program, bounds)
        finally:
            self._starting -= 1
        self._live[resident], resident.used_at = None, monotonic()
        metrics.INSTANCES.inc()
        return resident.instance

    def advance(self, resident: Resident, last: Answered) -> None:
        """It has taken a turn."""
        resident.last, resident.used_at = last, monotonic()
        self._live.move_to_end(resident)
        if self._snapshots.enabled:
            self._changed[resident] = None
            self._has_changed.set()

    def drop(self, resident: Resident) -> None:
        instance, resident.instance = resident.instance, None
        resident.last, resident.restored, resident.doomed = None, None, False
        if instance is not None:
            del self._live[resident]
            self._changed.pop(resident, None)
            metrics.INSTANCES.dec()
            self._runner.discard(instance.close, instance.memory_bytes)

    def destroy(self, share: float, seed: int) -> int:
        """One that is in use goes as soon as it is let go."""
        live = sorted((each for each in self._live if not each.doomed), key=lambda each: each.run)
        chosen = random.Random(seed).sample(live, round(len(live) * min(max(share, 0), 1)))
        for resident in chosen:
            resident.doomed = True
            if not resident.users:
                self.drop(resident)
                del self._all[resident.run]
        self._released.set()
        return len(chosen)

    async def keep_saving(self) -> None:
        """With more than it can save in an interval, it rests for as long as it has worked."""
        took = 0.0
        while True:
            await self._has_changed.wait()
            await asyncio.sleep(max(self._settings.snapshot_interval_ms / 1000, took))
            self._has_changed.clear()
            began = monotonic()
            await self.save()
            took = monotonic() - began

    async def save(self) -> None:
        """Snapshots those that have changed. One that is in a turn is left for the next time."""
        for resident in list(self._changed):
            if resident.users:
                self._has_changed.set()
            elif resident in self._changed:
                async with self.hold(resident.run):
                    written = await self._capture(resident)
                if written is not None:
                    await written

    async def keep_evicting(self) -> None:
        idle_s = self._settings.wasm_idle_ms / 1000
        while True:
            oldest = next((each for each in self._live if not each.users), None)
            if oldest is None:
                await asyncio.sleep(idle_s)
            elif (left := oldest.used_at + idle_s - monotonic()) > 0:
                await asyncio.sleep(left)
            else:
                await self._evict(oldest)
                await asyncio.sleep(0)

    async def close(self) -> None:
        for resident in list(self._live):
            async with self.hold(resident.run) as held:
                self.drop(held)

    async def _evict(self, resident: Resident) -> None:
        async with self.hold(resident.run):
            if (written := await self._capture(resident)) is not None:
                await written  # So that a burst of evictions can't pile up copies.
            self.drop(resident)

    async def _capture(self, resident: Resident) -> Awaitable[None] | None:
        """Gives the write, which needs the instance no more."""
        if resident not in self._changed or resident.instance is None or resident.last is None:
            return None
        with suppress(OSError):  # It is out of file descriptors, say.
            work = images.capture(resident.instance, resident.run, resident.last)
            image = await self._runner.run(work)
            del self._changed[resident]
            return self._snapshots.write(resident.run, image)
        return None
