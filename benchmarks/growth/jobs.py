"""A client in a process of its own, which embedded is also the engine. Every answer is checked.

Its arguments are the app and the settings. Each line of its input is a job, and gets a line back.
"""

import asyncio
import json
import sys
import time
from collections.abc import Awaitable, Callable
from itertools import count
from typing import Any

import parl
from benchmarks.growth import tools
from benchmarks.measuring import throughput
from benchmarks.workloads import on
from parl.connecting import open_client
from parl.transports.embedded import EmbeddedTransport

_PARKING_AT_ONCE = 500
_FRESH_RUNS = 32
_seeds = count(1_000_000)


def _check(outcome: parl.Outcome, answer: object) -> None:
    if outcome.answer != answer:
        sys.exit(f"a run gave a wrong answer: {outcome.error or str(outcome.answer)[:200]}")


async def wide(client: parl.Client, steps: int) -> None:
    seed = next(_seeds)
    lines = [f"{i + 1}. work(0, {seed + i}, [])" for i in range(steps)]
    lines.append(f"{steps + 1}. finish([{', '.join(f'${i + 1}' for i in range(steps))}])")
    _check(await client.run(plan="\n".join(lines)), list(range(seed, seed + steps)))


async def loop(client: parl.Client, steps: int) -> None:
    seed = next(_seeds)
    plan = f"1. numbers({steps})\n2. for $n in $1: work(0, {seed}, [$n])"
    _check(await client.run(plan=plan), list(range(seed, seed + steps)))


async def orders(client: parl.Client, in_flight: int, seconds: float) -> tuple[float, float]:
    """The calls made, and the seconds that they took."""
    began = time.perf_counter()
    rate = await throughput(on(client), "orders", in_flight, seconds)
    took = time.perf_counter() - began
    return rate * took, took


async def fresh(client: parl.Client) -> None:
    """Enough short runs to reach every partition."""
    await asyncio.gather(*(wide(client, 1) for _ in range(_FRESH_RUNS)))


async def park(client: parl.Client, runs: int, sample: int) -> dict[str, int]:
    """Until each has been seen to wait. Gives the names and seeds of an evenly spaced sample."""

    async def lane() -> None:
        for seed in seeds:
            plan = f"1. work(0, {seed}, [])\n2. guarded(0, 1, [$1])\n3. finish($2)"
            run = await client.submit(plan=plan)
            while True:
                await asyncio.sleep(0.05)
                if (status := (await run.status()).status) is not parl.Status.RUNNING:
                    break
            if status is not parl.Status.WAITING:
                sys.exit(f"a run that should wait for approval is {status}")
            if (seed + 1) % (runs // sample) == 0:
                kept[run.request_id] = seed

    seeds, kept = iter(range(runs)), dict[str, int]()
    await asyncio.gather(*(lane() for _ in range(_PARKING_AT_ONCE)))
    return kept


async def resume(client: parl.Client) -> int:
    """What `connect` does as it opens."""
    assert isinstance(client.transport, EmbeddedTransport)
    resumed: list[str] = []
    await client.transport.engine.keep_resuming(resumed.append)
    return len(resumed)


async def approve(client: parl.Client, sample: dict[str, int]) -> None:
    async def one(request_id: str, seed: int) -> None:
        run = await client.get(request_id)
        await run.approve(2)
        _check(await run.result(), seed + 1)

    await asyncio.gather(*(one(*pair) for pair in sample.items()))


_JOBS: dict[str, Callable[..., Awaitable[object]]] = {
    job.__name__: job for job in (wide, loop, orders, fresh, park, resume, approve)
}


async def serve(app: str, settings: dict[str, Any]) -> None:
    async with open_client(getattr(tools, app), settings) as client:
        print("null", flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            name, *arguments = json.loads(line)
            print(json.dumps(await _JOBS[name](client, *arguments)), flush=True)


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1], json.loads(sys.argv[2])))
