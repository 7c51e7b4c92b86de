"""An agent that a plan, or another agent, calls."""

import asyncio
import json

import pytest

import parl
from tests.harness.waiting import reaches, statuses, until
from tests.system.wasm_agents.intents import call, child, script, together


def line(intent):
    return f"probe({', '.join(f'{key}={json.dumps(value)}' for key, value in intent.items())})"


async def test_a_plan_calls_an_agent_as_a_tool(engine):
    plan = '1. read(5)\n2. probe(do="call", tool="read", args={"n": $1})\n3. finish($2)'
    outcome = await engine.client.run(plan=plan)
    assert outcome.answer == 5
    inner = await (await engine.client.get(outcome.steps[2].run)).result()
    assert (inner.parent.request_id, statuses(inner)) == (outcome.request_id, {1: "SUCCESS"})


async def test_cancelling_the_parent_cancels_every_run_inside_it(engine):
    intent = child(script(call("reserve", n=1), call("read", gate="never")))
    run = await engine.client.submit(plan=f"1. {line(intent)}")
    await engine.called("read")
    await run.cancel()
    outcome = await run.result()
    assert engine.calls[-1] == ("release", 1)
    for _ in range(2):
        assert (outcome.status, statuses(outcome)) == ("CANCELLED", {1: "CANCELLED"})
        outcome = await (await engine.client.get(outcome.steps[1].run)).result()
    assert (outcome.status, statuses(outcome)) == ("CANCELLED", {1: "UNDONE", 2: "CANCELLED"})


async def test_a_parent_that_fails_undoes_what_its_finished_child_reserved(engine):
    intent = script(call("reserve", n=1), call("reserve", n=2))
    outcome = await engine.client.run(plan=f"1. {line(intent)}\n2. refuse() after $1")
    assert statuses(outcome) == {1: "UNDONE", 2: "FAILED"}
    assert engine.calls == [("reserve", 1), ("reserve", 2), ("release", 2), ("release", 1)]


async def test_a_child_that_was_undone_in_part_is_settled_before_a_rerun(engine):
    intent = script(call("reserve", n=1), call("charge", n=2))
    run = await engine.client.submit(plan=f"1. {line(intent)}\n2. refuse() after $1")
    await run.result()
    with pytest.raises(parl.Conflict, match="settle"):
        await engine.client.rerun(run, from_step=2)
    await run.settle(1, applied=True)
    await (await engine.client.rerun(run, from_step=2)).result()
    assert engine.calls.count(("charge", 2)) == 1


async def test_a_child_s_approval_is_decided_on_the_child(engine):
    run = await engine.submit(child(call("refund", n=9)))
    await reaches(run, 1, "RUNNING")

    async def inner():
        waiting = await engine.client.runs(status="WAITING")
        return waiting and await engine.client.get(waiting[0].request_id)

    found = await until(inner)
    assert found.request_id == (await run.status()).steps[1].run
    await found.approve(1)
    assert (await run.result()).answer == 9


async def test_children_run_together(engine):
    run = await engine.submit(together(*(child(call("read", n=n, gate="g")) for n in range(10))))
    await asyncio.gather(*(engine.called("read", n) for n in range(10)))
    engine.gates["g"].set()
    assert (await run.result()).answer == list(range(10))
