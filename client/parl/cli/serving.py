"""`parl serve`, `parl run` and `parl up`: the commands that go on until they are stopped."""

import asyncio
import gc
import logging
import signal
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from enum import StrEnum
from functools import partial
from typing import Annotated, Any

import typer

from parl.app import App
from parl.cli.options import AppOption, DataDirOption, KafkaOption, has_tools, load_app
from parl.client import DATA_ROOT, embed
from parl.sources import Kind, open_all, open_kind
from parl_infra.tasks import first_of, happened
from parl_schemas.base import DEFAULT_TENANT
from parl_schemas.errors import ConfigError
from parl_schemas.settings import Settings, load_settings

_ADOPT_EVERY_S = 0.5


class ServiceName(StrEnum):
    ORCHESTRATOR = "orchestrator"
    PLANNER = "planner"
    EXECUTOR_PYTHON = "executor-python"
    EXECUTOR_HTTP = "executor-http"
    EXECUTOR_MCP = "executor-mcp"


def serve(
    service: Annotated[ServiceName, typer.Argument(help="Which one.")],
    app: AppOption = None,
    kafka: KafkaOption = None,
) -> None:
    """Run one service of a fleet. Any number of copies may run; SIGTERM drains one."""
    from parl_infra.link import Link

    settings = load_settings(app=app, kafka=kafka)
    if settings.kafka is None:
        raise ConfigError("a service needs Kafka: set PARL_KAFKA, or pass --kafka host:port")
    # Each service imports only its own libraries, and does so before the collector is frozen.
    run: Callable[..., Coroutine[Any, Any, None]]
    kind = None
    if service is ServiceName.ORCHESTRATOR:
        from parl_orchestrator.fleet.service import serve as run
    elif service is ServiceName.PLANNER:
        from parl_planner.service import serve as run
    else:
        from parl_executor.service import serve as run

        kind = Kind(service.removeprefix("executor-"))
        if kind is Kind.PYTHON:
            load_app(settings)  # Outside the event loop, as a script would import it.

    async def work() -> None:
        async with AsyncExitStack() as stack:
            arguments: tuple[Any, ...] = ()
            if kind is not None:
                app = partial(load_app, settings) if settings.app or kind is Kind.PYTHON else None
                box = await stack.enter_async_context(open_kind(kind, settings, app))
                arguments = (box.app, box.tools, box.others)
            ready, stop = await stack.enter_async_context(_lifetime(service, settings))
            link = await stack.enter_async_context(Link.open(settings, service=True))
            await first_of(run(link, *arguments, ready, stop), link.crash.watch())

    _run_forever(work())


def run(app: AppOption = None, data_dir: DataDirOption = None) -> None:
    """Resume an app's embedded runs. It takes each whose process has died, until interrupted."""
    settings = load_settings(app=app, data_dir=data_dir)
    tools = load_app(settings)

    async def work() -> None:
        async with (
            _lifetime(tools.name, settings) as (ready, stop),
            embed(tools, settings) as engine,
        ):
            while True:
                for key in await engine.resume_all():
                    print(f"resumed {key.removeprefix(DEFAULT_TENANT + '/')}", flush=True)
                ready()
                if await happened(stop, _ADOPT_EVERY_S):
                    return
                engine.mailbox.check()

    _run_forever(work())


def up(
    app: AppOption = None,
    infra_only: Annotated[bool, typer.Option("--infra-only", help="Kafka and Redis only.")] = False,
) -> None:
    """Run Kafka, Redis and the services here. It needs no Docker, and runs until interrupted."""
    from parl import stack

    settings = load_settings(app=app)
    if str(settings.data_dir) == ":memory:":
        raise ConfigError("Kafka and Redis need a folder, so data_dir can't be :memory: here")
    services = [] if infra_only else [ServiceName.ORCHESTRATOR, ServiceName.PLANNER]
    env = {}
    if services and has_tools(settings):
        # A fault shows now, not after the servers have started.
        kinds = asyncio.run(_kinds_to_serve(load_app(settings), settings))
        services += [ServiceName(f"executor-{kind}") for kind in kinds]
        if settings.app is not None:
            env["PARL_APP"] = settings.app
    elif services:
        typer.echo("No --app: start tools with `parl serve executor-python --app ...`", err=True)
    directory = (settings.data_dir or DATA_ROOT).expanduser() / ".stack"
    raise typer.Exit(stack.up(directory, [name.value for name in services], env))


async def _kinds_to_serve(app: App, settings: Settings) -> list[Kind]:
    async with open_all(app, settings) as kinds:
        return [kind for kind, tools in kinds.items() if not all(tool.is_check for tool in tools)]


@asynccontextmanager
async def _lifetime(
    name: str, settings: Settings
) -> AsyncIterator[tuple[Callable[[], None], asyncio.Event]]:
    """A function that announces the service, and an event that asks it to drain."""
    loop, stop, announced = asyncio.get_running_loop(), asyncio.Event(), False

    def on_signal(number: int) -> None:
        stop.set()
        loop.remove_signal_handler(number)  # A second one does not wait.

    def ready() -> None:
        nonlocal announced
        if not announced:
            announced = True
            if settings.ready_file is not None:
                settings.ready_file.touch()
            print(f"{name} ready", flush=True)

    def withdraw() -> None:
        if settings.ready_file is not None:
            settings.ready_file.unlink(missing_ok=True)

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, on_signal, number)
    withdraw()  # One that a killed process left.
    try:
        yield ready, stop
    finally:
        withdraw()


def _run_forever(work: Coroutine[Any, Any, None]) -> None:
    import uvloop

    logging.getLogger("parl").setLevel(logging.INFO)
    for name in ("faust", "mode"):
        logging.getLogger(name).setLevel(logging.ERROR)
    # Runs in flight are many small objects that live for a while, which is the worst case for
    # the collector's default of a pass every 700 allocations.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    uvloop.run(work)
