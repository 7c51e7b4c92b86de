"""Every process of an engine is killed with -9, on both hosts, and new ones carry on."""

import asyncio
import subprocess

import pytest

import parl
from parl.stack import Service
from tests.harness.fleet import PARL, environment
from tests.harness.tools import noted
from tests.harness.waiting import reaches, statuses, until

SETTINGS = {"app": "tests.harness.tools:app", "lease_ms": 1000}


class Embedded:
    """A script that dies, and then `parl run`."""

    def __init__(self, directory):
        self.directory = directory
        self._env = environment(SETTINGS | {"data_dir": directory / "data"})
        self._processes = []

    def connect(self):
        return parl.connect(data_dir=self.directory / "data")

    async def begin(self, client, plan):
        (self.directory / "plan").write_text(plan)
        command = [*PARL, "exec", "plan", "--json", "--request-id", "r"]
        self._processes.append(subprocess.Popen(command, env=self._env, cwd=self.directory))
        await until(client.runs)
        return await client.get("r")

    def kill(self):
        for process in self._processes:
            process.kill()
            if isinstance(process, subprocess.Popen):
                process.wait()

    async def restart(self):
        service = Service("run", [*PARL, "run", "--port=0"], self._env, cwd=self.directory)
        self._processes.append(service)
        await asyncio.to_thread(service.start)


class OnKafka:
    def __init__(self, fleet):
        self.directory = fleet.directory
        self.connect = fleet.connect
        self._fleet = fleet

    async def begin(self, client, plan):
        await self.restart()
        return await client.submit(plan=plan, request_id="r")

    def kill(self):
        for service in self._fleet.services:
            service.kill()

    async def restart(self):
        await self._fleet.serve("orchestrator", "executor-python", **SETTINGS)


@pytest.fixture(params=["embedded", "kafka"])
def engine(request, tmp_path):
    on_kafka = request.param == "kafka"
    engine = OnKafka(request.getfixturevalue("fleet")) if on_kafka else Embedded(tmp_path)
    yield engine
    engine.kill()


async def test_an_email_beside_a_gated_step_is_sent_once_across_a_restart(engine):
    async with engine.connect() as client:
        run = await engine.begin(client, "1. email('ann')\n2. pay(5)")
        await reaches(run, 1, "SUCCESS")
        seen = await reaches(run, 2, "WAITING")
    engine.kill()
    await engine.restart()
    async with engine.connect() as client:
        run = await client.get("r")
        assert await reaches(run, 2, "WAITING") == seen
        await run.approve(2)
        assert (await run.result()).answer == "pay 5"
    assert noted(engine.directory) == ["email ann", "pay 5"]


async def test_the_count_of_attempts_survives_a_kill_during_a_back_off(engine):
    async with engine.connect() as client:
        run = await engine.begin(client, "1. busy()")

        async def second_attempt_failed():
            return "attempt 2, failed" in str((await run.replay()).story)

        await until(second_attempt_failed)
        engine.kill()
        await engine.restart()
        step = (await run.result()).steps[1]
    assert (step.status, step.attempts) == ("FAILED", 4)
    assert noted(engine.directory) == ["busy 1", "busy 2", "busy 3", "busy 4"]


async def test_a_write_that_a_kill_cuts_short_is_unknown_and_not_made_again(engine):
    async with engine.connect() as client:
        run = await engine.begin(client, "1. email('ann', 'go')\n2. email('bob') after $1")
        await until(lambda: noted(engine.directory))
        engine.kill()
        (engine.directory / "go").touch()
        await engine.restart()
        outcome = await run.result()
    assert (outcome.status, statuses(outcome)) == ("FAILED", {1: "UNKNOWN", 2: "NOT_STARTED"})
    assert noted(engine.directory) == ["email ann"]


async def test_a_read_and_a_keyed_write_that_a_kill_cuts_short_run_again(engine):
    async with engine.connect() as client:
        run = await engine.begin(client, "1. charge('go')\n2. read('a', 'go')")
        await until(lambda: len(noted(engine.directory)) == 2)
        engine.kill()
        (engine.directory / "go").touch()
        await engine.restart()
        outcome = await run.result()
    assert (outcome.status, outcome.steps[1].attempts) == ("SUCCESS", 2)
    calls = noted(engine.directory)
    assert [call for call in calls if call != "read a"] == [outcome.steps[1].output] * 2
