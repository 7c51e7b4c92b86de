"""DBOS on Postgres. Its steps must start in a fixed order, so a graph goes level by level, and
each of the skewed lanes is a child workflow."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from dbos import DBOS

from benchmarks.graphs import GRAPHS, work
from benchmarks.measuring import Engine

_LANE = 4

step = DBOS.step()(work)


async def _by_level(name: str, seed: int, left: list[int]) -> int:
    graph, values, last = GRAPHS[name], {}, left[-1]
    while left:
        level = [i for i in left if all(parent in values for parent in graph[i][1])]
        calls = (step(graph[i][0], seed + i, [values[p] for p in graph[i][1]]) for i in level)
        values |= zip(level, await asyncio.gather(*calls), strict=True)
        left = [i for i in left if i not in values]
    return values[last]


@DBOS.workflow()
async def lane(seed: int, first: int) -> int:
    return await _by_level("skew", seed, list(range(first, first + _LANE)))


@DBOS.workflow()
async def flow(name: str, seed: int) -> int:
    size = len(GRAPHS[name])
    if name != "skew":
        return await _by_level(name, seed, list(range(size)))
    lanes = [await DBOS.start_workflow_async(lane, seed, i) for i in range(0, size, _LANE)]
    return [await handle.get_result() for handle in lanes][-1]


@asynccontextmanager
async def engine(address: str) -> AsyncIterator[Engine]:
    DBOS(config={"name": "peers", "system_database_url": address, "log_level": "ERROR"})
    DBOS.launch()
    yield flow
