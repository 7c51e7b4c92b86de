"""The commands that list and deploy agents, on a fleet or in an app's data folder."""

import asyncio
import json as jsonlib
from collections.abc import Collection
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from parl.client import Client
from parl.connecting import is_embedded
from parl_cli.location import Location
from parl_cli.options import AppOption, DataDirOption, JsonOption, KafkaOption, load_app
from parl_cli.output import reserve_stdout
from parl_executor.tool import entry_of
from parl_infra.schedules import Schedule
from parl_infra.tasks import now_ms
from parl_schemas.agents import AgentVersion
from parl_schemas.catalog import AgentEntry, Catalog
from parl_schemas.errors import ConfigError
from parl_schemas.settings import Settings, load_settings

AgentOption = Annotated[
    str | None, typer.Option("--agent", metavar="NAME", help="Which, if there are several.")
]


def deploy(
    version: Annotated[str, typer.Option(metavar="NAME", help="It never changes once deployed.")],
    wasm: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The module: by default this version's, or the build."),
    ] = None,
    weight: Annotated[
        int, typer.Option(min=0, max=100, help="Its percentage of new runs. Under 100: a canary.")
    ] = 100,
    agent: AgentOption = None,
    tools: Annotated[
        str | None, typer.Option(metavar="A,B", help="The only tools that it may call.")
    ] = None,
    app: AppOption = None,
    kafka: KafkaOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Compile a version of an agent, then switch to it. Runs in flight keep theirs."""
    allowed = None if tools is None else tools.replace(",", " ").split()

    async def work() -> None:
        location = Location(app, kafka, data_dir, create=True)
        async with location.client() as client:
            name = agent or _default_agent(location.settings, await _deployed(client), wasm)
            entry = await client.deploy(name, wasm, version=version, weight=weight, tools=allowed)
        print(f"Deployed {name} {version}. {entry.traffic}")

    asyncio.run(work())


def rollback(
    agent: AgentOption = None,
    app: AppOption = None,
    kafka: KafkaOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """End an agent's canary, or else go back one version."""

    async def work() -> None:
        location = Location(app, kafka, data_dir)
        async with location.client() as client:
            entry = await client.rollback(
                agent or _default_agent(location.settings, await _deployed(client), None)
            )
        print(f"Rolled {entry.agent} back. {entry.traffic}")

    asyncio.run(work())


def undeploy(
    agent: Annotated[str, typer.Argument(help="Its name.")],
    app: AppOption = None,
    kafka: KafkaOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Remove an agent, with all its versions. Runs in flight go on."""

    async def work() -> None:
        async with Location(app, kafka, data_dir).client() as client:
            await client.undeploy(agent)
        print(f"Removed {agent}.")

    asyncio.run(work())


def agents(
    app: AppOption = None,
    kafka: KafkaOption = None,
    data_dir: DataDirOption = None,
    json: JsonOption = False,
) -> None:
    """List the agents. It shows each version's share of new runs, and each schedule's next time."""
    emit, own = reserve_stdout() if json else None, None
    given = {"kafka": kafka, "data_dir": data_dir}
    settings = load_settings(app=app, **given)
    if settings.app and is_embedded(settings, given):
        code = load_app(settings)
        own = Catalog.of([entry_of(code.name, code.tools())]).agents
    location = Location(app, kafka, data_dir, create=bool(own))

    async def work() -> None:
        async with location.client() as client:
            found = await client.agents()
        if own is not None:  # The folder knows only the code that ran last.
            found = {name: entry for name, entry in found.items() if entry.app is None} | own
        found = dict(sorted(found.items()))
        if emit:
            emit(jsonlib.dumps({name: _as_json(entry) for name, entry in found.items()}))
        elif not found:
            print("No agents.")
        else:
            _print_versions(found)

    asyncio.run(work())


def _print_versions(entries: dict[str, AgentEntry]) -> None:
    width = max(len(f"{name}  {version}") for name, e in entries.items() for version in e.versions)
    for name, entry in entries.items():
        for label, version in reversed(entry.versions.items()):
            share = entry.weights.get(label, 0)
            source = version.module[:12] or f"in the app {version.app}"
            if version.schedule:
                source += f'; "{version.schedule}", next at {_next_time(version)}'
            print(f"{f'{name}  {label}':{width}}  {share:3}%  {source}")


def _as_json(entry: AgentEntry) -> dict[str, Any]:
    shown, main = (
        entry.model_dump(include={"versions", "weights", "before"}),
        entry.versions[entry.main],
    )
    return shown | {"next": _next_time(main)} if main.schedule else shown


def _next_time(version: AgentVersion) -> str:
    schedule = Schedule(version.schedule or "", version.timezone)
    return datetime.fromtimestamp(schedule.next_tick(now_ms()) / 1000, schedule.zone).isoformat()


async def _deployed(client: Client) -> list[str]:
    return [name for name, entry in (await client.agents()).items() if entry.app is None]


def _default_agent(settings: Settings, deployed: Collection[str], wasm: Path | None) -> str:
    """The agent that the file is named after, else the project's only one, or the only deployed."""
    if wasm is not None and (wasm.stem in settings.agents or wasm.stem in deployed):
        return wasm.stem
    names = sorted(settings.agents or deployed)
    if len(names) > 1:
        raise ConfigError(f"there are several agents ({', '.join(names)}); pass --agent")
    if names:
        return names[0]
    if wasm is None:
        raise ConfigError("no agent is deployed; `parl deploy --wasm FILE --version NAME` adds one")
    return wasm.stem
