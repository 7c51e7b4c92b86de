"""Measures the gates and degradation on Kafka. Every tool is served by two executors."""

import asyncio
import json
import os
import random
import subprocess
import sys
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from itertools import count
from statistics import fmean, median, quantiles
from typing import Any

import uvloop

import parl
from benchmarks import gated
from benchmarks.support import servers, service, spread
from parl.stack import Service
from parl.stack.ports import free_port
from parl_infra.fleet import FleetConnection
from parl_schemas.messages import Call
from parl_schemas.settings import Settings

_LOCK_TARGET = 1.15
_numbers = count(1, 100)


async def timed(client: parl.Client, plan: str, answer: Any) -> float:
    """In milliseconds."""
    began = time.perf_counter()
    outcome = await client.run(plan=plan)
    if outcome.answer != answer:
        sys.exit(f"{plan[:60]!r} gave a wrong answer: {outcome.error or outcome.answer}")
    return 1000 * (time.perf_counter() - began)


def single(client: parl.Client, tool: str) -> Awaitable[float]:
    n = next(_numbers)
    return timed(client, f"1. {tool}({n})", n + 1)


def chain(tool: str, n: int, length: int, first: int = 1) -> str:
    later = (f"{i + 1}. {tool}(${i})" for i in range(first, first + length - 1))
    return "\n".join([f"{first}. {tool}({n})", *later])


async def offer(per_second: float, total: int, work: Callable[[], Awaitable[Any]]) -> list[Any]:
    """Open loop: Poisson arrivals, the same each time, whatever has been answered."""
    draw, at, tasks = random.Random(1), time.perf_counter(), []
    for _ in range(total):
        at += draw.expovariate(per_second)
        await asyncio.sleep(at - time.perf_counter())
        tasks.append(asyncio.ensure_future(work()))
    return await asyncio.gather(*tasks)


def p99(values: list[float]) -> float:
    return quantiles(values, n=100, method="inclusive")[-1]


async def rate(client: parl.Client) -> None:
    idle = await offer(50, 100, lambda: single(client, "unrated"))
    numbers = list(range(100))
    began = time.perf_counter()
    run = await client.submit(plan=f"1. for $n in {numbers}: rated($n)")
    beside = await offer(50, 400, lambda: single(client, "unrated"))
    outcome, took = await run.result(), time.perf_counter() - began
    failed = sum(item.status != "SUCCESS" for item in outcome.steps[1].items)
    times = sorted((await client.run(plan='1. seen("rated")')).answer)
    most = max(bisect_left(times, at + 1) - index for index, at in enumerate(times))
    print(f"100 calls at max_qps 10 took {took:.1f} s, and {failed} timed out or failed")
    print(f"The most that the server saw in any one second: {most}")
    print(f"Another tool, median ms: {median(beside):.1f} meanwhile, {median(idle):.1f} before\n")


async def uncontended(client: parl.Client, rounds: int) -> None:
    ratios = defaultdict(list)
    for _ in range(rounds):
        took = defaultdict(list)
        for tool in ["free", "limited", "locked"] * 25:
            n = next(_numbers)
            took[tool].append(await timed(client, chain(tool, n, 20), n + 20))
        for tool in ("limited", "locked"):
            ratios[tool].append(median(took[tool]) / median(took["free"]))
    print(f"A chain with three limits, over one without: {spread(ratios['limited'])}")
    verdict = "" if median(ratios["locked"]) <= _LOCK_TARGET else ": **missed**"
    print(f"A chain with a lock, over one without: {spread(ratios['locked'])}")
    print(f"  the target is {_LOCK_TARGET}{verdict}\n")


async def tenants(client: parl.Client, rounds: int) -> None:
    async def wait_of_b() -> float:
        sent = time.time()
        began: float = (await client.run(plan="1. popular(0)", tenant="b")).answer
        return (began - sent) / gated.CALL_S

    at_once, later = [], []
    for _ in range(rounds):
        plan = f"1. for $n in {list(range(10_000))}: popular($n)"
        flood = await client.submit(plan=plan, tenant="a")
        async for event in flood.events():
            if event.status == "RUNNING":
                break
        at_once.append(await wait_of_b())
        await asyncio.sleep(1)
        later.append(await wait_of_b())
        await flood.cancel()
        await flood.result()
        await asyncio.sleep(1.5)
    print("B's wait behind A's 10,000 calls, in call times; the target is under 5")
    print(f"  while A's are still on their way to the executors: {spread(at_once)}")
    print(f"  with them queued, a second later: {spread(later)}\n")


async def batching(client: parl.Client, rounds: int) -> None:
    async def throughput(tool: str, total: int) -> float:
        left = iter(range(total))

        async def lane() -> None:
            for _ in left:
                await single(client, tool)

        began = time.perf_counter()
        await asyncio.gather(*(lane() for _ in range(128)))
        return total / (time.perf_counter() - began)

    figures = defaultdict(list)
    for _ in range(rounds):
        for tool, total in (("single", 400), ("batched", 2000)):
            figures[tool, "calls/s"].append(await throughput(tool, total))
            busy = await offer(100, 200, lambda tool=tool: single(client, tool))
            figures[tool, "mean ms at 100 calls/s"].append(fmean(busy))
            figures[tool, "p99 ms at 100 calls/s"].append(p99(busy))
            figures[tool, "ms, alone"].append(
                median([await single(client, tool) for _ in range(9)])
            )
    print("| | single | batches of 8 | compared |\n|---|---|---|---|")
    for name in dict.fromkeys(name for _, name in figures):
        before, after = figures["single", name], figures["batched", name]
        pairs = zip(before, after, strict=True)
        change = [b / a if name == "calls/s" else b - a for a, b in pairs]
        unit = "times" if name == "calls/s" else "ms more"
        print(f"| {name} | {spread(before)} | {spread(after)} | {spread(change)} {unit} |")

    await asyncio.gather(*(timed(client, "1. merged(7)", 8) for _ in range(10)))
    requests = len((await client.run(plan='1. seen("merged")')).answer)
    print(f"\nRequests made by ten identical coalescing calls: {requests}\n")


