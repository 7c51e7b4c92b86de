"""A real process is killed after each step of a run in turn, and a new one takes the run on."""

import asyncio
import json
import os
import signal
import sys
from asyncio.subprocess import PIPE
from functools import partial
from pathlib import Path

from parl_infra.fleet import FleetConnection
from parl_schemas.catalog import AppEntry
from parl_schemas.settings import Settings
from tests.harness.fleet import environment
from tests.harness.waiting import PATIENCE_S, until
from tests.system.frameworks.served import STEPS
from tests.system.frameworks.support import FRAMEWORKS


async def test_a_kill_after_each_step_repeats_no_request_and_no_write(host, app, model, tmp_path):
    words = [
        "tests.system.frameworks.served",
        app.name,
        model.url,
        json.dumps(host.settings, default=str),
    ]
    forker = await asyncio.create_subprocess_exec(
        *[sys.executable, "-m", *words],
        stdin=PIPE,
        stdout=PIPE,
        cwd=tmp_path,
        env=environment({}),
        start_new_session=True,
    )

    async def start(steps):
        forker.stdin.write(b"%d\n" % steps)
        return int(await asyncio.wait_for(forker.stdout.readline(), PATIENCE_S))

    names = [f"{framework}_{app.name}" for framework in FRAMEWORKS]

    async def have_made(steps):
        views = [await (await client.get(name)).status() for name in names]
        return all([s.status for s in v.steps.values()].count("SUCCESS") == steps for v in views)

    try:
        process = await start(1)
        async with host.operate() as client:
            for steps in range(1, STEPS + 1):
                await until(partial(have_made, steps))
                assert len(model.requests) == len(names) * ((steps + 1) // 2)
                os.kill(process, signal.SIGKILL)
                await until(lambda: not Path(f"/proc/{process}").exists())  # noqa: B023
                process = await start(steps + 1)
            outcomes = [await (await client.get(name)).result() for name in names]
    finally:
        os.killpg(forker.pid, signal.SIGKILL)
        await forker.wait()
        if host.name == "kafka":
            async with FleetConnection.open(Settings(**host.settings), service=True) as fleet:
                await fleet.catalog.publish(AppEntry(app=app.name, tools=[]))
    assert len(model.requests) == 3 * len(names)
    for framework, outcome in zip(FRAMEWORKS, outcomes, strict=True):
        assert outcome.answer == "Done: p1 is late | refunded 5", outcome.error
        assert (tmp_path / f"{framework}.txt").read_text() == "track p1\nrefund o1 5\ncheck\n"
        assert outcome.usage.model_calls == 3
