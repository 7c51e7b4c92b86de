"""What an agent may not do fails its own run, and no other."""

import asyncio

import pytest

from tests.guest.python import python_probe
from tests.guest.rust import rust_probe
from tests.harness.waiting import until
from tests.system.wasm_agents.intents import call, do, script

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
    module = await asyncio.to_thread(probe)
    name = await engine.deploy(module)
    unhurried = await engine.deploy(module, limits={"max_exec_time_ms": 30_000})
    good = [script(call("read", n=n, gate="g"), call("charge", n=n)) for n in range(99)]
    runs = await asyncio.gather(*(engine.submit(intent, name) for intent in good))
    await until(lambda: len(engine.calls) == 99)
    for intent, fault, words in HOSTILE + ONLY[probe]:
        outcome = await engine.run(intent, name if fault == "time" else unhurried)
        assert (outcome.status, outcome.agent.fault) == ("FAILED", fault), outcome.error
        assert words in outcome.error
    spinning = await engine.submit(do("loop"), name)
    engine.gates["g"].set()
    assert [(await run.result()).answer for run in runs] == [[n, n] for n in range(99)]
    assert (await spinning.result()).agent.fault == "time"
    assert len(engine.calls) == 2 * 99


async def test_an_agent_may_call_only_the_tools_that_it_was_deployed_with(engine):
    name = await engine.deploy(tools=["read"])
    outcome = await engine.run(script(call("read"), call("charge")), name)
    assert (outcome.status, outcome.agent.fault) == ("FAILED", "refused")
    assert "may not call charge: it is not among its tools" in outcome.error
    assert "may not call read" in (await engine.run(call("read"), name, tools=["charge"])).error
    assert engine.calls == [("read", 0)]
