"""`parl retire` and `parl grow`, which change a fleet's catalog and partitions."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated

import typer

from parl_cli.options import KafkaOption
from parl_infra.extras import needs_extra
from parl_schemas.catalog import AppEntry
from parl_schemas.errors import ConfigError, suggest
from parl_schemas.settings import load_settings

if TYPE_CHECKING:
    from parl_infra.fleet import FleetConnection


def retire(
    app: Annotated[str, typer.Argument(metavar="APP", help="Its name, as `parl doctor` shows it.")],
    kafka: KafkaOption = None,
) -> None:
    """Take a stopped app's tools out of a fleet's catalog."""

    async def work(fleet: "FleetConnection") -> None:
        apps = fleet.catalog.known.apps
        if app not in apps:
            hint = suggest(app[:200], apps) or f"; it has {', '.join(sorted(apps)) or 'none'}"
            raise ConfigError(f"the fleet has no app named {app[:200]}{hint}")
        if await fleet.cluster.members(fleet.topics.executors(app)) != []:
            raise ConfigError(f"an executor of {app} is running; stop them all first")
        await fleet.catalog.publish(AppEntry(app=app, tools=[]))
        print(f"Retired {app}. New runs no longer have its tools.")

    _on_fleet(kafka, work)


def grow(
    partitions: Annotated[
        int, typer.Argument(min=2, max=4096, help="A multiple of the present count.")
    ],
    kafka: KafkaOption = None,
) -> None:
    """Give a stopped fleet more partitions. Its live runs go on when it starts."""

    async def work(fleet: "FleetConnection") -> None:
        from parl_orchestrator.fleet.repartition import grow

        old = await grow(fleet, partitions)
        print(f"The fleet has grown from {old} partitions to {partitions}. Start its services.")

    _on_fleet(kafka, work)


def _on_fleet(kafka: str | None, work: Callable[["FleetConnection"], Awaitable[None]]) -> None:
    with needs_extra("using a fleet", "kafka"):
        from parl_infra.fleet import FleetConnection

    settings = load_settings(kafka=kafka)
    if settings.kafka is None:
        raise ConfigError("this is for a fleet: set PARL_KAFKA, or pass --kafka host:port")

    async def connected() -> None:
        async with FleetConnection.open(settings, service=False) as fleet:
            await work(fleet)

    asyncio.run(connected())
