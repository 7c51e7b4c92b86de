"""The time in which the engine was down is shown as an outage."""

import asyncio

import pytest

import parl
from parl_core.machine.deadlines import OUTAGE_MS
from parl_infra.tasks import now_ms
from parl_orchestrator.fleet.adapters import ConsumerGroups
from tests.harness.hosts import KafkaHost, workers
from tests.harness.waiting import reaches, until

PLAN = "1. hold()\n2. echo($1)"


@pytest.fixture
def gate(app):
    gate = asyncio.Event()

    @app.tool(idempotent=True, timeout_ms=120_000)
    async def hold():
        await gate.wait()

    @app.tool(idempotent=True)
    async def echo(value):
        return value

    return gate


async def stay_down():
    """Gives a moment of the outage."""
    began = now_ms()
    await until(lambda: now_ms() > began + 1.5 * OUTAGE_MS)
    return now_ms() - 1


async def check(run, moment):
    assert (await run.result()).status == "SUCCESS"
    diagnosis = await run.diagnose()
    assert [p.kind for p in diagnosis.spent if p.start <= moment < p.end] == ["outage"]
    assert diagnosis.findings[-1].code == "outage"


def describe_groups_slowly():
    """An orchestrator's first look for executors then takes all the time that it has for them."""
    describe = ConsumerGroups._describe

    async def slow(self, group):
        await asyncio.sleep((OUTAGE_MS + 100) / 1000)
        return await describe(self, group)

    ConsumerGroups._describe = slow


async def test_with_no_process(app, gate, tmp_path):
    async with parl.connect(app, data_dir=tmp_path) as client:
        await reaches(await client.submit(plan=PLAN, request_id="r"), 1, "RUNNING")
    moment = await stay_down()
    gate.set()
    async with parl.connect(app, data_dir=tmp_path) as client:
        await check(await client.get("r"), moment)


async def test_with_no_orchestrator_and_with_no_executor(app, gate, fleet):
    (orchestrator,) = await fleet.serve("orchestrator")
    async with KafkaHost(fleet).serve(app) as client:
        run = await client.submit(plan=PLAN)
        await reaches(run, 1, "RUNNING")
        await asyncio.to_thread(orchestrator.stop)
        gate.set()

        async def has_result():
            return any(
                value["type"] == "result" for _, value in await fleet.read(fleet.topics.runs)
            )

        await until(has_result)
        moment = await stay_down()
        await fleet.serve("orchestrator", prepare=describe_groups_slowly)
        await check(run, moment)

    async with workers(app, KafkaHost(fleet).settings, retire=False):
        pass
    async with fleet.connect(unserved_timeout_ms=2 * OUTAGE_MS + 200) as client:
        run = await client.submit(plan=PLAN)
        assert "no executor serves hold" in (await run.result()).error
        assert {p.kind for p in (await run.diagnose()).spent if p.step == 1} == {"outage"}
