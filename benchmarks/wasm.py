"""Measures WASM agents in both languages: alone on their host, and through both engines.

Start-up and memory are of the templates' agent. The rest use the tests' probe agents.
"""

import asyncio
import os
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Any

import uvloop

import parl
from benchmarks import instances
from benchmarks.support import fleet, spread
from parl_executor_wasm.building import project, python, rust
from parl_infra.programs.child import say
from tests.guest.python import python_probe
from tests.guest.rust import BUILD_ENVIRONMENT, rust_probe
from tests.services.executor_wasm import wat

AGENTS, CALLS, CHAIN = 100, 15, 20
LANGUAGES = ("Rust", "Python")
TARGETS = {"Rust": 47, "Python": 25}

app = parl.App("wasm")
_everybody = asyncio.Barrier(AGENTS * CALLS)

Figures = dict[str, dict[str, list[float]]]  # By row, then by language.


@app.tool(idempotent=True)
async def meet(n: int) -> int:
    """It returns only when 1,500 calls are in flight together."""
    await _everybody.wait()
    return n


@app.tool(idempotent=True)
async def echo(n: int) -> int:
    return n


def build_templates(directory: Path) -> dict[str, Path]:
    os.environ.update(BUILD_ENVIRONMENT)
    built = {language: directory / f"{language}.wasm" for language in LANGUAGES}
    project.create(directory / "in_rust", project.Template.RUST_WASM)
    project.create(directory / "in_python", project.Template.PYTHON_WASM)
    rust.build(directory / "in_rust" / "Cargo.toml", built["Rust"], say)
    python.build(directory / "in_python" / "agent.py", built["Python"], say)
    return built


async def alone(directory: Path, probes: dict[str, Path], rounds: int, figures: Figures) -> None:
    (idle := directory / "idle.wasm").write_bytes(wat.chain("echo", instances.TURNS + 1))
    for language, wasm in build_templates(directory).items():
        async with (
            instances.driving(wasm) as agent,
            instances.driving(probes[language]) as probe,
            instances.driving(idle) as canned,
        ):
            for _ in range(rounds):
                process = instances.process_ms(directory / "in_python")
                start = await instances.start_ms(agent)
                for row, figure in {
                    "a Python process starts, ms": process,
                    "an agent starts and makes its first call, ms": start,
                    "times faster": process / start,
                    "one turn, us": await instances.turn_us(probe),
                    "the host's cost of it: a guest of canned replies, us": await instances.turn_us(
                        canned
                    ),
                }.items():
                    figures[row][language].append(figure)
        for alive in (100, 1000):
            found = instances.memory(wasm, alive)
            figures[f"private kB an agent, {alive:,} alive"][language].append(found["private"])
        figures["its snapshot in shared memory, kB"][language].append(found["snapshot"])


async def seconds(count: int, run: Callable[[], Awaitable[parl.Outcome]], answer: Any) -> float:
    began = time.perf_counter()
    outcomes = await asyncio.gather(*(run() for _ in range(count)))
    took = time.perf_counter() - began
    for outcome in outcomes:
        if outcome.answer != answer:
            sys.exit(f"a wrong answer: {outcome.error or outcome.answer}")
    return took


async def hop_ms(run: Callable[[], Awaitable[parl.Outcome]]) -> float:
    times = [await seconds(1, run, list(range(CHAIN))) for _ in range(9)]
    return 1000 * statistics.median(times) / CHAIN


def plan_of(tool: str, count: int, chained: bool) -> str:
    lines = [f"{n + 1}. {tool}({n}){f' after ${n}' * (chained and n > 0)}" for n in range(count)]
    return "\n".join(
        [*lines, f"{count + 1}. finish([{', '.join(f'${n + 1}' for n in range(count))}])"]
    )


async def through(client: parl.Client, host: str, language: str) -> dict[str, float]:
    """Each beside the same calls from plans, which need no turns."""
    agent, numbers = partial(client.run, agent=language), list(range(CALLS))
    fan, chain = {"do": "fan", "tool": "meet", "n": CALLS}, {"do": "chain", "tool": "echo"}
    crowd = await seconds(AGENTS, partial(agent, intent=fan), numbers)
    plans = await seconds(AGENTS, partial(client.run, plan=plan_of("meet", CALLS, False)), numbers)
    hop = await hop_ms(partial(agent, intent=chain | {"n": CHAIN}))
    plain_hop = await hop_ms(partial(client.run, plan=plan_of("echo", CHAIN, True)))
    return {
        f"100 agents, 1,500 calls in flight together, {host}, s": crowd,
        f"over the same calls from 100 plans, {host}": crowd / plans,
        f"a turn and a call, {host}, ms": hop,
        f"over a plan's hop, {host}": hop / plain_hop,
    }


async def engines(
    kafka: str, directory: Path, probes: dict[str, Path], rounds: int, figures: Figures
) -> None:
    async with AsyncExitStack() as stack:
        clients = {
            "embedded": await stack.enter_async_context(parl.connect(app, data_dir=directory)),
            "Kafka": await stack.enter_async_context(parl.connect(kafka=kafka)),
        }
        for client in clients.values():
            for language, probe in probes.items():
                await client.deploy(language, probe, version="1")
        for number in range(-1, rounds):  # The first warms the JVM up, and is not counted.
            for host, client in clients.items():
                for language in LANGUAGES:
                    for row, figure in (await through(client, host, language)).items():
                        if number >= 0:
                            figures[row][language].append(figure)


def run(rounds: int) -> None:
    figures: Figures = defaultdict(lambda: defaultdict(list))
    probes = {"Rust": rust_probe(), "Python": python_probe()}
    services = ("orchestrator", "executor-python", "executor-wasm")
    with fleet(*services, app="benchmarks.wasm:app") as (kafka, directory):
        uvloop.run(alone(directory, probes, rounds, figures))
        uvloop.run(engines(kafka, directory / "embedded", probes, rounds, figures))
    print(f"| median (range) | {' | '.join(LANGUAGES)} |\n|---|---|---|")
    for row, cells in figures.items():
        shown = (spread(v) if len(v) > 1 else f"{v[0]:,.0f}" for v in map(cells.get, LANGUAGES))
        print(f"| {row} | {' | '.join(shown)} |")
    targets = " and ".join(f"{times} times faster for {name}" for name, times in TARGETS.items())
    print(f"\nThe targets are {targets}, and under 2 MB an agent.")
