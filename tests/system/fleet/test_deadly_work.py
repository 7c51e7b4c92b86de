"""Work that kills the process that runs it."""

import asyncio
from contextlib import asynccontextmanager
from functools import partial

import pytest

from parl_infra.tasks import cancel
from tests.cli.shell import Shell
from tests.harness.groups import LONG_SESSION_MS, listed
from tests.harness.hosts import workers
from tests.harness.patience import be_patient
from tests.harness.waiting import PATIENCE_S, until
from tests.services.executor_wasm import wat
from tests.system.fleet.deadly import poison

DEATHS = 4


@pytest.fixture
def fleet(fleet):
    fleet.settings |= {"app": "tests.system.fleet.deadly:app", "unserved_timeout_ms": 120_000}
    return fleet


@asynccontextmanager
async def restarted(fleet, name, prepare=be_patient, may_restart=lambda: True):
    """An orchestrator, and a service that is started again whenever it dies."""
    await fleet.serve("orchestrator")
    (service,) = await fleet.serve(name, prepare=prepare, session_timeout_ms=LONG_SESSION_MS)

    async def restart():
        while True:
            await asyncio.sleep(0.05)
            if may_restart():
                service.start(wait=False)

    topics = fleet.topics
    groups = {"planner": topics.planners, "executor-wasm": topics.agent_hosts}
    restarting = asyncio.create_task(restart())
    try:
        async with fleet.connect() as client:
            # Nobody would see the death of a process that is not in the roster yet.
            await listed(client.transport._fleet, groups.get(name, topics.executors("deadly")), 1)
            yield client
    finally:
        await cancel(restarting)


def deaths(fleet):
    path = fleet.directory / "deaths"
    return len(path.read_text()) if path.exists() else 0


async def test_a_deadly_read_fails_and_its_neighbours_do_not(fleet):
    async with restarted(fleet, "executor-python") as client:
        others = [await client.submit(plan=f"1. neighbour({n})") for n in range(6)]
        outcome = await client.run(plan="1. crash()")
        died = deaths(fleet)
        assert f"crash is deadly: its process died each of the {died} times" in outcome.error
        assert [(await run.result()).answer for run in others] == list(range(6))
        assert (await client.run(plan="1. neighbour(7)")).answer == 7
    assert DEATHS <= deaths(fleet) == died <= DEATHS + 3  # On a busy machine it is slow to kill.


async def test_a_deadly_read_of_a_cancelled_run_is_not_delivered_for_ever(fleet):
    withdrawn = asyncio.Event()
    async with restarted(fleet, "executor-python", may_restart=withdrawn.is_set) as client:
        run = await client.submit(plan="1. crash()")
        await until(lambda: deaths(fleet))
        await run.cancel()
        assert (await run.result()).status == "CANCELLED"
        await fleet.values(fleet.topics.tool("crash"), run.request_id, 2)
        withdrawn.set()
        assert (await client.run(plan="1. neighbour(7)")).answer == 7
    assert deaths(fleet) == 1


async def test_an_idempotent_write_is_retried_without_waiting_for_a_dead_executors_lease(fleet):
    fleet.settings["lease_ms"] = LONG_SESSION_MS
    async with restarted(fleet, "executor-python") as client, asyncio.timeout(PATIENCE_S):
        assert (await client.run(plan="1. store_once_killed()")).answer == "stored"
    assert deaths(fleet) == 1


async def test_a_deadly_request_to_the_model_fails_its_run(fleet, model):
    fleet.settings |= model.settings | {"plan_silence_ms": 120_000}
    model.says("1. finish(5)")
    async with restarted(fleet, "planner", partial(poison, "planner")) as client:
        outcome = await client.run("Anything", request_id="deadly")
        assert "asking the model is deadly" in outcome.error
        assert (await client.run("Five")).answer == 5
    assert deaths(fleet) == DEATHS


async def test_a_deadly_turn_fails_its_agents_run(fleet):
    async with restarted(fleet, "executor-wasm", partial(poison, "agents")) as client:
        await client.deploy("hello", wat.agent([wat.finish("hi")]), version="1")
        outcome = await client.run(agent="hello", intent={}, request_id="deadly")
        assert "the agent's step is deadly" in outcome.error
        assert (await client.run(agent="hello", intent={})).answer == "hi"
    assert deaths(fleet) == DEATHS


@pytest.mark.parametrize("request_", [("plan", "1. crash()"), ("question", "Anything")])
def test_a_script_that_is_started_again_gets_past_deadly_work(tmp_path, request_):
    with Shell(tmp_path) as shell:
        for _ in range(DEATHS):
            shell.python("-m", "tests.system.fleet.deadly", *request_).ends(1)
        assert "is deadly" in shell.python("-m", "tests.system.fleet.deadly", *request_).ends().out


async def test_a_request_that_waits_as_a_suspect_is_still_ended_by_a_later_one(fleet, model, app):
    fleet.settings |= model.settings | {"plan_silence_ms": 120_000}
    await fleet.serve("orchestrator")
    model.says("1. finish(5)")
    async with fleet.connect() as client:
        run = await client.submit("Never mind")
        await fleet.values(fleet.topics.plan_requests, run.request_id)
        await asyncio.sleep(1)  # It is now old enough to be a suspect, and its stop is not.
        await run.cancel()
        await fleet.values(fleet.topics.plan_requests, run.request_id, 2)
        async with workers(app, fleet.settings):
            assert (await client.run("Five")).answer == 5
    assert len(model.requests) == 1
