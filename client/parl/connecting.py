"""Opening a client: on a fleet, or on an engine that it starts in this process."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any, Unpack

from parl.client import Client
from parl.interrupts import noticing_ctrl_c
from parl.keywords import SettingsKeywords
from parl.scheduler import keep_schedules, scheduled
from parl.transports.base import Transport
from parl_executor.kinds import open_all
from parl_executor.tool import AppTools
from parl_infra.extras import needs_extra
from parl_infra.permissions import DATA_ROOT
from parl_schemas.errors import ConfigError
from parl_schemas.settings import Settings, load_settings

if TYPE_CHECKING:
    from parl.transports.embedded import EmbeddedTransport


def connect(
    app: AppTools | None = None, **settings: Unpack[SettingsKeywords]
) -> AbstractAsyncContextManager[Client]:
    """With `kafka=` or PARL_KAFKA, a client of that fleet. Otherwise, or with `data_dir=`, the
    app's engine runs in this process, and goes on with the app's runs whose process has died. It
    also keeps the app's schedules. The keywords are settings."""
    return open_client(app, settings, resume=True)


@asynccontextmanager
async def open_client(
    app: AppTools | None, given: Mapping[str, Any], *, resume: bool = False
) -> AsyncIterator[Client]:
    """Without `resume`, as for a script, the engine resumes only the runs that it is asked for."""
    chosen = load_settings(**given)
    async with AsyncExitStack() as stack:
        transport: Transport
        if is_embedded(chosen, given):
            transport = local = await stack.enter_async_context(embed(app, chosen))
            if resume and app is not None:
                await serve_all_runs(local, app)
        else:
            transport = await stack.enter_async_context(_open_fleet(chosen))
        client, interrupted = Client(transport), False
        try:
            with noticing_ctrl_c() as pressed:
                yield client
        except (asyncio.CancelledError, KeyboardInterrupt):
            interrupted = pressed()
            raise
        finally:
            await client._close(cancel=interrupted)


async def serve_all_runs(
    transport: "EmbeddedTransport", app: AppTools, resumed: Callable[[str], None] = lambda key: None
) -> None:
    """From now on, the engine takes over the runs whose process has died, and keeps schedules."""
    await transport.engine.keep_resuming(resumed)
    if agents := scheduled(app):
        transport.engine.tasks.spawn(keep_schedules(Client(transport), agents))


def is_embedded(settings: Settings, given: Mapping[str, Any]) -> bool:
    """An explicit `data_dir` wins over a broker that only the environment or parl.toml names."""
    return settings.kafka is None or bool(given.get("data_dir") and not given.get("kafka"))


def _open_fleet(settings: Settings) -> AbstractAsyncContextManager[Transport]:
    with needs_extra("using a fleet", "kafka"):
        from parl.transports.fleet import FleetTransport

    return FleetTransport.running(settings)


@asynccontextmanager
async def embed(app: AppTools | None, settings: Settings) -> AsyncIterator["EmbeddedTransport"]:
    from parl.transports.embedded import (
        EmbeddedTransport,  # A client of a fleet has no use for the engine.
    )

    directory = settings.data_dir
    if directory is None:
        if app is None:
            raise ConfigError("give connect() an app, kafka= (or PARL_KAFKA), or data_dir=")
        directory = DATA_ROOT / app.name
    kept = None if str(directory) == ":memory:" else directory.expanduser().absolute()
    async with AsyncExitStack() as stack:
        kinds = await stack.enter_async_context(open_all(app, settings)) if app else {}
        if app is not None:
            await stack.enter_async_context(app.serving())
        tools = [tool for tools in kinds.values() for tool in tools]
        engine = EmbeddedTransport(settings, kept, app.name if app else None, tools)
        yield await stack.enter_async_context(engine.running())
