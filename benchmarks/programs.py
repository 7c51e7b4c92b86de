"""Plans in Python beside numbered plans: overlap, whole jobs and a run's cost. The model is
scripted."""

import asyncio
import json
import statistics
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil
import uvloop

import parl
from benchmarks.loops import plan
from benchmarks.paced import PacedModel
from benchmarks.scenarios import SCENARIOS, Scenario, app
from benchmarks.support import spread
from parl_executor_wasm.program_module import prepare

_FOUR_READS = {
    "statements": "a = slow(1)\nb = slow(2)\nc = slow(3)\nd = slow(4)\na + b + c + d",
    "a `for`": "total = 0\nfor n in [1, 2, 3, 4]:\n    total += slow(n)\ntotal",
    "a comprehension": "sum([slow(n) for n in [1, 2, 3, 4]])",
}
_CHAIN = "n = 0\nfor _ in range({}):\n    n = quick(n)\nn"
_WAITING = 200


@app.tool(idempotent=True)
async def slow(n: int) -> int:
    await asyncio.sleep(0.5)
    return n


@app.tool(idempotent=True)
async def quick(n: int) -> int:
    return n + 1


def program(scenario: Scenario) -> str:
    lines = []
    for number, step in enumerate(scenario.steps, 1):
        values = (f"r{v[1:]}" if str(v)[0] == "$" else json.dumps(v) for v in step.args.values())
        args = ", ".join(f"{k}={v}" for k, v in zip(step.args, values, strict=True))
        lines.append(f"r{number} = {step.name}({args})")
    return "\n".join(["```python", *lines, f"finish(r{len(lines)})", "```"])


async def seconds(client: parl.Client, answer: Any, *question: str, **request: Any) -> float:
    began = time.perf_counter()
    outcome = await client.run(*question, **request)
    took = time.perf_counter() - began
    assert outcome.answer == answer, outcome.error
    return took


async def one_round(client: parl.Client, model: PacedModel) -> dict[str, float]:
    figures = {
        f"four reads of 0.5 s in {form}, s": await seconds(client, 10, code=code)
        for form, code in _FOUR_READS.items()
    }
    for name, scenario in SCENARIOS.items():
        numbered, took = plan(scenario, f"finish(${len(scenario.steps)})"), {}
        for spelling, text in (("numbered", numbered), ("python", program(scenario))):
            model.expect([text])
            took[spelling] = await seconds(
                client, scenario.answer, scenario.question, model=spelling
            )
        figures[f"{name}, over the numbered plan"] = took["python"] / took["numbered"]
    for name, request in (("numbered", {"plan": "1. quick(0)"}), ("Python", {"code": "quick(0)"})):
        times = [await seconds(client, 1, **request) for _ in range(20)]
        figures[f"a run of one call, {name}, ms"] = 1000 * statistics.median(times)
    short, long = [await seconds(client, n, code=_CHAIN.format(n)) for n in (200, 2000)]
    return figures | {"a hop in a loop, ms": long / 2, "2,000 hops over 200": long / short}


async def waiting_mb(client: parl.Client) -> float:
    """The private memory of a run whose program waits for a person."""

    async def start() -> parl.Run:
        run = await client.submit(code="n = quick(0)\nask_user('Go on?')")
        async for event in run.events():
            if event.waits_for:
                break
        return run

    before = psutil.Process().memory_full_info().uss
    runs = [await start() for _ in range(_WAITING)]
    grown = psutil.Process().memory_full_info().uss - before
    await asyncio.gather(*(run.cancel() for run in runs))
    return float(grown / _WAITING / 1e6)


async def measure(model: PacedModel, directory: Path, rounds: int) -> None:
    await prepare()
    models = {spelling: {"spelling": spelling} for spelling in ("numbered", "python")}
    figures = defaultdict(list)
    async with parl.connect(app, data_dir=directory, models=models, **model.settings) as client:
        figures["a process's first program, ms"].append(1000 * await seconds(client, 1, code="1"))
        model.expect(["1. finish(1)"])
        await client.run("To load the model's library.")
        figures["a waiting run's private memory, MB"].append(await waiting_mb(client))
        for _ in range(rounds):
            for name, figure in (await one_round(client, model)).items():
                figures[name].append(figure)
    print("| embedded | |\n|---|---|")
    for name, values in figures.items():
        print(f"| {name} | {spread(values)} |")


def run(rounds: int) -> None:
    with PacedModel() as model, TemporaryDirectory(prefix="parl-bench-") as directory:
        uvloop.run(measure(model, Path(directory), rounds))
