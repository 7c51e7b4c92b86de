"""The graphs as PARL plans, and the app that serves their tools."""

from typing import Any

import parl
from benchmarks.graphs import GRAPHS, Graph, work
from benchmarks.measuring import Engine

CONCURRENCY = 2000  # Above the fan-out's 1,500 calls. Every other setting is at its default.

app = parl.App("bench")
app.tool(idempotent=True)(work)
app.tool(idempotent=False, name="write")(work)


def plan(graph: Graph, seed: int, last: str = "work") -> str:
    lines = [
        f"{i + 1}. {last if i + 1 == len(graph) else 'work'}"
        f"({seconds}, {seed + i}, [{', '.join(f'${p + 1}' for p in parents)}])"
        for i, (seconds, parents) in enumerate(graph)
    ]
    return "\n".join(lines)


def on(client: parl.Client) -> Engine:
    async def run(name: str, seed: int) -> Any:
        last = "write" if name == "writes" else "work"
        outcome = await client.run(plan=plan(GRAPHS[name], seed, last))
        return outcome.answer if outcome.status == "SUCCESS" else outcome.error

    return run
