"""Measures PARL on Kafka and embedded, beside bare asyncio and a bare aiokafka echo.

Every round measures each of them in turn, so that they meet the same machine. Every answer is
checked. All guarantees are on, and all settings are at their defaults but for the concurrency
limit, which is raised above the 1,500 calls of the fan-out.
"""

import asyncio
import gc
import os
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from itertools import count
from pathlib import Path
from typing import Any

import uvloop

import parl
from benchmarks import echo
from benchmarks.support import fleet, spread
from benchmarks.workloads import CHAIN_LENGTH, GRAPHS, Graph, app, bare, expected, plan
from parl.stack import Service
from parl_infra.kafka.cluster import Cluster
from parl_schemas.settings import Settings

Engine = Callable[[Graph, int], Awaitable[Any]]

CONCURRENCY = 2000
HOP, FEW, MANY = "chain, ms a hop", "orders, calls/s, 100 runs", "orders, calls/s, 1,000 runs"
FANOUT, SKEW = "1,500 calls of 0.2 s, s", "skewed lanes (ideal 0.55), s"

_seeds = count(step=2000)


def on(client: parl.Client) -> Engine:
    async def run(graph: Graph, seed: int) -> Any:
        outcome = await client.run(plan=plan(graph, seed))
        return outcome.answer if outcome.status == "SUCCESS" else outcome.error

    return run


async def timed(engine: Engine, name: str) -> float:
    graph, seed, began = GRAPHS[name], next(_seeds), time.perf_counter()
    answer = await engine(graph, seed)
    seconds = time.perf_counter() - began
    if answer != expected(graph, seed):
        sys.exit(f"{name} gave a wrong answer: {answer}")
    return seconds


async def orders(engine: Engine, in_flight: int, total: int) -> float:
    left = iter(range(total))

    async def lane() -> None:
        for _ in left:
            await timed(engine, "orders")

    began = time.perf_counter()
    await asyncio.gather(*(lane() for _ in range(in_flight)))
    return total * len(GRAPHS["orders"]) / (time.perf_counter() - began)


async def measure(engine: Engine) -> dict[str, float]:
    chain = statistics.median([await timed(engine, "chain") for _ in range(15)])
    return {
        HOP: 1000 * chain / CHAIN_LENGTH,
        FEW: await orders(engine, 100, 1500),
        MANY: await orders(engine, 1000, 4000),
        FANOUT: await timed(engine, "fanout"),
        SKEW: await timed(engine, "skew"),
    }


async def measure_echo(producer: Any, consumer: Any) -> dict[str, float]:
    """With 200 and 2,000 messages in flight, as an "orders" run has about two calls at a time."""
    chains = [await echo.bounce(producer, consumer, CHAIN_LENGTH, 1) for _ in range(15)]
    return {
        HOP: 1000 * statistics.median(chains) / CHAIN_LENGTH,
        FEW: 30_000 / await echo.bounce(producer, consumer, 30_000, 200),
        MANY: 60_000 / await echo.bounce(producer, consumer, 60_000, 2000),
    }


async def compare(kafka: str, directory: Path, rounds: int) -> dict[tuple[str, str], list[float]]:
    figures = defaultdict(list)
    async with (
        echo.ends(kafka, echo.BACK) as (producer, consumer),
        parl.connect(kafka=kafka) as remote,
        parl.connect(app, data_dir=directory, global_concurrency_limit=CONCURRENCY) as embedded,
    ):
        for number in range(-1, rounds):  # The first warms the JVM up, and is not counted.
            for name, measuring in {
                "asyncio": lambda: measure(bare),
                "embedded": lambda: measure(on(embedded)),
                "echo": lambda: measure_echo(producer, consumer),
                "Kafka": lambda: measure(on(remote)),
            }.items():
                gc.collect()
                for workload, figure in (await measuring()).items():
                    if number >= 0:
                        figures[workload, name].append(figure)
    return figures


def report(figures: dict[tuple[str, str], list[float]]) -> None:
    def ratio(workload: str) -> list[float]:
        pairs = zip(figures[workload, "Kafka"], figures[workload, "echo"], strict=True)
        return [ours / floor for ours, floor in pairs]

    engines = ("asyncio", "echo", "Kafka", "embedded")
    print(f"| median (range) | {' | '.join(engines)} |\n|---|---|---|---|---|")
    for workload in (HOP, FEW, MANY, FANOUT, SKEW):
        cells = (
            spread(figures[workload, e]) if figures.get((workload, e)) else "" for e in engines
        )
        print(f"| {workload} | {' | '.join(cells)} |")
    print(f"\nA hop on Kafka, over the echo's: {spread(ratio(HOP))}; the target is at most 3")
    print(f"Orders at 1,000 runs, over the echo: {spread(ratio(MANY))}; the target is at least 0.1")


def run(rounds: int) -> None:
    settings = {"app": "benchmarks.workloads:app", "global_concurrency_limit": CONCURRENCY}
    with fleet("orchestrator", "executor-python", **settings) as (kafka, directory):
        asyncio.run(Cluster(Settings(kafka=kafka)).create_topics([echo.OUT, echo.BACK]))
        with Service("echo", [sys.executable, "-m", "benchmarks.echo", kafka], dict(os.environ)):
            report(uvloop.run(compare(kafka, directory / "embedded", rounds)))
