"""`parl serve`: one service of a fleet."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from enum import StrEnum
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from parl.client import Client
from parl_cli.commands.gateway import serve_gateway
from parl_cli.lifetime import Ready, Work, lifetime, run_forever, together
from parl_cli.options import AppOption, KafkaOption, PortOption, load_app
from parl_executor.kinds import Kind, open_kind
from parl_infra.tasks import first_of
from parl_schemas.errors import ConfigError
from parl_schemas.settings import Settings, load_settings

if TYPE_CHECKING:
    from parl_infra.fleet import FleetConnection

Body = Callable[
    ["FleetConnection", Ready, asyncio.Event], Work
]  # Serves until the event, then drains.


class ServiceName(StrEnum):
    ORCHESTRATOR = "orchestrator"
    PLANNER = "planner"
    EXECUTOR_PYTHON = "executor-python"
    EXECUTOR_HTTP = "executor-http"
    EXECUTOR_MCP = "executor-mcp"
    EXECUTOR_WASM = "executor-wasm"
    GATEWAY = "gateway"
    OPERATOR = "operator"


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
        serve_gateway(settings)
    elif service is ServiceName.OPERATOR:
        _serve_operator(settings)
    elif service is ServiceName.ORCHESTRATOR:
        from parl_orchestrator.fleet.service import serve as orchestrator

        run_forever(_on_link(service, settings, orchestrator))
    elif service is ServiceName.PLANNER:
        from parl_planner.service import serve as planner

        run_forever(_on_link(service, settings, planner))
    elif service is ServiceName.EXECUTOR_WASM:
        _serve_wasm(settings)
    else:
        _serve_tools(Kind(service.removeprefix("executor-")), settings)


async def _on_link(name: str, settings: Settings, body: Body) -> None:
    from parl_infra.fleet import FleetConnection

    async with (
        lifetime(name, settings) as (ready, stop),
        FleetConnection.open(settings, service=True) as fleet,
    ):
        await first_of(body(fleet, ready, stop), fleet.crash.watch())


@asynccontextmanager
async def _executor_of(kind: Kind, settings: Settings) -> AsyncIterator[Body]:
    from parl_executor.service import serve as executor

    app = partial(load_app, settings) if settings.app or kind is Kind.PYTHON else None
    async with open_kind(kind, settings, app) as box:
        yield lambda fleet, ready, stop: executor(
            fleet, box.app, box.tools, box.others, ready, stop
        )


def _serve_tools(kind: Kind, settings: Settings) -> None:
    if kind is Kind.PYTHON:
        load_app(settings)  # Outside the event loop, as a script would import it.

    async def work() -> None:
        async with _executor_of(kind, settings) as executor:
            await _on_link(f"executor-{kind}", settings, executor)

    run_forever(work())


def _serve_wasm(settings: Settings) -> None:
    """One process for the fleet's agents, and for this project's WASM tools if it has any."""
    from parl_executor_wasm.service import deploy_declared
    from parl_executor_wasm.service import serve as serve_agents

    async def agents(fleet: "FleetConnection", ready: Ready, stop: asyncio.Event) -> None:
        joined = asyncio.Event()

        async def deploy() -> None:
            await joined.wait()  # Then this executor is among those that compile the builds.
            await deploy_declared(fleet)
            ready()

        await together(stop, serve_agents(fleet, joined.set, stop), first_of(deploy(), stop.wait()))

    async def work() -> None:
        async with AsyncExitStack() as stack:
            bodies: list[Body] = [agents]
            if settings.wasm:
                bodies.append(await stack.enter_async_context(_executor_of(Kind.WASM, settings)))
            await _on_link(ServiceName.EXECUTOR_WASM, settings, partial(_as_one, bodies))

    run_forever(work())


async def _as_one(
    bodies: list[Body], fleet: "FleetConnection", ready: Ready, stop: asyncio.Event
) -> None:
    """Ready once each of them is."""
    starting = set(bodies)

    def one_ready(body: Body) -> None:
        starting.discard(body)
        if not starting:
            ready()

    await together(stop, *(body(fleet, partial(one_ready, body), stop) for body in bodies))


def _serve_operator(settings: Settings) -> None:
    from parl.transports.fleet import FleetTransport

    try:
        from parl_operator.service import serve as operator
    except ImportError as error:
        raise ConfigError(
            f"the operator needs the extra parl-runtime[operator] ({error})"
        ) from None

    async def work() -> None:
        async with (
            lifetime(ServiceName.OPERATOR, settings) as (ready, stop),
            FleetTransport.running(settings) as remote,
        ):
            await operator(Client(remote), settings.operator_namespace, ready, stop)

    run_forever(work())
