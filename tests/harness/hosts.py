"""The two hosts behind one interface, so that one suite runs on both.

On Kafka the orchestrator is a process of its own. The executor and the planner are the real
services too, but run in the test's process, where it can watch its tools and hold them up.
"""

import asyncio
from contextlib import asynccontextmanager

import parl
from parl_executor import service as executor
from parl_infra.link import Link
from parl_infra.tasks import first_of
from parl_planner import service as planner
from parl_schemas.catalog import AppEntry
from parl_schemas.settings import Settings


class EmbeddedHost:
    name = "embedded"

    def __init__(self, directory):
        self.settings = {"data_dir": directory}

    def serve(self, app, **settings):
        """A client, with the app's tools being served."""
        return parl.connect(app, **self.settings | settings)

    def operate(self):
        """Another client of the same runs, which serves nothing."""
        return parl.connect(**self.settings)


class KafkaHost:
    name = "kafka"

    def __init__(self, fleet):
        self.fleet = fleet
        self.settings = fleet.settings | {"session_timeout_ms": 6000}

    @asynccontextmanager
    async def serve(self, app, **settings):
        settings = self.settings | settings
        async with workers(app, settings), parl.connect(**settings) as client:
            yield client

    def operate(self):
        return parl.connect(**self.settings)


@asynccontextmanager
async def workers(app, settings, retire=True):
    """An executor for the app, and a planner. With `retire`, its tools then leave the catalog."""
    stop, ready = asyncio.Event(), asyncio.Semaphore(0)
    async with Link.open(Settings(**{"drain_timeout_ms": 200} | settings), service=True) as link:
        services = [planner.serve(link, ready.release, stop)]
        if app.tools():
            services.append(executor.serve(link, app.name, app.tools(), ready.release, stop))
        running = asyncio.gather(*services)

        async def watch():
            await asyncio.shield(running)

        try:
            for _ in services:
                await first_of(ready.acquire(), watch())
            yield
        finally:
            stop.set()
            await running
            if retire:
                await link.catalog.publish(AppEntry(app=app.name, tools=[]))
        assert link.crash.error is None
