"""Small asyncio tools: the clock, background tasks, and batching."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from typing import Any, Generic, NamedTuple, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def now_ms() -> int:
    return time.time_ns() // 1_000_000


async def wait_for_event(event: asyncio.Event, seconds: float | None) -> bool:
    """Waits for the event, and gives False if `seconds` pass first."""
    try:
        async with asyncio.timeout(seconds):
            await event.wait()
    except TimeoutError:
        return False
    return True


async def first_of(*work: Coroutine[Any, Any, Any]) -> None:
    """Runs until one coroutine ends, cancels the others, and raises any error of the first."""
    tasks = [asyncio.create_task(item) for item in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel(*tasks)
        for task in tasks:  # If two fail together, asyncio would log the other's traceback.
            if not task.cancelled():
                task.exception()
    for task in done:
        task.result()


async def cancel(*tasks: asyncio.Task[Any]) -> None:
    pending = {task for task in tasks if not task.done()}
    # Cancel repeatedly: on Python 3.11, `wait_for`, which aiokafka uses, can swallow a cancel.
    while pending:
        for task in pending:
            task.cancel()
        _, pending = await asyncio.wait(pending, timeout=0.2)


async def in_thread(items: Iterable[T]) -> AsyncIterator[T]:
    """Reads a blocking iterable, such as an SDK's stream, without holding up the event loop."""
    wrapped = ([item] for item in items)
    # Not the loop's own pool, which a few slow streams would fill.
    thread = ThreadPoolExecutor(1, "parl-stream")
    try:
        while found := await asyncio.wrap_future(thread.submit(lambda: next(wrapped, None))):
            yield found[0]
    finally:
        thread.shutdown(wait=False)


class Tasks:
    """Background tasks that end with their owner. A task's exception goes to `on_crash`.

    Each task starts with the context variables of `base`, or none, so that no caller's state
    reaches another's run.
    """

    def __init__(
        self, on_crash: Callable[[BaseException], None], base: Context | None = None
    ) -> None:
        self._new_context = Context if base is None else base.copy
        self._on_crash = on_crash
        self._running: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._running)

    def spawn(
        self, work: Coroutine[Any, Any, T], context: Context | None = None
    ) -> asyncio.Task[T]:
        context = self._new_context() if context is None else context
        task = asyncio.get_running_loop().create_task(work, context=context)
        self._running.add(task)
        task.add_done_callback(self._done)
        return task

    def _done(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()) is not None:
            self._on_crash(error)

    async def wait(self, seconds: float | None = None) -> None:
        """Waits for the tasks that are running now."""
        if self._running:
            await asyncio.wait(self._running, timeout=seconds)

    async def cancel(self) -> None:
        await cancel(*self._running)


class Crash:
    """Holds the first error of a background task, which ends the service: runs would stall."""

    def __init__(self) -> None:
        self.error: BaseException | None = None
        self._happened = asyncio.Event()
        self._listeners: list[Callable[[BaseException], None]] = []

    def __call__(self, error: BaseException) -> None:
        self.error = self.error or error
        self._happened.set()
        for listener in self._listeners:
            listener(self.error)

    def add_listener(self, listener: Callable[[BaseException], None]) -> None:
        self._listeners.append(listener)

    async def watch(self) -> None:
        await self._happened.wait()
        assert self.error is not None
        raise self.error


class Failed(NamedTuple):
    """A `Batcher`'s reply to one request that failed alone."""

    error: Exception


class Batcher(Generic[T, R]):
    """Serves requests in batches, one at a time. What arrives meanwhile makes the next batch,
    so a lone request never waits, and a busy caller pays for one round trip among many."""

    def __init__(self, serve: Callable[[list[T]], Awaitable[Sequence[R | Failed]]]) -> None:
        self._serve = serve
        self._queue: list[tuple[T, asyncio.Future[R]]] = []
        self._task: asyncio.Task[None] | None = None

    def __call__(self, request: T) -> asyncio.Future[R]:
        future: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._queue.append((request, future))
        if self._task is None:
            self._task = asyncio.create_task(self._drain())
        return future

    async def _drain(self) -> None:
        while self._queue:
            batch, self._queue = self._queue, []
            try:
                replies = await self._serve([request for request, _ in batch])
            except Exception as error:
                replies = [Failed(error)] * len(batch)
            for (_, future), reply in zip(batch, replies, strict=True):
                if future.done():
                    pass
                elif isinstance(reply, Failed):
                    future.set_exception(reply.error)
                else:
                    future.set_result(reply)
        self._task = None

    async def finish(self) -> None:
        if self._task is not None:
            await asyncio.shield(self._task)

    async def cancel(self) -> None:
        if self._task is not None:
            await cancel(self._task)
