"""The process behind `parl serve`: each service, wired to a fleet."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from parl.client import Client
from parl.scheduler import keep_schedules, scheduled
from parl_cli.lifecycle import Ready, Work, lifecycle, run_process, run_together
from parl_cli.options import load_app
from parl_executor.kinds import PYTHON, open_kind
from parl_infra.fleet import FleetConnection
from parl_infra.outages import watch_kafka, watch_redis
from parl_infra.tasks import first_of
from parl_schemas.agents import AgentVersion
from parl_schemas.settings import Settings

# A service serves until the event is set, and then drains.
Service = Callable[[FleetConnection, Ready, asyncio.Event], Work]


def run_service(name: str, settings: Settings) -> None:
    # Each service imports only its own libraries, and does so before the collector is frozen.
    if name == "gateway":
        from parl_cli.gateway_process import fleet_engine, serve_http

        serve_http(name, settings, fleet_engine(settings))
    elif name == "operator":
        _run_operator(settings)
    elif name == "orchestrator":
        from parl_orchestrator.fleet.older_outcomes import rewrite_older_outcomes
        from parl_orchestrator.fleet.service import serve

        def orchestrator(fleet: FleetConnection, ready: Ready, stop: asyncio.Event) -> Work:
            watch_redis(fleet)  # Other services may have no use for Redis.
            fleet.tasks.spawn(rewrite_older_outcomes(fleet))
            return serve(fleet, ready, stop)

        run_process(_serve(name, settings, orchestrator))
    elif name == "planner":
        from parl_planner.service import serve as planner

        run_process(_serve(name, settings, planner))
    elif name == "executor-wasm":
        _run_wasm_executor(settings)
    else:
        _run_executor(name.removeprefix("executor-"), settings)


async def _serve(name: str, settings: Settings, service: Service) -> None:
    async with (
        lifecycle(name, settings) as (ready, stop),
        FleetConnection.open(settings, service=True) as fleet,
    ):
        watch_kafka(fleet)
        await first_of(service(fleet, ready, stop), fleet.crash.watch())


@asynccontextmanager
async def _open_executor(kind: str, settings: Settings) -> AsyncIterator[Service]:
    from parl_executor.service import serve as executor

    app = partial(load_app, settings) if settings.app or kind == PYTHON else None
    async with open_kind(kind, settings, app) as loaded:
        yield lambda fleet, ready, stop: executor(
            fleet, loaded.app, loaded.tools, loaded.others, ready, stop
        )


def _run_executor(kind: str, settings: Settings) -> None:
    # Outside the event loop, as a script would import the app.
    agents = scheduled(load_app(settings)) if kind == PYTHON else {}

    async def work() -> None:
        async with _open_executor(kind, settings) as executor:
            schedules = partial(_keep_schedules, agents)
            service = _once_joined(executor, schedules) if agents else executor
            await _serve(f"executor-{kind}", settings, service)

    run_process(work())


async def _keep_schedules(
    agents: dict[str, AgentVersion], fleet: FleetConnection, ready: Ready
) -> None:
    """Needs the catalog to have the agents, which it does once their executor has joined."""
    from parl.transports.fleet import FleetTransport

    async with FleetTransport.running(fleet.settings) as transport:
        ready()
        await keep_schedules(Client(transport), agents)


def _once_joined(service: Service, then: Callable[[FleetConnection, Ready], Work]) -> Service:
    """Adds work that starts when the service has joined its group, and that reports readiness."""

    async def both(fleet: FleetConnection, ready: Ready, stop: asyncio.Event) -> None:
        joined = asyncio.Event()

        async def later() -> None:
            await joined.wait()
            await then(fleet, ready)

        await run_together(stop, service(fleet, joined.set, stop), first_of(later(), stop.wait()))

    return both


def _run_wasm_executor(settings: Settings) -> None:
    """One process for the fleet's agents, and for this project's WASM tools if it has any."""
    from parl_executor_wasm.service import deploy_declared
    from parl_executor_wasm.service import serve as serve_agents

    async def deploy(fleet: FleetConnection, ready: Ready) -> None:
        await deploy_declared(fleet)  # Once in its group, this executor can compile the builds.
        ready()

    async def work() -> None:
        async with AsyncExitStack() as stack:
            services = [_once_joined(serve_agents, deploy)]
            if settings.wasm:
                services.append(await stack.enter_async_context(_open_executor("wasm", settings)))
            await _serve("executor-wasm", settings, partial(_combined, services))

    run_process(work())


async def _combined(
    services: list[Service], fleet: FleetConnection, ready: Ready, stop: asyncio.Event
) -> None:
    """Several services as one, which is ready when all of them are."""
    starting = set(services)

    def one_ready(service: Service) -> None:
        starting.discard(service)
        if not starting:
            ready()

    await run_together(stop, *(each(fleet, partial(one_ready, each), stop) for each in services))


def _run_operator(settings: Settings) -> None:
    from parl.transports.fleet import FleetTransport
    from parl_operator.service import serve as operator

    async def work() -> None:
        async with (
            lifecycle("operator", settings) as (ready, stop),
            FleetTransport.running(settings) as transport,
        ):
            await operator(Client(transport), settings.operator_namespace, ready, stop)

    run_process(work())
