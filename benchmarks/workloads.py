"""The graphs as PARL plans and as an agent, and the app that serves their tools."""

import asyncio
from collections.abc import Awaitable
from functools import cache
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


def plan(graph: Graph, seed: int | None, last: str = "work") -> str:
    """With no seed, each node's is a param."""
    lines = [
        f"{i + 1}. {last if i + 1 == len(graph) else 'work'}"
        f"({seconds}, {f'$s{i}' if seed is None else seed + i}, "
        f"[{', '.join(f'${p + 1}' for p in parents)}])"
        for i, (seconds, parents) in enumerate(graph)
    ]
    return "\n".join(lines)


@cache
def _template(name: str, last: str) -> str:
    return plan(GRAPHS[name], None, last)


def on(client: parl.Client, agent: bool = False, params: bool = False) -> Engine:
    async def run(name: str, seed: int) -> Any:
        last = "write" if name == "writes" else "work"
        if agent:
            outcome = await client.run(agent="graph_agent", intent={"name": name, "seed": seed})
        elif params:
            seeds = {f"s{i}": seed + i for i in range(len(GRAPHS[name]))}
            outcome = await client.run(plan=_template(name, last), params=seeds)
        else:
            outcome = await client.run(plan=plan(GRAPHS[name], seed, last))
        return outcome.answer if outcome.status == "SUCCESS" else outcome.error

    return run
