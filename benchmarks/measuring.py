"""One round of the workloads, the same for every engine. Every answer is checked."""

import asyncio
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from itertools import count
from typing import Any

from benchmarks.graphs import CHAIN_LENGTH, GRAPHS, expected

Engine = Callable[[str, int], Awaitable[Any]]  # Runs the graph of this name on a seed.

HOP, FEW, MANY = "chain, ms a hop", "orders, calls/s, 100 runs", "orders, calls/s, 1,000 runs"
WRITES = "orders with a write, calls/s, 100 runs"
FANOUT, SKEW = "1,500 calls of 0.2 s, s", "skewed lanes (ideal 0.55), s"
WORKLOADS = (HOP, FEW, MANY, WRITES, FANOUT, SKEW)

_LOAD_S = 3.0
_seeds = count(step=2000)


async def timed(engine: Engine, name: str) -> float:
    seed, began = next(_seeds), time.perf_counter()
    answer = await engine(name, seed)
    seconds = time.perf_counter() - began
    if answer != expected(GRAPHS[name], seed):
        sys.exit(f"{name} gave a wrong answer: {answer}")
    return seconds


async def throughput(engine: Engine, name: str, in_flight: int, seconds: float = _LOAD_S) -> float:
    """Calls a second. New runs start for so long, and the time is until the last has ended."""

    async def lane() -> int:
        runs = 0
        while not runs or time.perf_counter() - began < seconds:
            await timed(engine, name)
            runs += 1
        return runs

    began = time.perf_counter()
    runs = sum(await asyncio.gather(*(lane() for _ in range(in_flight))))
    return runs * len(GRAPHS[name]) / (time.perf_counter() - began)


async def typical(engine: Engine, name: str, most: int) -> float:
    """The median time of so many runs, or of those that start within two seconds."""
    times: list[float] = []
    while len(times) < most and sum(times) < 2:
        times.append(await timed(engine, name))
    return statistics.median(times)


async def measure(engine: Engine, *, writes: bool) -> dict[str, float]:
    """`writes`: the engine treats a write differently from any other call."""
    figures = {
        HOP: 1000 * await typical(engine, "chain", 15) / CHAIN_LENGTH,
        FEW: await throughput(engine, "orders", 100),
        MANY: await throughput(engine, "orders", 1000),
        FANOUT: await typical(engine, "fanout", 3),
        SKEW: await typical(engine, "skew", 1),
    }
    return figures | {WRITES: await throughput(engine, "writes", 100) if writes else figures[FEW]}
