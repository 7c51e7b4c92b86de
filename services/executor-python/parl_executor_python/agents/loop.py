"""The SDK's event loop, fitted to run in a process that has a real one."""

import asyncio
import inspect
import logging
from collections.abc import AsyncGenerator, Coroutine
from contextlib import suppress
from typing import Any, NoReturn

from parl_agent import running
from parl_agent.loop import Loop, Outbox

log = logging.getLogger("parl")

NO_IO = "an agent's own code can't {}, since it is replayed; make that a tool"

_MAX_CALLBACKS = 1_000_000
_CLOSING_ROUNDS = 20
_NETWORK = """
    getaddrinfo getnameinfo create_connection create_server create_unix_connection
    create_unix_server create_datagram_endpoint start_tls sock_connect sock_accept sock_recv
    sock_recv_into sock_sendall add_reader add_writer connect_read_pipe connect_write_pipe
    subprocess_exec subprocess_shell
"""


class _Task(asyncio.Task[Any]):
    """Its hash is the same on every replay, and so is the order of a set that holds it, such as
    `asyncio.wait` gives and a `TaskGroup` cancels."""

    def __init__(self, work: Coroutine[Any, Any, Any], number: int, **options: Any) -> None:
        self._number = number
        super().__init__(work, **options)

    def __hash__(self) -> int:
        return self._number


class AppLoop(Loop):
    def __init__(self, outbox: Outbox) -> None:
        super().__init__(outbox)
        self.last_task = 0  # Starts apart for each run, as asyncio keeps all tasks in one set.
        self.runs_threads_inline = False  # Frameworks give each sync callback to a thread.
        self.finalizers: list[asyncio.Task[Any]] = []  # Of generators that the code has dropped.
        self._tasks: list[_Task] = []  # Held, or the collector could close one at any time.
        self._prune_at = 64
        self._generators: list[AsyncGenerator[Any, Any]] = []
        self._callbacks = 0

    @property
    def has_work(self) -> bool:
        return bool(self._generators) or not all(task.done() for task in self._tasks)

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        if len(self._tasks) >= self._prune_at:
            self.drop_ended_tasks()
            self._prune_at = 2 * len(self._tasks) + 64
        self.last_task += 1
        self._tasks.append(_Task(coro, self.last_task, loop=self, **options))
        return self._tasks[-1]

    def drop_ended_tasks(self) -> None:
        """A task refers to its loop, so while the loop holds it only the collector frees either."""
        self._tasks = [task for task in self._tasks if not task.done()]

    def finalize_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        """The process's loop must not close it: a tool in its `finally` would really run there."""
        agent = running.turn.agent
        if agent is not None and agent.loop is self:
            self.finalizers.append(self.create_task(generator.aclose()))
        else:
            self._generators.append(generator)

    def run_ready(self, main: asyncio.Future[Any]) -> None:
        self._callbacks = 0
        super().run_ready(main)

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> asyncio.Handle:  # type: ignore[override]
        self._callbacks += 1
        if self._callbacks > _MAX_CALLBACKS:  # It would hold up the whole process for good.
            self.fault = RuntimeError("the agent spins; to poll, sleep for more than no time")
        return super().call_soon(callback, *args, context=context)

    def unwind(self) -> None:
        """Cancels every task. Their `finally` blocks run now, but their calls go nowhere."""
        never, stopped = self.create_future(), set[asyncio.Task[Any]]()
        for _ in range(_CLOSING_ROUNDS):
            if not self.has_work:
                break
            stopped.update([task for task in self._tasks if not task.done() and task.cancel()])
            while self._generators:
                stopped.add(self.create_task(self._generators.pop().aclose()))
            self.fault = None
            with suppress(Exception, SystemExit):
                self.run_ready(never)
        for task in stopped:
            if not task.done():
                _close_for_good(task)
            elif not task.cancelled():
                task.exception()  # Or asyncio would report that nobody looked at it.

    def run_in_executor(self, executor: Any, function: Any, *args: Any) -> Any:  # type: ignore[override]
        if not self.runs_threads_inline:
            raise RuntimeError(NO_IO.format("use a thread"))

        async def call() -> Any:
            return function(*args)

        return self.create_task(call())

    def default_exception_handler(self, context: dict[str, Any]) -> None:
        if isinstance(error := context.get("exception"), Exception):
            # Only the class, since the message may hold a secret that the run would have masked.
            log.warning("an agent never looked at a task that raised %s", type(error).__name__)


def _close_for_good(task: asyncio.Task[Any]) -> None:
    """For a task that swallows every cancellation. If it outlives this too it must never be freed,
    since the collector would run more of it, outside its run, and its calls with it."""
    import ctypes

    awaited: Any = task.get_coro()
    chain = []
    while inspect.iscoroutine(awaited):
        chain.append(awaited)
        awaited = awaited.cr_await
    with suppress(Exception, SystemExit, asyncio.CancelledError):
        chain[0].close()
    for coroutine in chain:
        if coroutine.cr_frame is not None:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(coroutine))


def _refuse_network(*_: Any, **__: Any) -> NoReturn:
    raise RuntimeError(NO_IO.format("use the network or another process"))


for _method in _NETWORK.split():
    setattr(AppLoop, _method, _refuse_network)
