"""PARL. Its address is its settings, as JSON, with any `gc_threshold`, `agent` or `params`."""

import gc
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import parl
from benchmarks.measuring import Engine
from benchmarks.workloads import CONCURRENCY, app, on


@asynccontextmanager
async def engine(address: str) -> AsyncIterator[Engine]:
    settings = json.loads(address)
    if threshold := settings.pop("gc_threshold", None):
        gc.set_threshold(threshold)
    agent, params = settings.pop("agent", False), settings.pop("params", False)
    async with parl.connect(app, global_concurrency_limit=CONCURRENCY, **settings) as client:
        yield on(client, agent, params)
