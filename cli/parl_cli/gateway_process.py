"""A process that serves the gateway over HTTP, in front of a fleet or of an embedded engine."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import partial

import typer

from parl.app import App
from parl.client import Client
from parl.connecting import embed, serve_all_runs
from parl.transports.base import Transport
from parl_cli.debug import EventPrinter
from parl_cli.lifecycle import lifecycle, run_process, run_together
from parl_executor_wasm.building import project
from parl_gateway.context import Context
from parl_gateway.listener import listen, url_of
from parl_gateway.service import serve
from parl_infra.tasks import wait_for_event
from parl_schemas.base import DEFAULT_TENANT
from parl_schemas.errors import ConfigError
from parl_schemas.settings import Settings

_CHECK_EVERY_S = 0.5

Engine = AbstractAsyncContextManager[Transport]
AddRoutes = Callable[[Client, Context], AbstractAsyncContextManager[None]]


def serve_http(
    name: str, settings: Settings, engine: Engine, routes: AddRoutes | None = None, path: str = ""
) -> None:
    """Serves until a signal, or until the engine fails. `path` ends the URL that is announced."""

    async def work(listener: socket.socket) -> None:
        async with (
            lifecycle(name, settings, url_of(listener) + path) as (ready, stop),
            engine as transport,
        ):
            client = Client(transport)  # A client from `connect` would cancel its runs at Ctrl-C.
            context = gateway_context(client, settings)
            async with routes(client, context) if routes else nullcontext():
                serving = serve(context, listener, ready, stop)
                await run_together(stop, serving, _watch_for_failure(transport, stop))

    with listen(settings) as listener:
        run_process(work(listener))


def gateway_context(client: Client, settings: Settings) -> Context:
    return Context(client, partial(client.transport.registry.agents, fresh=True), settings)


def fleet_engine(settings: Settings) -> Engine:
    from parl.transports.fleet import FleetTransport  # Slow to import, and `parl run` needs none.

    return FleetTransport.running(settings)


@asynccontextmanager
async def embedded_engine(
    app: App, settings: Settings, debug: bool = False
) -> AsyncIterator[Transport]:
    import parl_executor_wasm.metrics  # noqa: F401  Exported at 0, so that a first rise shows.

    modules = project.declared(settings)
    async with embed(app, settings) as transport:
        deployed = await transport.registry.agents()
        for module in modules:
            if module.name not in deployed and (advice := module.unbuilt()):
                raise ConfigError(advice)
            if advice := module.stale():
                typer.echo(f"warning: {advice}", err=True)
        if debug:
            transport.engine.observe(EventPrinter().print_events)
        await serve_all_runs(transport, app, _print_resumed)
        yield transport


def _print_resumed(key: str) -> None:
    print(f"resumed {key.removeprefix(DEFAULT_TENANT + '/')}", flush=True)


async def _watch_for_failure(transport: Transport, stop: asyncio.Event) -> None:
    while not await wait_for_event(stop, _CHECK_EVERY_S):
        transport.replies.check()
