"""The commands that deploy agents, on a fleet or in an app's data folder."""

import asyncio
import json as jsonlib
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

import typer

from parl_cli.location import Location
from parl_cli.options import AppOption, DataDirOption, JsonOption, KafkaOption
from parl_cli.output import reserve_stdout
from parl_schemas.catalog import AgentEntry
from parl_schemas.errors import ConfigError
from parl_schemas.settings import Settings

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
            name = agent or _default_agent(location.settings, await client.agents(), wasm)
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
                agent or _default_agent(location.settings, await client.agents(), None)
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
    """List the deployed agents, with each version's share of new runs."""
    emit = reserve_stdout() if json else None

    async def work() -> None:
        async with Location(app, kafka, data_dir).client() as client:
            found = dict(sorted((await client.agents()).items()))
        if emit:
            shown = {"versions", "weights", "before"}
            emit(jsonlib.dumps({name: e.model_dump(include=shown) for name, e in found.items()}))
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
            print(f"{f'{name}  {label}':{width}}  {share:3}%  {version.module[:12]}")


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
