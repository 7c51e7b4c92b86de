"""`parl run`, `parl mcp` and `parl token`: the gateway, and the engine behind it."""

import os
import signal
from pathlib import Path
from typing import Annotated

import typer

from parl.connecting import connect, is_embedded
from parl.keywords import SettingsKeywords
from parl_cli.options import AppOption, DataDirOption, KafkaOption, PortOption, load_app
from parl_cli.output import take_stdout
from parl_infra.extras import needs_extra
from parl_schemas.base import DEFAULT_TENANT
from parl_schemas.settings import load_settings


def run(
    app: AppOption = None,
    data_dir: DataDirOption = None,
    port: PortOption = None,
    debug: Annotated[
        bool, typer.Option("--debug", help="Print each step, and what agents print.")
    ] = False,
) -> None:
    """Run everything in one process, with HTTP. It also resumes runs whose process has died."""
    with needs_extra("`parl run`", "server"):
        from parl_cli.gateway_process import embedded_engine, serve_http
    settings = load_settings(app=app, data_dir=data_dir, gateway_port=port)
    tools = load_app(settings)
    serve_http(tools.name, settings, embedded_engine(tools, settings, debug))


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
    with needs_extra("`parl mcp`", "mcp", "server"):
        from parl_cli.gateway_process import (
            embedded_engine,
            fleet_engine,
            gateway_context,
            serve_http,
        )
        from parl_cli.lifecycle import run_process
        from parl_cli.mcp_server.serving import PATH, on_http, on_stdio
    os.chdir(folder or ".")
    given: SettingsKeywords = {"kafka": kafka, "data_dir": data_dir}
    settings = load_settings(app=app, gateway_port=port, **given)
    tools = load_app(settings) if is_embedded(settings, given) else None
    if stdout is None:
        engine = fleet_engine(settings) if tools is None else embedded_engine(tools, settings)
        serve_http("MCP", settings, engine, on_http, PATH)
        return

    async def work() -> None:
        async with connect(tools, **given) as client:
            await client.tools(tenant=tenant)  # Fail now, and not at the first call.
            context = gateway_context(client, settings)
            await on_stdio(client, context, tenant or DEFAULT_TENANT, stdout)

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Nothing interrupts the SDK's read of its input.
    run_process(work())


def token(
    tenant: Annotated[str, typer.Option(help="Whose runs it reaches.")] = DEFAULT_TENANT,
    scope: Annotated[
        str, typer.Option(metavar="A,B", help="Of read, submit, approve, deploy and forget.")
    ] = "submit,approve",
    hours: Annotated[int, typer.Option(min=1, max=87_600, help="Until it expires.")] = 12,
    subject: Annotated[str | None, typer.Option(help="Who holds it, for their decisions.")] = None,
) -> None:
    """Print a token for the gateway, signed with its jwt_secret."""
    with needs_extra("`parl token`", "server"):
        from parl_gateway.tokens import issue

    print(issue(load_settings(), tenant, scope.replace(",", " ").split(), hours * 3600, subject))
