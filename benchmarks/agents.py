"""One job from question to answer, in the usual ways and with PARL. The model is scripted."""

import asyncio
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Awaitable
from pathlib import Path
from typing import NamedTuple

import openai
import uvloop

import parl
from benchmarks.loops import Loops, plan
from benchmarks.paced import TURN_S, PacedModel, tokens
from benchmarks.scenarios import SCENARIOS, TOOL_S, Scenario, app
from benchmarks.support import fleet, spread

LOOPS = {
    "ReAct": Loops.react,
    "plan, then execute in sequence": Loops.plan_then_execute,
    "native parallel calls": Loops.native,
}


class Figure(NamedTuple):
    seconds: float
    calls: int
    tokens: int
    ideal: float | None


def critical_path(scenario: Scenario, text: str) -> float:
    """With an engine that took no time. A write waits for the plan's end."""
    pieces, ends = tokens(text), list[float]()
    lines = [TURN_S * n / len(pieces) for n, piece in enumerate(pieces, 1) if "\n" in piece]
    for step, written in zip(scenario.steps, lines, strict=True):
        inputs = (ends[number - 1] for number in step.needs)
        ends.append(max([TURN_S if step.writes else written, *inputs]) + TOOL_S)
    return max(ends) + TURN_S * text.endswith("join()")


async def timed(
    scenario: Scenario, model: PacedModel, work: Awaitable[object], ideal: float | None = None
) -> Figure:
    began = time.perf_counter()
    answer = await work
    seconds = time.perf_counter() - began
    if answer != scenario.answer:
        sys.exit(f"a wrong answer: {answer}")
    return Figure(seconds, model.calls, model.tokens, ideal)


async def with_loop(scenario: Scenario, name: str) -> Figure:
    async with PacedModel() as model, openai.AsyncOpenAI(base_url=model.url, api_key="-") as client:
        _ = client.chat.completions  # A slow import, which is not to be timed.
        return await timed(scenario, model, LOOPS[name](Loops(scenario, model, client)))


async def with_parl(scenario: Scenario, model: PacedModel, client: parl.Client, end: str) -> Figure:
    async def ask() -> object:
        outcome = await client.run(scenario.question, tools=[s.name for s in scenario.steps])
        return outcome.error or outcome.answer

    joins = end == "join()"
    text = plan(scenario, end if joins else f"finish(${len(scenario.steps)})")
    model.expect([text, scenario.answer] if joins else [text])
    return await timed(scenario, model, ask(), critical_path(scenario, text))


async def compare(model: PacedModel, kafka: str, directory: Path, rounds: int) -> None:
    async with (
        parl.connect(kafka=kafka) as remote,
        parl.connect(app, data_dir=directory, **model.settings) as embedded,
    ):
        hosts = {"embedded": embedded, "Kafka": remote}
        for name, scenario in SCENARIOS.items():
            figures = defaultdict(list)
            for client in hosts.values():  # To warm up.
                await with_parl(scenario, model, client, "finish()")
            for _ in range(rounds):
                # These only sleep, so they can do it together.
                results = await asyncio.gather(*(with_loop(scenario, loop) for loop in LOOPS))
                for loop, figure in zip(LOOPS, results, strict=True):
                    figures[loop].append(figure)
                for end in ("join()", "finish()"):
                    for host, client in hosts.items():
                        figure = await with_parl(scenario, model, client, end)
                        figures[f"PARL with {end}, {host}"].append(figure)
            report(name, figures)


def report(name: str, figures: dict[str, list[Figure]]) -> None:
    react = figures["ReAct"]
    print(f"| {name} | seconds | times faster | over the critical path | model calls | tokens |")
    print("|---|---|---|---|---|---|")
    for way, rounds in figures.items():
        seconds, first = [figure.seconds for figure in rounds], rounds[0]
        median = statistics.median(seconds)
        faster = statistics.median(figure.seconds for figure in react) / median
        over = "" if first.ideal is None else f"{median / first.ideal - 1:.1%}"
        used = f"{first.tokens:,} ({first.tokens / react[0].tokens - 1:+.0%})"
        print(f"| {way} | {spread(seconds)} | {faster:.2f} | {over} | {first.calls} | {used} |")
    print(flush=True)


def run(rounds: int) -> None:
    services = ("orchestrator", "executor-python", "planner")
    with (
        PacedModel() as model,
        fleet(*services, app="benchmarks.scenarios:app", **model.settings) as (kafka, directory),
    ):
        uvloop.run(compare(model, kafka, directory / "embedded", rounds))
