"""`parl serve`, `parl run` and `parl up`: the commands that go on until they are stopped."""

import asyncio
import gc
import logging
import signal
import socket
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from enum import StrEnum
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from parl.app import App
from parl.cli.options import (
    AppOption,
    DataDirOption,
    KafkaOption,
    PortOption,
    has_tools,
    load_app,
)
from parl.client import DATA_ROOT, Client, embed
from parl.debug import Debug
from parl.mailbox import Mailbox
from parl.sources import Kind, open_all, open_kind
from parl.transport import Transport
from parl_infra import collector, logs, tracing
from parl_infra.tasks import first_of, happened
from parl_schemas.base import DEFAULT_TENANT
from parl_schemas.errors import ConfigError
from parl_schemas.settings import Settings, load_settings

if TYPE_CHECKING:
    from parl.embedded import Embedded
    from parl_gateway.context import Context
    from parl_infra.link import Link

_LOOK_EVERY_S = 0.5

Work = Coroutine[Any, Any, None]
Ready = Callable[[], None]
Body = Callable[["Link", Ready, asyncio.Event], Work]  # Serves until the event, then drains.


class ServiceName(StrEnum):
    ORCHESTRATOR = "orchestrator"
    PLANNER = "planner"
    EXECUTOR_PYTHON = "executor-python"
    EXECUTOR_HTTP = "executor-http"
    EXECUTOR_MCP = "executor-mcp"
    EXECUTOR_WASM = "executor-wasm"
    GATEWAY = "gateway"


# Whatever the project declares, since `parl deploy` may bring an agent later.
_ALWAYS_UP = (
    ServiceName.ORCHESTRATOR,
    ServiceName.PLANNER,
    ServiceName.EXECUTOR_WASM,
    ServiceName.GATEWAY,
)


def serve(
    service: Annotated[ServiceName, typer.Argument(help="Which one.")],
    app: AppOption = None,
    kafka: KafkaOption = None,
    port: PortOption = None,
) -> None:
    """Run one service of a fleet. Any number of copies may run; SIGTERM drains one."""
    if port is not None and service is not ServiceName.GATEWAY:
        raise typer.BadParameter("only the gateway has one", param_hint="--port")
    settings = load_settings(app=app, kafka=kafka, gateway_port=port)
    if settings.kafka is None:
        raise ConfigError("a service needs Kafka: set PARL_KAFKA, or pass --kafka host:port")
    # Each service imports only its own libraries, and does so before the collector is frozen.
    if service is ServiceName.GATEWAY:
        _serve_gateway(settings)
    elif service is ServiceName.ORCHESTRATOR:
        from parl_orchestrator.fleet.service import serve as orchestrator

        _run_forever(_on_link(service, settings, orchestrator))
    elif service is ServiceName.PLANNER:
        from parl_planner.service import serve as planner

        _run_forever(_on_link(service, settings, planner))
    elif service is ServiceName.EXECUTOR_WASM:
        _serve_wasm(settings)
    else:
        _serve_tools(Kind(service.removeprefix("executor-")), settings)


async def _on_link(name: str, settings: Settings, body: Body) -> None:
    from parl_infra.link import Link

    async with (
        _lifetime(name, settings) as (ready, stop),
        Link.open(settings, service=True) as link,
    ):
        await first_of(body(link, ready, stop), link.crash.watch())


@asynccontextmanager
async def _executor_of(kind: Kind, settings: Settings) -> AsyncIterator[Body]:
    from parl_executor.service import serve as executor

    app = partial(load_app, settings) if settings.app or kind is Kind.PYTHON else None
    async with open_kind(kind, settings, app) as box:
        yield lambda link, ready, stop: executor(link, box.app, box.tools, box.others, ready, stop)


def _serve_tools(kind: Kind, settings: Settings) -> None:
    if kind is Kind.PYTHON:
        load_app(settings)  # Outside the event loop, as a script would import it.

    async def work() -> None:
        async with _executor_of(kind, settings) as executor:
            await _on_link(f"executor-{kind}", settings, executor)

    _run_forever(work())


def _serve_wasm(settings: Settings) -> None:
    """One process for the fleet's agents, and for this project's WASM tools if it has any."""
    from parl.deploying import deploy_declared
    from parl_executor_wasm.service import serve as serve_agents

    async def agents(link: "Link", ready: Ready, stop: asyncio.Event) -> None:
        joined = asyncio.Event()

        async def deploy() -> None:
            await joined.wait()  # Then this executor is among those that compile the builds.
            await deploy_declared(link)
            ready()

        await _together(stop, serve_agents(link, joined.set, stop), first_of(deploy(), stop.wait()))

    async def work() -> None:
        async with AsyncExitStack() as stack:
            bodies: list[Body] = [agents]
            if settings.wasm:
                bodies.append(await stack.enter_async_context(_executor_of(Kind.WASM, settings)))
            await _on_link(ServiceName.EXECUTOR_WASM, settings, partial(_as_one, bodies))

    _run_forever(work())


async def _as_one(bodies: list[Body], link: "Link", ready: Ready, stop: asyncio.Event) -> None:
    """Ready once each of them is."""
    starting = set(bodies)

    def one_ready(body: Body) -> None:
        starting.discard(body)
        if not starting:
            ready()

    await _together(stop, *(body(link, partial(one_ready, body), stop) for body in bodies))


def _serve_gateway(settings: Settings) -> None:
    from parl.remote import Remote
    from parl_gateway.listening import listen, url_of
    from parl_gateway.service import serve as gateway

    async def work(listener: socket.socket) -> None:
        async with (
            _lifetime(ServiceName.GATEWAY, settings, url_of(listener)) as (ready, stop),
            Remote.running(settings) as remote,
        ):
            serving = gateway(_context(remote, settings), listener, ready, stop)
            await _together(stop, serving, _while_sound(remote.mailbox, stop))

    with listen(settings) as listener:
        _run_forever(work(listener))


