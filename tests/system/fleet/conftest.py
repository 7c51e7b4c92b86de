"""Executors that a test starts and stops one by one, in its own process."""

import asyncio

import pytest

from parl_executor import service
from parl_infra.fleet import FleetConnection
from parl_infra.tasks import cancel, first_of
from parl_schemas.catalog import AppEntry
from parl_schemas.settings import Settings


class Executor:
    def __init__(self, app, settings):
        self.app, self.settings = app, Settings(**settings)
        self._ready, self._stop = asyncio.Event(), asyncio.Event()
        self._task = asyncio.create_task(self._serve())

    async def _serve(self):
        async with FleetConnection.open(self.settings, service=True) as link:
            tools, signals = self.app.tools(), (self._ready.set, self._stop)
            await first_of(
                service.serve(link, self.app.name, tools, (), *signals), link.crash.watch()
            )

    async def _ended(self):
        await asyncio.shield(self._task)

    async def ready(self):
        await first_of(self._ready.wait(), self._ended())
        return self

    async def stop(self):
        """As SIGTERM does."""
        self._stop.set()
        await self._ended()

    async def kill(self):
        """What it is running is cut short, and nothing more is recorded."""
        await cancel(self._task)


@pytest.fixture
async def start():
    """Starts an executor of an app in a fleet. When the test ends, the app is retired."""
    started = []

    async def start(fleet, app, **settings):
        started.append(Executor(app, fleet.settings | {"session_timeout_ms": 6000} | settings))
        return await started[-1].ready()

    yield start
    await asyncio.gather(*(executor.kill() for executor in started))
    if started:
        async with FleetConnection.open(started[0].settings, service=False) as link:
            names = {executor.app.name for executor in started}
            await link.catalog.publish(*(AppEntry(app=name, tools=[]) for name in names))
