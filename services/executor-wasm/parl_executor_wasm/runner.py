"""Shares the processor between guests and the event loop.

Work is a generator that yields wherever it may be paused; a guest yields at each tick of the
engine's clock. Work starts on the event loop, since most work ends sooner than a thread could take
it over. Longer work moves to threads, a slice at a time, and the job that has run least goes first.
So an endless loop delays only other long jobs.
"""

import asyncio
import os
import threading
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, wait
from itertools import count
from math import inf
from queue import PriorityQueue
from time import monotonic, sleep
from typing import Any, Generic, TypeVar

from parl_executor_wasm import engine, native
from parl_infra.garbage_collection import WorkClock

T = TypeVar("T")
Work = Generator[None, None, T]

_TICK_S = 0.004
_QUIET_TICKS = 50  # After this many ticks with no work, the clock stops.
_LOOP_SLICE_S = 0.004
_LOOP_BUDGET_S = 0.01  # For all work in one pass of the event loop.
_STALL_S = 0.04
_THREAD_SLICE_S = 0.01
_LARGE_BYTES = 64 << 20


class OutOfTime(Exception):
    pass


class _Job(Generic[T]):
    __slots__ = ("limit", "result", "spent", "work")

    result: T

    def __init__(self, work: Work[T], limit: float) -> None:
        self.work, self.limit = work, limit
        self.spent = 0.0

    def advance(self, seconds: float, cpu_time: Callable[[], float]) -> bool:
        """Returns whether the job has ended. Only its own CPU time counts against its limit."""
        began, until = cpu_time(), monotonic() + seconds
        try:
            while True:
                next(self.work)
                if self.spent + cpu_time() - began > self.limit:
                    raise OutOfTime
                if monotonic() >= until:
                    return False
        except StopIteration as end:
            self.result = end.value
            return True
        finally:
            self.spent += cpu_time() - began


class Runner:
    def __init__(self) -> None:
        self._engine = native.address_of(engine.engine())
        self._waiting: PriorityQueue[tuple[float, int, _Job[Any] | None, Future[bool]]]
        self._waiting = PriorityQueue()
        self._order = count()
        self._running = 0
        self._worked = False
        self._ticking = threading.Event()
        self._closed = False
        self._next_pass_scheduled = False
        self._loop_spent = 0.0
        self._deferred: deque[tuple[_Job[Any], asyncio.Future[bool]]] = deque()
        self._threads_only_until = 0.0
        self._threads: list[threading.Thread] = []
        self._cpu = WorkClock()
        self._cpu.start()
        threading.Thread(target=self._keep_ticking, name="parl-wasm-clock", daemon=True).start()

    def close(self) -> None:
        """The threads end once the work already submitted has ended."""
        self._closed = True
        self._ticking.set()

    async def run(self, work: Work[T], limit_ms: float = inf, *, off_loop: bool = False) -> T:
        """Raises `OutOfTime` past the limit. With `off_loop`, the work runs only in threads."""
        if self._closed:
            raise RuntimeError("the WASM runner is closed, and could not stop a guest")
        job = _Job(work, limit_ms / 1000)
        self._running += 1
        self._worked = True
        if not self._ticking.is_set():
            self._ticking.set()
        try:
            if off_loop:
                done = False
            elif self._loop_spent > _LOOP_BUDGET_S:
                done = await self._begin_later(job)
            else:
                done = self._begin(job)
            while not done:
                done = await self._in_thread(job)
            return job.result
        finally:
            self._running -= 1
            work.close()

    def discard(self, close: Callable[[], None], size: int) -> None:
        """Frees an instance. A large one is freed in a thread, as the kernel takes a while."""
        if size < _LARGE_BYTES:
            close()
        else:
            threading.Thread(target=close, name="parl-wasm-free").start()

    def _begin(self, job: _Job[T]) -> bool:
        began = monotonic()
        if began < self._threads_only_until:
            return False
        if not self._next_pass_scheduled:
            self._next_pass_scheduled = True
            asyncio.get_running_loop().call_soon(self._next_pass)
        try:
            return job.advance(_LOOP_SLICE_S, self._cpu.read)
        finally:
            self._loop_spent += monotonic() - began
            if job.spent > _STALL_S:
                # One instruction can fill a whole memory, and no tick stops it part way.
                self._threads_only_until = began + 10 * job.spent

    async def _begin_later(self, job: _Job[T]) -> bool:
        """Defers to a later pass of the event loop, so that a burst does not starve its I/O."""
        begun: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._deferred.append((job, begun))
        return await begun

    def _next_pass(self) -> None:
        self._next_pass_scheduled, self._loop_spent = False, 0.0
        while self._deferred and self._loop_spent <= _LOOP_BUDGET_S:
            job, begun = self._deferred.popleft()
            if not begun.cancelled():
                try:
                    begun.set_result(self._begin(job))
                except Exception as error:
                    begun.set_exception(error)

    async def _in_thread(self, job: _Job[T]) -> bool:
        if not self._threads:
            for _ in range(max(os.cpu_count() or 1, 2)):
                thread = threading.Thread(target=self._serve, name="parl-wasm", daemon=True)
                thread.start()
                self._threads.append(thread)
        slice_: Future[bool] = Future()
        self._waiting.put((job.spent, next(self._order), job, slice_))
        try:
            return await asyncio.wrap_future(slice_)
        except asyncio.CancelledError:
            if not slice_.cancel():
                wait([slice_])  # The caller is about to free what the thread is using.
            raise

    def _serve(self) -> None:
        while True:
            _, _, job, slice_ = self._waiting.get()
            if job is None:
                return
            if slice_.set_running_or_notify_cancel():
                try:
                    slice_.set_result(job.advance(_THREAD_SLICE_S, self._cpu.read))
                except Exception as error:
                    slice_.set_exception(error)
            del job, slice_

    def _keep_ticking(self) -> None:
        quiet = 0
        while self._running or not self._closed:
            sleep(_TICK_S)
            native.tick(self._engine)
            quiet, self._worked = 0 if self._worked or self._running else quiet + 1, False
            if quiet >= _QUIET_TICKS:
                self._ticking.clear()
                if not (self._running or self._closed):  # Either may have changed before `clear`.
                    self._ticking.wait()
                self._ticking.set()
                quiet = 0
        self._cpu.stop()
        for _ in self._threads:
            self._waiting.put((inf, next(self._order), None, Future()))
