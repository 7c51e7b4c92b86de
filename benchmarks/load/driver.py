"""A client in a process of its own, so that its memory and processor time can be told apart.

Its argument is the settings. Each line of its input is a job, and it answers with a line.
"""

import asyncio
import json
import random
import sys
import time
from array import array
from functools import partial
from itertools import count
from typing import Any

import parl
from benchmarks.load.kinds import KINDS, Kind, marked
from benchmarks.load.tools import app

_seeds = count(time.time_ns() // 1000)  # So that no two drivers' runs have the same arguments.


async def closed(client: parl.Client, kind: Kind, seconds: float, lanes: int) -> dict[str, Any]:
    """Each lane starts a run when its last has ended."""

    async def lane() -> None:
        while time.perf_counter() - began < seconds:
            verdicts.append(await kind(client, next(_seeds)))

    began, verdicts = time.perf_counter(), list[bool]()
    await asyncio.gather(*(lane() for _ in range(lanes)))
    took = time.perf_counter() - began
    return {"ended": len(verdicts), "wrong": verdicts.count(False), "seconds": took}


async def poisson(
    client: parl.Client, kind: Kind, seconds: float, rate: float, patience: float
) -> dict[str, Any]:
    """Runs arrive whatever became of earlier ones, and each is timed from when it was due, so a
    generator that falls behind hides nothing. Those still open `patience` seconds after the
    last arrival are counted, and left."""

    async def one(due: float) -> None:
        try:
            right = await kind(client, next(_seeds))
        except parl.OverQuota:
            counts["refused"] += 1
            return
        counts["wrong"] += not right
        now = time.perf_counter() - began
        ends.append(now)
        latencies.append(now - due)

    def done(task: asyncio.Task[None]) -> None:
        tasks.remove(task)
        if not task.cancelled() and (error := task.exception()) is not None:
            errors.append(error)

    tasks: set[asyncio.Task[None]] = set()
    errors: list[BaseException] = []
    ends, latencies = array("f"), array("f")
    counts = {"offered": 0, "wrong": 0, "refused": 0}
    began, gaps, due = time.perf_counter(), random.Random(1), 0.0
    while (due := due + gaps.expovariate(rate)) < seconds and not errors:
        if (early := due - (time.perf_counter() - began)) > 0:
            await asyncio.sleep(early)
        task = asyncio.create_task(one(due))
        tasks.add(task)
        task.add_done_callback(done)
        counts["offered"] += 1
    if tasks and not errors:
        await asyncio.wait(tasks, timeout=patience)
    if errors:
        raise errors[0]
    return counts | {"open": len(tasks), "ends": ends.tolist(), "latencies": latencies.tolist()}


async def serve(settings: dict[str, Any]) -> None:
    async with parl.connect(app, **settings) as client:
        print("{}", flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            job = json.loads(line)
            name = job.pop("kind")
            kind = partial(marked, job.pop("path")) if name == "marked" else KINDS[name]
            result = await (poisson if "rate" in job else closed)(client, kind, **job)
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    asyncio.run(serve(json.loads(sys.argv[1])))