def run(
    app: AppOption = None,
    data_dir: DataDirOption = None,
    port: PortOption = None,
    debug: Annotated[
        bool, typer.Option("--debug", help="Print each step, and what agents print.")
    ] = False,
) -> None:
    """Run everything in one process, with HTTP. It also resumes runs whose process has died."""
    import parl_executor_wasm.metrics  # noqa: F401  At 0 from the start, so a first rise shows.
    from parl.building import project
    from parl_gateway.listening import listen, url_of
    from parl_gateway.service import serve as gateway

    settings = load_settings(app=app, data_dir=data_dir, gateway_port=port)
    tools, modules = load_app(settings), project.declared(settings)

    async def work(listener: socket.socket) -> None:
        async with (
            _lifetime(tools.name, settings, url_of(listener)) as (ready, stop),
            embed(tools, settings) as engine,
        ):
            deployed = await engine.registry.agents()
            for module in modules:
                if module.name not in deployed and (advice := module.unbuilt()):
                    raise ConfigError(advice)
                if advice := module.stale():
                    typer.echo(f"warning: {advice}", err=True)
            if debug:
                engine.observe(Debug().take)
            await _resume(engine)
            serving = gateway(_context(engine, settings), listener, ready, stop)
            await _together(stop, serving, _keep_resuming(engine, stop))

    with listen(settings) as listener:
        _run_forever(work(listener))


def _context(transport: Transport, settings: Settings) -> "Context":
    from parl_gateway.context import Context

    # Not `connect`, whose client would cancel its callers' runs at Ctrl-C.
    return Context(Client(transport), partial(transport.registry.agents, fresh=True), settings)


async def _resume(engine: "Embedded") -> None:
    for key in await engine.resume_all():
        print(f"resumed {key.removeprefix(DEFAULT_TENANT + '/')}", flush=True)


async def _keep_resuming(engine: "Embedded", stop: asyncio.Event) -> None:
    while not await happened(stop, _LOOK_EVERY_S):
        engine.mailbox.check()
        await _resume(engine)


async def _while_sound(mailbox: Mailbox, stop: asyncio.Event) -> None:
    while not await happened(stop, _LOOK_EVERY_S):
        mailbox.check()


async def _together(stop: asyncio.Event, *parts: Work) -> None:
    """Until all have drained. If one fails the others are stopped, and its error is raised."""
    errors: list[Exception] = []

    async def watched(part: Work) -> None:
        try:
            await part
        except Exception as error:
            errors.append(error)
            stop.set()

    await asyncio.gather(*map(watched, parts))
    if errors:
        raise errors[0]


def up(
    app: AppOption = None,
    infra_only: Annotated[bool, typer.Option("--infra-only", help="Kafka and Redis only.")] = False,
) -> None:
    """Run Kafka, Redis and the services here. It needs no Docker, and runs until interrupted."""
    from parl import stack

    settings = load_settings(app=app)
    if str(settings.data_dir) == ":memory:":
        raise ConfigError("Kafka and Redis need a folder, so data_dir can't be :memory: here")
    services = [] if infra_only else list(_ALWAYS_UP)
    env = {}
    if services and has_tools(settings):
        # A fault shows now, not after the servers have started.
        kinds = asyncio.run(_kinds_to_serve(load_app(settings), settings))
        services += [ServiceName(f"executor-{kind}") for kind in kinds]
        _warn_of_builds(settings)
        if settings.app is not None:
            env["PARL_APP"] = settings.app
    elif services:
        typer.echo("No --app: start tools with `parl serve executor-python --app ...`", err=True)
    directory = (settings.data_dir or DATA_ROOT).expanduser() / ".stack"
    names = [name.value for name in dict.fromkeys(services)]
    raise typer.Exit(stack.up(directory, names, env, settings))


def _warn_of_builds(settings: Settings) -> None:
    """Only a warning, since the fleet may have the agent from `parl deploy`."""
    from parl.building import project

    for module in project.declared(settings):
        if advice := module.unbuilt() or module.stale():
            typer.echo(f"warning: {advice}", err=True)


async def _kinds_to_serve(app: App, settings: Settings) -> list[Kind]:
    async with open_all(app, settings) as kinds:
        return [kind for kind, tools in kinds.items() if not all(tool.is_check for tool in tools)]


@asynccontextmanager
async def _lifetime(
    name: str, settings: Settings, url: str | None = None
) -> AsyncIterator[tuple[Ready, asyncio.Event]]:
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
            print(f"{name} on {url} is ready" if url else f"{name} ready", flush=True)

    def withdraw() -> None:
        if settings.ready_file is not None:
            settings.ready_file.unlink(missing_ok=True)

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, on_signal, number)
    withdraw()  # One that a killed process left.
    logs.configure(settings, name)
    try:
        async with AsyncExitStack() as stack:
            stack.enter_context(tracing.exporting(settings, name))
            if url is None and settings.metrics_port is not None:
                from parl_infra.probes import serving

                probes = serving(settings, lambda: announced and not stop.is_set())
                await stack.enter_async_context(probes)
            yield ready, stop
    finally:
        withdraw()


def _run_forever(work: Work) -> None:
    import uvloop

    logging.getLogger("parl").setLevel(logging.INFO)
    for name in ("faust", "mode"):
        logging.getLogger(name).setLevel(logging.ERROR)
    gc.freeze()
    gc.set_threshold(*collector.THRESHOLDS)
    uvloop.run(work)
