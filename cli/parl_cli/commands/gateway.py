"""`parl run`, `parl mcp` and `parl token`: the gateway, and the engine behind it."""

import asyncio
import os
import signal
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from parl.app import App
from parl.client import Client
from parl.connecting import connect, embed, is_embedded
from parl.keywords import SettingsKeywords
from parl.transports.base import Transport
from parl.transports.replies import ReplyRouter
from parl_cli.debug import Debug
from parl_cli.lifetime import Work, lifetime, run_forever, together
from parl_cli.options import AppOption, DataDirOption, KafkaOption, PortOption, load_app
from parl_cli.output import take_stdout
from parl_infra.tasks import wait_for_event
from parl_schemas.base import DEFAULT_TENANT
from parl_schemas.errors import ConfigError
from parl_schemas.settings import Settings, load_settings

if TYPE_CHECKING:
    from parl_gateway.context import Context

_LOOK_EVERY_S = 0.5

# An engine, with the work that looks after it until the event.
Attended = tuple[Transport, Callable[[asyncio.Event], Work]]
Engine = AbstractAsyncContextManager[Attended]
Extra = Callable[[Client, "Context"], AbstractAsyncContextManager[None]]


def run(
    app: AppOption = None,
    data_dir: DataDirOption = None,
    port: PortOption = None,
    debug: Annotated[
        bool, typer.Option("--debug", help="Print each step, and what agents print.")
    ] = False,
) -> None:
    """Run everything in one process, with HTTP. It also resumes runs whose process has died."""
    settings = load_settings(app=app, data_dir=data_dir, gateway_port=port)
    tools = load_app(settings)
    _host(tools.name, settings, _embedded(tools, settings, debug))


def serve_gateway(settings: Settings) -> None:
    _host("gateway", settings, _remote(settings))


def mcp(
    app: AppOption = None,
    kafka: KafkaOption = None,
    data_dir: DataDirOption = None,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="Serve HTTP at /mcp, not stdio. 0 is a free port."),
    ] = None,
    tenant: Annotated[str | None, typer.Option(help="On stdio, the runs' tenant.")] = None,
    folder: Annotated[
        Path | None,
        typer.Option(metavar="DIR", exists=True, file_okay=False, help="The project's folder."),
    ] = None,
) -> None:
    """Serve every tool to an MCP client, through run_plan."""
    if port is not None and tenant is not None:
        raise typer.BadParameter("over HTTP, a token names the tenant", param_hint="--tenant")
    stdout = take_stdout() if port is None else None  # Before the app can print.
    try:
        from parl_cli.mcp_server.serving import PATH, on_http, on_stdio
    except ImportError as error:
        raise ConfigError(f"`parl mcp` needs the extra parl-runtime[mcp] ({error})") from None
    os.chdir(folder or ".")
    given: SettingsKeywords = {"kafka": kafka, "data_dir": data_dir}
    settings = load_settings(app=app, gateway_port=port, **given)
    tools = load_app(settings) if is_embedded(settings, given) else None
    if stdout is None:
        engine = _remote(settings) if tools is None else _embedded(tools, settings)
        _host("MCP", settings, engine, on_http, PATH)
        return

    async def work() -> None:
        async with connect(tools, **given) as client:
            await client.tools(tenant=tenant)  # A fault shows now, and not at the first call.
            await on_stdio(client, _context(client, settings), tenant or DEFAULT_TENANT, stdout)

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Nothing interrupts the SDK's read of its input.
    run_forever(work())


def token(
    tenant: Annotated[str, typer.Option(help="Whose runs it reaches.")] = DEFAULT_TENANT,
    scope: Annotated[
        str, typer.Option(metavar="A,B", help="Of read, submit, approve and deploy.")
    ] = "submit,approve",
    hours: Annotated[int, typer.Option(min=1, max=87_600, help="Until it expires.")] = 12,
) -> None:
    """Print a token for the gateway, signed with its jwt_secret."""
    from parl_gateway.tokens import issue

    print(issue(load_settings(), tenant, scope.replace(",", " ").split(), hours * 3600))


def _host(
    name: str, settings: Settings, engine: Engine, extra: Extra | None = None, path: str = ""
) -> None:
    from parl_gateway.listener import listen, url_of
    from parl_gateway.service import serve

    async def work(listener: socket.socket) -> None:
        async with (
            lifetime(name, settings, url_of(listener) + path) as (ready, stop),
            engine as (transport, attend),
        ):
            client = Client(transport)  # Not `connect`'s, which cancels its runs at Ctrl-C.
            context = _context(client, settings)
            async with extra(client, context) if extra else nullcontext():
                await together(stop, serve(context, listener, ready, stop), attend(stop))

    with listen(settings) as listener:
        run_forever(work(listener))


def _context(client: Client, settings: Settings) -> "Context":
    from parl_gateway.context import Context

    return Context(client, partial(client.transport.registry.agents, fresh=True), settings)


@asynccontextmanager
async def _remote(settings: Settings) -> AsyncIterator[Attended]:
    from parl.transports.fleet import FleetTransport

    async with FleetTransport.running(settings) as remote:
        yield remote, partial(_while_sound, remote.replies)


@asynccontextmanager
async def _embedded(app: App, settings: Settings, debug: bool = False) -> AsyncIterator[Attended]:
    import parl_executor_wasm.metrics  # noqa: F401  At 0 from the start, so a first rise shows.
    from parl_executor_wasm.building import project

    modules = project.declared(settings)
    async with embed(app, settings) as local:
        deployed = await local.registry.agents()
        for module in modules:
            if module.name not in deployed and (advice := module.unbuilt()):
                raise ConfigError(advice)
            if advice := module.stale():
                typer.echo(f"warning: {advice}", err=True)
        if debug:
            local.engine.observe(Debug().take)
        await local.engine.keep_resuming(_say_resumed)
        yield local, partial(_while_sound, local.replies)


def _say_resumed(key: str) -> None:
    print(f"resumed {key.removeprefix(DEFAULT_TENANT + '/')}", flush=True)


async def _while_sound(replies: ReplyRouter, stop: asyncio.Event) -> None:
    while not await wait_for_event(stop, _LOOK_EVERY_S):
        replies.check()
