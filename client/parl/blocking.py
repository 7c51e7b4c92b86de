"""The client for code that is not async: Django, Flask, scripts and notebooks."""

import asyncio
import os
import threading
from collections.abc import AsyncIterable, Callable, Coroutine, Iterable, Iterator
from contextlib import suppress
from functools import partial, wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack

from typing_extensions import TypeForm

from parl.agent_methods import AgentMethods
from parl.background import BackgroundClient
from parl.client import Client
from parl.connecting import is_embedded, open_client
from parl.keywords import SettingsKeywords
from parl.request_options import UNTYPED, BlockingPlan, Plan, SubmitKeywords
from parl.run import Run
from parl_executor.tool import AppTools
from parl_infra.tasks import in_thread
from parl_schemas.errors import ConfigError, ParlError
from parl_schemas.outcomes import AnswerT, Event, Outcome
from parl_schemas.settings import load_settings

P = ParamSpec("P")
T = TypeVar("T")
Target = TypeVar("Target", Client, AgentMethods, Run)


def _blocking(
    method: Callable[Concatenate[Target, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    @wraps(method)
    def block(self: Any, /, *args: P.args, **keywords: P.kwargs) -> T:
        result: T = self._wait(lambda target: method(target, *args, **keywords))
        return result

    return block


class BlockingRun(Generic[AnswerT]):
    """A `Run` whose methods block."""

    def __init__(self, background: BackgroundClient, run: Run) -> None:
        self.request_id = run.request_id
        self.tenant = run.tenant
        self._background = background
        self._run = run

    def __repr__(self) -> str:
        return f"BlockingRun({self.request_id!r})"

    def _wait(self, work: Callable[[Run], Coroutine[Any, Any, T]]) -> T:
        return self._background.wait(lambda _: work(self._run))

    def result(self, timeout: float | None = None) -> Outcome[AnswerT]:
        """Waits for the end. After `timeout` seconds it raises TimeoutError; the run goes on."""
        return self._wait(lambda run: asyncio.wait_for(run.result(), timeout))

    def events(self, start: int = 0) -> Iterator[Event]:
        """Every step change and piece of the answer, from the `seq` of `start` to the run's end."""
        events = self._run.events(start)

        async def following(_: Run) -> Event | None:
            return await anext(events, None)

        while (event := self._wait(following)) is not None:
            yield event

    status = _blocking(Run.status)
    diagnose = _blocking(Run.diagnose)
    cancel = _blocking(Run.cancel)
    send = _blocking(Run.send)
    approve = _blocking(Run.approve)
    deny = _blocking(Run.deny)
    respond = _blocking(Run.respond)
    settle = _blocking(Run.settle)
    replay = _blocking(Run.replay)
    check = _blocking(Run.check)


class BlockingClient:
    """A `Client` whose methods block. Any number of threads may share one."""

    def __init__(
        self,
        app: AppTools | None = None,
        resume: bool = True,
        /,
        **settings: Unpack[SettingsKeywords],
    ) -> None:
        self._embedded = is_embedded(load_settings(**settings), settings)
        self._connect = partial(open_client, app, settings, resume=resume)
        self._background: BackgroundClient | None = None
        self._closed = False
        self._lock = threading.Lock()

    def _open(self) -> BackgroundClient:
        with self._lock:
            if self._closed:
                raise ParlError("the client is closed")
            old = self._background
            if old is not None and not old.failed:
                if old.pid == os.getpid():
                    return old
                if self._embedded:  # SQLite forbids carrying an open file across a fork.
                    raise ConfigError("this embedded client was used before a fork; use it after")
            if old is not None:  # Reconnect, or a web server would fail until its restart.
                old.close()
            self._background = BackgroundClient(self._connect)
            return self._background

    def _wait(self, work: Callable[[Client], Coroutine[Any, Any, T]]) -> T:
        return self._open().wait(work)

    def _handle(self, work: Callable[[Client], Coroutine[Any, Any, Run]]) -> BlockingRun:
        background = self._open()
        return BlockingRun(background, background.wait(work))

    def submit(
        self,
        question: str | None = None,
        *,
        plan: BlockingPlan | None = None,
        code: BlockingPlan | None = None,
        **options: Unpack[SubmitKeywords[AnswerT]],
    ) -> BlockingRun[AnswerT]:
        """As `Client.submit`. A `plan` or `code` may also be a plain iterable of chunks."""
        steps, source = _asynchronous(plan), _asynchronous(code)
        return self._handle(
            lambda client: client.submit(question, plan=steps, code=source, **options)
        )

    def run(
        self,
        question: str | None = None,
        *,
        plan: BlockingPlan | None = None,
        code: BlockingPlan | None = None,
        **options: Unpack[SubmitKeywords[AnswerT]],
    ) -> Outcome[AnswerT]:
        """`submit`, then `result`."""
        return self.submit(question, plan=plan, code=code, **options).result()

    def get(
        self,
        request_id: str,
        *,
        tenant: str | None = None,
        output_type: TypeForm[AnswerT] = UNTYPED,
    ) -> BlockingRun[AnswerT]:
        """As `Client.get`."""
        return self._handle(lambda c: c.get(request_id, tenant=tenant, output_type=output_type))

    def rerun(
        self,
        run: BlockingRun[AnswerT],
        *,
        from_step: int | None = None,
        request_id: str | None = None,
    ) -> BlockingRun[AnswerT]:
        """As `Client.rerun`."""
        return self._handle(lambda c: c.rerun(run._run, from_step=from_step, request_id=request_id))

    runs = _blocking(Client.runs)
    page = _blocking(Client.page)
    thread = _blocking(Client.thread)
    forget = _blocking(Client.forget)
    tools = _blocking(Client.tools)
    heatmap = _blocking(Client.heatmap)
    tool_definitions = _blocking(Client.tool_definitions)
    run_tool_calls = _blocking(Client.run_tool_calls)
    agents = _blocking(Client.agents)
    schedules = _blocking(Client.schedules)
    deploy = _blocking(Client.deploy)
    rollback = _blocking(Client.rollback)
    undeploy = _blocking(Client.undeploy)

    def close(self) -> None:
        """Closes the client. The program's exit does this too."""
        self.__exit__(None)

    def open(self) -> None:
        """Connects now, and not at the first use, so that an embedded engine resumes its runs."""
        self._wait(lambda client: asyncio.sleep(0))

    def __enter__(self) -> Self:
        if self._embedded:
            with suppress(ParlError):  # The first use tries again, and raises the error.
                self.open()
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        with self._lock:
            self._closed = True
        if self._background is not None:
            self._background.close(cancel=kind is KeyboardInterrupt)


def connect_blocking(
    app: AppTools | None = None, **settings: Unpack[SettingsKeywords]
) -> BlockingClient:
    """As `connect`, for code that blocks. It connects at its first use, so make one for the whole
    process, at import if you like. In a `with` block it connects at once, and Ctrl-C cancels
    its runs."""
    return BlockingClient(app, **settings)


def _asynchronous(plan: BlockingPlan | None) -> Plan | None:
    if isinstance(plan, Iterable) and not isinstance(plan, str | bytes | AsyncIterable):
        return in_thread(plan)
    return plan
