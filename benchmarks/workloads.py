"""The four graphs, as PARL plans and as bare asyncio, and the app that serves their one tool."""

import asyncio

import parl

# Each node: how long it sleeps, and the earlier nodes whose results it takes.
Graph = list[tuple[float, list[int]]]

CHAIN_LENGTH = 20


def _lane(lane: int) -> Graph:
    """Each lane is slow at a different step, so going level by level takes 1.6 s, not 0.55."""
    return [(0.4 if i == lane else 0.05, [4 * lane + i - 1] if i else []) for i in range(4)]


GRAPHS: dict[str, Graph] = {
    "chain": [(0, [])] + [(0, [i]) for i in range(CHAIN_LENGTH - 1)],
    "orders": [(0, []), (0, []), (0, []), (0, [0, 1]), (0, [3, 2])],
    "fanout": [*((0.2, []) for _ in range(1500)), (0, list(range(1500)))],
    "skew": [node for lane in range(4) for node in _lane(lane)],
}

app = parl.App("bench")


@app.tool(idempotent=True)
async def work(seconds: float, seed: int, inputs: list[int]) -> int:
    await asyncio.sleep(seconds)
    return seed + sum(inputs)


def plan(graph: Graph, seed: int) -> str:
    """No two calls have the same arguments, in this run or another."""
    lines = [
        f"{i + 1}. work({seconds}, {seed + i}, [{', '.join(f'${p + 1}' for p in parents)}])"
        for i, (seconds, parents) in enumerate(graph)
    ]
    return "\n".join(lines)


def expected(graph: Graph, seed: int) -> int:
    values: list[int] = []
    for i, (_, parents) in enumerate(graph):
        values.append(seed + i + sum(values[parent] for parent in parents))
    return values[-1]


async def bare(graph: Graph, seed: int) -> int:
    tasks: list[asyncio.Task[int]] = []

    async def node(i: int, seconds: float, parents: list[int]) -> int:
        return await work(seconds, seed + i, [await tasks[parent] for parent in parents])

    for i, (seconds, parents) in enumerate(graph):
        tasks.append(asyncio.create_task(node(i, seconds, parents)))
    return (await asyncio.gather(*tasks))[-1]
