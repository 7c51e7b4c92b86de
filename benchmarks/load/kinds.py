"""The kinds of run. Each submits one for a seed, and says whether it ended as it should."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

import parl
from benchmarks.graphs import GRAPHS, expected
from benchmarks.workloads import plan

Kind = Callable[[parl.Client, int], Awaitable[bool]]


async def graph(name: str, client: parl.Client, seed: int, **options: Any) -> bool:
    text = plan(GRAPHS[name], seed, "write" if name == "writes" else "work")
    return bool((await client.run(plan=text, **options)).answer == expected(GRAPHS[name], seed))


async def one(tool: str, client: parl.Client, seed: int) -> bool:
    return bool((await client.run(plan=f"1. {tool}({seed})")).answer == seed)


async def marked(path: str, client: parl.Client, seed: int) -> bool:
    text = f"1. work(0, {seed}, [])\n2. mark({path!r}, $1)\n3. work(0, 1, [$2])"
    return bool((await client.run(plan=text)).answer == seed + 1)


async def _named(client: parl.Client, seed: int) -> bool:
    """The second submit attaches to the first run."""
    return all([await graph("writes", client, seed, request_id=f"r{seed}") for _ in range(2)])


async def _loop(client: parl.Client, seed: int) -> bool:
    outcome = await client.run(plan=f"1. for $n in [0, 1, 2, 3]: work(0.05, {seed}, [$n])")
    return bool(outcome.answer == [seed + n for n in range(4)])


async def _cached(client: parl.Client, seed: int) -> bool:
    outcome = await client.run(plan=f"1. shared(0.01, {seed // 50}, [])")
    return bool(outcome.answer == seed // 50)


async def _failing(client: parl.Client, seed: int) -> bool:
    outcome = await client.run(plan=f"1. broken({seed})")
    return outcome.status == "FAILED" and f"no {seed}" in (outcome.error or "")


async def _cancelled(client: parl.Client, seed: int) -> bool:
    run = await client.submit(plan=f"1. work(5, {seed}, [])")
    await run.cancel()
    return (await run.result()).status == "CANCELLED"


async def _approved(client: parl.Client, seed: int) -> bool:
    run = await client.submit(plan=f"1. guarded(0, {seed}, [])")
    async for event in run.events():
        if event.status == "WAITING" and event.step == 1:
            await asyncio.sleep(1)
            await run.approve(1)
    return bool((await run.result()).answer == seed)


async def _streamed(client: parl.Client, seed: int) -> bool:
    async def lines() -> AsyncIterator[str]:
        for line in plan(GRAPHS["orders"], seed).splitlines():
            yield line + "\n"
            await asyncio.sleep(0.02)

    return bool((await client.run(plan=lines())).answer == expected(GRAPHS["orders"], seed))


async def _asked(client: parl.Client, seed: int) -> bool:
    return bool((await client.run(f"Add one to {seed}.")).answer == seed + 1)


def scripted_plan(request: dict[str, Any]) -> str:
    """What the scripted model says to that question."""
    seed = request["messages"][-1]["content"].rpartition("Add one to ")[2].partition(".")[0]
    return f"1. work(0, {seed}, [1])\n2. finish($1)"


_MIX: list[Kind] = [
    *(partial(graph, "orders"), partial(graph, "writes"), partial(one, "flaky")),
    *(_named, _loop, _cached, _failing, _cancelled, _approved, _streamed, _asked),
]

KINDS: dict[str, Kind] = {
    "orders": partial(graph, "orders"),
    "writes": partial(graph, "writes"),
    "narrow": partial(one, "narrow"),
    "mixed": lambda client, seed: _MIX[seed % len(_MIX)](client, seed),
}
