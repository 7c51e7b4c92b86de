"""`parl up`: a fleet on this machine."""

import asyncio
from typing import Annotated

import typer

from parl.app import App
from parl_cli.commands.serve import ServiceName
from parl_cli.options import AppOption, has_tools, load_app
from parl_executor.kinds import Kind, open_all
from parl_infra.permissions import DATA_ROOT
from parl_schemas.errors import ConfigError
from parl_schemas.settings import Settings, load_settings

# Whatever the project declares, since `parl deploy` may bring an agent later.
_ALWAYS_UP = (
    ServiceName.ORCHESTRATOR,
    ServiceName.PLANNER,
    ServiceName.EXECUTOR_WASM,
    ServiceName.GATEWAY,
)


def up(
    app: AppOption = None,
    infra_only: Annotated[bool, typer.Option("--infra-only", help="Kafka and Redis only.")] = False,
) -> None:
    """Run Kafka, Redis and the services here. It needs no Docker, and runs until interrupted."""
    from parl_cli import supervisor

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
    raise typer.Exit(supervisor.up(directory, names, env, settings))


def _warn_of_builds(settings: Settings) -> None:
    """Only a warning, since the fleet may have the agent from `parl deploy`."""
    from parl_executor_wasm.building import project

    for module in project.declared(settings):
        if advice := module.unbuilt() or module.stale():
            typer.echo(f"warning: {advice}", err=True)


async def _kinds_to_serve(app: App, settings: Settings) -> list[Kind]:
    async with open_all(app, settings) as kinds:
        return [kind for kind, tools in kinds.items() if not all(tool.is_check for tool in tools)]
