"""The graphs as PARL plans and as an agent, and the app that serves their tools."""

import asyncio
from collections.abc import Awaitable
from typing import Any

import parl
from benchmarks.graphs import GRAPHS, Graph, walk
from benchmarks.measuring import Engine

CONCURRENCY = 2000  # Above the fan-out's 1,500 calls. Every other setting is at its default.

app = parl.App("bench")


@app.tool(idempotent=False, name="write")
@app.tool(idempotent=True)
async def work(seconds: float, seed: int, inputs: list[int]) -> int:
    await asyncio.sleep(seconds)
    return seed + sum(inputs)


@app.agent
async def graph_agent(name: str, seed: int) -> int:
    """The code of the row asyncio, with a tool for its function."""
    last = seed + len(GRAPHS[name]) - 1 if name == "writes" else None

    def call(seconds: float, seed: int, inputs: list[int]) -> Awaitable[int]:
        if seed == last:
            return parl.call_tool("write", {"seconds": seconds, "seed": seed, "inputs": inputs})
        return work(seconds, seed, inputs)

    return await walk(name, seed, call)


def plan(graph: Graph, seed: int, last: str = "work") -> str:
    lines = [
        f"{i + 1}. {last if i + 1 == len(graph) else 'work'}"
        f"({seconds}, {seed + i}, [{', '.join(f'${p + 1}' for p in parents)}])"
        for i, (seconds, parents) in enumerate(graph)
    ]
    return "\n".join(lines)


def on(client: parl.Client, agent: bool = False) -> Engine:
    async def run(name: str, seed: int) -> Any:
        last = "write" if name == "writes" else "work"
        if agent:
            outcome = await client.run(agent="graph_agent", intent={"name": name, "seed": seed})
        else:
            outcome = await client.run(plan=plan(GRAPHS[name], seed, last))
        return outcome.answer if outcome.status == "SUCCESS" else outcome.error

    return run