async def overload(client: parl.Client, rounds: int) -> None:
    """A run is six calls that nothing needs, then a chain of two to six. They come a quarter
    faster than the tool's places can serve them."""

    def work(tool: str) -> Callable[[], Awaitable[float]]:
        draw = random.Random(2)

        def run() -> Awaitable[float]:
            n, length = next(_numbers), draw.randint(2, 6)
            sides = "".join(f"{i}. {tool}({n + i})\n" for i in range(1, 7))
            return timed(client, sides + chain(tool, n, length, 7), n + length)

        return run

    figures = defaultdict(list)
    per_second = 1.25 * gated.STEP_PLACES / gated.STEP_S / 10
    for _ in range(rounds):
        for order in ("arrival", "path"):
            took = await offer(per_second, 150, work(f"{order}_step"))
            figures[order, "mean"].append(fmean(took))
            figures[order, "p99"].append(p99(took))
    print(
        "| run latency, ms | first come, first served | critical path | ratio |\n|---|---|---|---|"
    )
    for name in ("mean", "p99"):
        before, after = figures["arrival", name], figures["path", name]
        ratios = [b / a for a, b in zip(before, after, strict=True)]
        print(f"| {name} | {spread(before)} | {spread(after)} | {spread(ratios)} |")
    print()


async def failures(client: parl.Client) -> None:
    for kind, name in (("guarded", "With retries and a fallback"), ("bare", "With neither")):
        down = [time.time() + 10, time.time() + 15]
        plan = f"1. {kind}0(0, {down})\n2. {kind}1(0)\n3. {kind}2(0)\n"
        plan += "".join(f"{i + 1}. {kind}{i}(${i - 2})\n" for i in range(3, 7))

        async def run(plan: str = plan) -> tuple[bool, bool]:
            outcome = await client.run(plan=plan)
            return outcome.answer != 3, outcome.steps[1].fallback is not None

        failed, fell_back = map(sum, zip(*await offer(300, 10_000, run), strict=True))
        print(f"{name}: {failed / 100:.2f}% of 10,000 runs failed; {fell_back:,} used the fallback")
    print()


async def memory(settings: dict[str, str], executors: list[Service]) -> None:
    """The calls are written straight to the topic, which no run's limits would allow."""

    def megabytes() -> float:
        pids = ",".join(str(executor.pid) for executor in executors)
        sizes = subprocess.check_output(["ps", "-o", "rss=", "-p", pids], text=True).split()
        return max(map(int, sizes)) / 1024

    fixed: dict[str, Any] = {"call": "1", "step": 1, "attempt": 1, "app": "gated", "args": {"n": 0}}
    fixed |= {"timeout_ms": 1000, "max_result_bytes": 100, "created_at": 0, "dispatched_at": 0}
    sizes, sent = [megabytes()], 0
    async with FleetConnection.open(Settings(**settings), service=False) as link:
        for total in (125_000, 500_000):
            while sent < total:
                for n in range(sent, sent := sent + 5000):
                    call = Call(request_id=f"r{n}", tool="popular", **fixed)
                    link.send(link.topics.tool("popular"), call, n)
                await link.flush()
            await asyncio.sleep(3)
            sizes.append(megabytes())
    print("An executor's MB with 0, 125,000 and 500,000 calls waiting:", *map(round, sizes))


async def measure(settings: dict[str, str], rounds: int, executors: list[Service]) -> None:
    async with parl.connect(**settings) as client:
        for tool in ["free", "limited", "locked"] * 100:  # For the JVM.
            await client.run(plan=chain(tool, 0, 20))
        await rate(client)
        await uncontended(client, rounds)
        await tenants(client, rounds)
        await batching(client, rounds)
        await overload(client, rounds)
        await failures(client)
    await memory(settings, executors)


def run(rounds: int) -> None:
    port = free_port()
    command = [sys.executable, "-m", "benchmarks.gated", str(port)]
    kinds: list[tuple[str, dict[str, str]]] = [
        ("python", {"app": "benchmarks.gated:app", "resources": json.dumps(gated.RESOURCES)}),
        ("python", {"app": "benchmarks.gated:unordered", "call_order": "arrival"}),
        ("http", {"http": json.dumps(gated.http_tools(port))}),
    ]
    with servers() as (settings, _), ExitStack() as stack:
        stack.enter_context(Service("server", command, dict(os.environ)))
        stack.enter_context(service("orchestrator", **settings))
        executors = [
            stack.enter_context(service(f"executor-{kind}", **settings, **own))
            for kind, own in kinds
            for _ in range(2)
        ]
        uvloop.run(measure(settings, rounds, executors[:2]))
