"""The graphs that engines are timed on, and their answers. The peers' environment has no PARL."""

import asyncio
from collections.abc import Awaitable, Callable

# Each node: how long it sleeps, and the earlier nodes whose results it takes.
Graph = list[tuple[float, list[int]]]

CHAIN_LENGTH = 20
CRITICAL_PATH_S = 0.55  # Of the skewed lanes.


def _lane(lane: int) -> Graph:
    """Each lane is slow at a different step, so going level by level takes 1.6 s, not 0.55."""
    return [(0.4 if i == lane else 0.05, [4 * lane + i - 1] if i else []) for i in range(4)]


_ORDERS: Graph = [(0, []), (0, []), (0, []), (0, [0, 1]), (0, [3, 2])]
GRAPHS: dict[str, Graph] = {
    "chain": [(0, [])] + [(0, [i]) for i in range(CHAIN_LENGTH - 1)],
    "orders": _ORDERS,
    "writes": _ORDERS,  # Its last call is a write.
    "fanout": [*((0.2, []) for _ in range(1500)), (0, list(range(1500)))],
    "skew": [node for lane in range(4) for node in _lane(lane)],
}


async def work(seconds: float, seed: int, inputs: list[int]) -> int:
    """Node i of a run gets the run's seed plus i, so no two calls have the same arguments."""
    await asyncio.sleep(seconds)
    return seed + sum(inputs)


def expected(graph: Graph, seed: int) -> int:
    values: list[int] = []
    for i, (_, parents) in enumerate(graph):
        values.append(seed + i + sum(values[parent] for parent in parents))
    return values[-1]


async def walk(
    name: str, seed: int, call: Callable[[float, int, list[int]], Awaitable[int]] = work
) -> int:
    """On bare asyncio: each call starts as soon as its inputs exist."""
    tasks: list[asyncio.Task[int]] = []

    async def node(i: int, seconds: float, parents: list[int]) -> int:
        return await call(seconds, seed + i, [await tasks[parent] for parent in parents])

    for i, (seconds, parents) in enumerate(GRAPHS[name]):
        tasks.append(asyncio.create_task(node(i, seconds, parents)))
    return (await asyncio.gather(*tasks))[-1]
