"""`parl up`: a fleet on this machine."""

import asyncio
from typing import Annotated

import typer

from parl.app import App
from parl_cli.options import AppOption, has_tools, load_app
from parl_executor.kinds import open_all
from parl_executor_wasm.building import project
from parl_infra.extras import needs_extra
from parl_infra.permissions import DATA_ROOT
from parl_schemas.errors import ConfigError
from parl_schemas.settings import Settings, load_settings

# executor-wasm starts even in a project with no agent, since `parl deploy` may bring one later.
_ALWAYS_UP = ("orchestrator", "planner", "executor-wasm", "gateway")


def up(
    app: AppOption = None,
    infra_only: Annotated[bool, typer.Option("--infra-only", help="Kafka and Redis only.")] = False,
) -> None:
    """Run Kafka, Redis and the services here. It needs no Docker, and runs until interrupted."""
    with needs_extra("`parl up`", *([] if infra_only else ["server", "wasm"])):
        from parl_cli import supervisor
    settings = load_settings(app=app)
    if str(settings.data_dir) == ":memory:":
        raise ConfigError("Kafka and Redis need a folder, so data_dir can't be :memory: here")
    services = [] if infra_only else list(_ALWAYS_UP)
    env = {}
    if services and has_tools(settings):
        # Loading the tools here reports a mistake before the servers start.
        kinds = asyncio.run(_kinds_to_serve(load_app(settings), settings))
        services += [f"executor-{kind}" for kind in kinds]
        _warn_of_builds(settings)
        if settings.app is not None:
            env["PARL_APP"] = settings.app
    elif services:
        typer.echo("No --app: start tools with `parl serve executor-python --app ...`", err=True)
    directory = (settings.data_dir or DATA_ROOT).expanduser() / ".stack"
    raise typer.Exit(supervisor.up(directory, list(dict.fromkeys(services)), env, settings))


def _warn_of_builds(settings: Settings) -> None:
    """Only a warning, since the fleet may have the agent from `parl deploy`."""
    for module in project.declared(settings):
        if advice := module.unbuilt() or module.stale():
            typer.echo(f"warning: {advice}", err=True)


async def _kinds_to_serve(app: App, settings: Settings) -> list[str]:
    async with open_all(app, settings) as kinds:
        return [kind for kind, tools in kinds.items() if not all(tool.is_check for tool in tools)]
