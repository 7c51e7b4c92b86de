"""Finds poison work, which kills its process, so that it is not redelivered for ever.

A first delivery costs nothing here. Redelivered work is a *suspect*, and has a crash marker in the
store while it runs. A marker that is still there at the next delivery shows that a process died.
Innocent work in that process has markers too, so later deliveries isolate the cause:

1. Marked work starts one piece at a time, a short gap apart. A piece whose process dies within its
   gap gets a strike.
2. A piece with a strike runs alone in its process. If the process dies again, the piece fails.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from time import monotonic

from parl_infra.ports import Store
from parl_infra.tasks import Crash, Tasks
from parl_schemas.agents import Turn
from parl_schemas.base import Record, Versioned
from parl_schemas.codec import encode
from parl_schemas.messages import PlanRequest
from parl_schemas.outcomes import ErrorCode
from parl_schemas.records import Cancel

_MARKER_TTL_MS = 3_600_000  # Longer than any wait between restarts.
_GAP_S = 0.1  # Grows tenfold with each further death, for work that is slow to kill.
_DRAIN_TIMEOUT_S = 25  # The longest wait for the process's other work to end.
_HEARTBEAT_TTL_MS = 1500
_MUST_ISOLATE, _POISON = 1, 2  # Counts of strikes.


class PoisonWork(Exception):
    def __init__(self, deaths: int) -> None:
        super().__init__(
            f"its process died each of the {deaths + 1} times that it ran, the last time with "
            "nothing else running; look for a crash, an exit or too much memory"
        )


class CrashMarker(Versioned):
    deaths: int = 0
    strikes: int = 0


def marker_key(run: Record, work: str) -> str:
    return f"tenant:{run.tenant}:suspect:{run.request_id}:{work}"


class PoisonDetector:
    def __init__(self, store: Store, crash: Crash) -> None:
        self.calls_running: Callable[[], int] = lambda: 0
        """How many tool calls the process is running. Work in `run` is counted apart."""
        self.set_paused: Callable[[bool], None] = lambda paused: None
        """Called with True when no other work may start, and with False when it may again."""
        self._running = 0
        self._store = store
        self._tasks = Tasks(crash)
        self._start_lock = asyncio.Lock()
        self._not_isolating = asyncio.Event()
        self._not_isolating.set()
        self._found_poison = False
        self._poisoned_runs: dict[str, PoisonWork] = {}  # A run's next record would kill too.

    @property
    def is_isolating(self) -> bool:
        """Whether other work must wait, which `run` does."""
        return not self._not_isolating.is_set()

    async def read_marker(self, name: str) -> CrashMarker:
        """The work's marker. Raises `PoisonWork` if it killed a process while running alone."""
        while True:
            value = await self._store.get(name)
            marker = CrashMarker.model_validate_json(value) if value else CrashMarker()
            if marker.strikes < _POISON:
                return marker
            if await self._store.get(f"{name}:alive") is None:
                self._found_poison = True
                raise PoisonWork(marker.deaths)
            await asyncio.sleep(0.2)  # After a rebalance, the previous owner may still run it.

    @asynccontextmanager
    async def monitoring(self, markers: dict[str, CrashMarker]) -> AsyncIterator[None]:
        """Keeps the markers while the work runs. A batch may hold only work with no deaths."""
        name, marker = next(iter(markers.items()))
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._clear, list(markers))
            if marker.strikes:
                await stack.enter_async_context(self._isolated(name, marker))
            elif marker.deaths > self._found_poison:  # Known poison explains one death.
                await stack.enter_async_context(self._staggered(name, marker))
            else:
                await asyncio.gather(*(self._write(n, m, 0) for n, m in markers.items()))
            yield

    @asynccontextmanager
    async def _staggered(self, name: str, marker: CrashMarker) -> AsyncIterator[None]:
        async def wait_out_gap() -> None:
            await asyncio.sleep(_GAP_S * 10 ** min(marker.deaths - 1, 3))
            await self._write(name, marker, 0)

        await self._start_lock.acquire()
        try:
            await self._write(name, marker, _MUST_ISOLATE)
        except BaseException:
            self._start_lock.release()
            raise
        gap = self._tasks.spawn(wait_out_gap())
        gap.add_done_callback(lambda _: self._start_lock.release())
        try:
            yield
        finally:
            gap.cancel()

    @asynccontextmanager
    async def _isolated(self, name: str, marker: CrashMarker) -> AsyncIterator[None]:
        async def heartbeat() -> None:
            while True:
                await asyncio.sleep(_HEARTBEAT_TTL_MS / 3000)
                await self._store.put(f"{name}:alive", b"1", _HEARTBEAT_TTL_MS)

        async with self._start_lock, AsyncExitStack() as stack:
            self._set_isolating(True)
            stack.callback(self._set_isolating, False)
            give_up = monotonic() + _DRAIN_TIMEOUT_S
            while (self._running or self.calls_running()) and monotonic() < give_up:
                await asyncio.sleep(0.02)
            await self._store.put(f"{name}:alive", b"1", _HEARTBEAT_TTL_MS)
            stack.callback(self._tasks.spawn(heartbeat()).cancel)
            await self._write(name, marker, _POISON)
            yield

    def _set_isolating(self, paused: bool) -> None:
        (self._not_isolating.clear if paused else self._not_isolating.set)()
        self.set_paused(paused)

    async def _write(self, name: str, marker: CrashMarker, strikes: int) -> None:
        await self._store.put(
            name, encode(CrashMarker(deaths=marker.deaths + 1, strikes=strikes)), _MARKER_TTL_MS
        )

    async def _clear(self, names: list[str]) -> None:
        """Also clears cancelled work's markers, since an orderly stop is not a death."""
        clearing = [self._tasks.spawn(self._store.put(n, encode(CrashMarker()), 1)) for n in names]
        await asyncio.wait(clearing)

    async def run(
        self, record: PlanRequest | Turn, name: str | None, work: Callable[[], Awaitable[None]]
    ) -> Cancel | None:
        """Runs a model request or an agent's turn. Only a suspect has a `name`, which is the same
        at each delivery. If the work is poison, gives the record that fails its run."""
        try:
            async with AsyncExitStack() as stack:
                if name is not None:
                    key = marker_key(record, name)
                    await stack.enter_async_context(
                        self.monitoring({key: await self.read_marker(key)})
                    )
                    if (known := self._poisoned_runs.get(record.key)) is not None:
                        raise known
                elif not self._not_isolating.is_set():
                    await self._not_isolating.wait()
                self._running += 1
                try:
                    await work()
                finally:
                    self._running -= 1
        except PoisonWork as poison:
            self._poisoned_runs[record.key] = poison
            what = "asking the model" if isinstance(record, PlanRequest) else "the agent's step"
            return Cancel.failing(record, ErrorCode.KILLS_PROCESS, f"{what} is deadly: {poison}")
        return None

    async def close(self) -> None:
        await self._tasks.wait(1)
        await self._tasks.cancel()
