"""The two hosts behind one interface, so that one suite runs on both.

On Kafka the orchestrator is a process of its own. The executor and the planner are the real
services too, but run in the test's process, where it can watch its tools and hold them up.
"""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

import parl
from parl_executor import service as executor
from parl_executor.kinds import PYTHON, declared_kinds, open_kind
from parl_infra.fleet import FleetConnection
from parl_infra.tasks import first_of
from parl_planner import service as planner
from parl_schemas.catalog import AppEntry
from parl_schemas.settings import Settings

embedded_only = pytest.mark.parametrize("host", ["embedded"], indirect=True)
"""For a test that would run no other code on Kafka, such as one of a tool's own Python."""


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
    """An executor for each kind of tool, and a planner. With `retire`, the tools then leave the
    catalog."""
    stop, ready = asyncio.Event(), asyncio.Semaphore(0)
    chosen = Settings(**{"drain_timeout_ms": 200, "name": app.name} | settings)
    serves = not all(tool.is_check for tool in app.tools())
    async with AsyncExitStack() as stack:
        boxes = [
            await stack.enter_async_context(open_kind(kind, chosen, lambda: app))
            for kind in [PYTHON] * serves + declared_kinds(chosen)
        ]
        link = await stack.enter_async_context(FleetConnection.open(chosen, service=True))
        services = [planner.serve(link, ready.release, stop)]
        services += [
            executor.serve(link, b.app, b.tools, b.others, ready.release, stop) for b in boxes
        ]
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
            for box in boxes if retire else ():
                await link.catalog.publish(AppEntry(app=box.app, tools=[]))
        assert link.crash.error is None
