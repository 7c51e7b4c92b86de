"""What an agent may not do fails its own run, and no other."""

import asyncio

import pytest

from tests.guest.python import python_probe
from tests.guest.rust import rust_probe
from tests.harness.waiting import until
from tests.system.agents.intents import call, child, do, script

HOSTILE = [
    (do("loop"), "time", "max_exec_time_ms"),
    (do("bomb"), "memory", "wasm_memory_limit_mb"),
    (do("recurse"), "stack", ""),
    (do("big", bytes=9 << 20), "output", "max_agent_output_bytes"),
]
ONLY = {
    rust_probe: [
        (do("panic"), "panic", "the probe panicked"),
        (do("fan", tool="read", n=10_001), "output", "max_agent_commands"),
    ],
    python_probe: [],
}


@pytest.mark.parametrize("probe", ONLY)
async def test_each_fault_fails_its_run_while_99_others_finish(engine, probe):
    name = await engine.deploy(await asyncio.to_thread(probe))
    good = [script(call("read", n=n, gate="g"), call("charge", n=n)) for n in range(99)]
    runs = await asyncio.gather(*(engine.submit(intent, name) for intent in good))
    await until(lambda: len(engine.calls) == 99)
    for intent, fault, words in HOSTILE + ONLY[probe]:
        outcome = await engine.run(intent, name)
        assert (outcome.status, outcome.agent.fault) == ("FAILED", fault), outcome.error
        assert words in outcome.error
    spinning = await engine.submit(do("loop"), name)
    engine.gates["g"].set()
    assert [(await run.result()).answer for run in runs] == [[n, n] for n in range(99)]
    assert (await spinning.result()).agent.fault == "time"
    assert len(engine.calls) == 2 * 99


@pytest.mark.parametrize(
    ("intent", "words"),
    [
        (call("charge"), "may not call charge: it is not among its tools"),
        (child(call("charge")), "may not call probe"),
        (do("plan", question="Pay", tools=["charge"]), "may not call charge"),
        (call("reed"), "there is no tool of that name; did you mean read"),
        (call("parl.sleep", ms=1), "there is no tool of that name"),
        (do("sleep", ms=1 << 40), "max_sleep_ms"),
        (do("ask", question=" "), "asked an empty question"),
    ],
)
async def test_a_command_that_is_not_allowed_is_refused(engine, intent, words):
    if "reader" not in await engine.client.agents():
        await engine.client.deploy("reader", rust_probe(), version="1", tools=["read"])
    outcome = await engine.run(script(call("read"), intent), "reader")
    assert (outcome.status, outcome.agent.fault) == ("FAILED", "refused")
    assert words in outcome.error
    assert engine.calls == [("read", 0)]


async def test_a_sub_question_is_planned_with_only_the_agent_s_tools(engine):
    name = await engine.deploy(tools=["read"])
    engine.model.says("1. charge(1)\n2. finish($1)")
    engine.model.says("1. read(1)\n2. finish($1)")
    assert (await engine.run(do("plan", question="Go"), name)).answer == 1
    assert engine.calls == [("read", 1)]


async def test_a_request_s_tools_narrow_the_agent_s(engine):
    assert "may not call charge" in (await engine.run(call("charge"), tools=["read"])).error
    assert engine.calls == []
