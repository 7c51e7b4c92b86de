"""An agent as a run's planner, on both hosts."""

import asyncio

import pytest
from pydantic import BaseModel

import parl
from tests.guest.python import python_probe
from tests.guest.rust import rust_probe
from tests.harness.waiting import reaches, statuses, until
from tests.system.wasm_agents.intents import call, child, do, script, together

PROBES = {"rust": rust_probe, "python": python_probe}
languages = pytest.mark.parametrize("language", PROBES)


@languages
async def test_an_agent_calls_tools_the_model_and_other_agents_and_sleeps(engine, language):
    name = await engine.deploy(await asyncio.to_thread(PROBES[language]))
    for reply in ("Blue.", "1. read(7)\n2. finish($1)"):
        engine.model.says(reply)
    outcome = await engine.run(
        script(
            do("log", text="hello"),
            together(call("read", n=1), call("charge", n=2)),
            do("try", tool="refuse", args={}),
            do("ask", question="Which colour?"),
            do("plan", question="Read seven", tools=["read"]),
            child(do("echo", word="ü")),
            do("sleep", ms=30),
        ),
        name,
    )
    *answers, slept_ns = outcome.answer
    assert "sold out" in str(answers.pop(2))
    assert answers == [None, [1, 2], "Blue.", 7, {"do": "echo", "word": "ü"}]
    assert slept_ns >= 30_000_000
    tools = ["read", "charge", "refuse", "parl.ask", "parl.plan", "parl.agent", "parl.sleep"]
    assert [step.tool for step in outcome.steps.values()] == tools
    assert (outcome.agent.name, outcome.agent.version, outcome.agent.log) == (name, "1", "hello\n")
    assert outcome.usage.model_calls == 2
    assert engine.model.requests[0]["messages"] == [{"role": "user", "content": "Which colour?"}]
    assert "charge" not in str(engine.model.requests[1]["messages"])


@languages
async def test_an_agent_receives_messages_in_order(engine, language):
    name = await engine.deploy(await asyncio.to_thread(PROBES[language]))
    message = do("receive", name="m")
    run = await engine.submit(script(message, call("read", n=1, gate="g"), message, message), name)
    await reaches(run, 1, "WAITING")
    for value in ("first", {"second": 2}, None):
        await run.send("m", value)
    engine.gates["g"].set()
    assert (await run.result()).answer == ["first", 1, {"second": 2}, None]


async def test_joined_calls_are_in_flight_together(engine):
    run = await engine.submit(together(*(call("read", n=n, gate="g") for n in range(20))))
    await until(lambda: len(engine.calls) == 20)
    engine.gates["g"].set()
    assert (await run.result()).answer == list(range(20))


async def test_the_clock_is_the_time_of_the_turn(engine):
    run = await engine.submit(script(do("clock"), do("clock"), do("sleep", ms=5), do("clock")))
    outcome = await run.result()
    first, again, _, later = outcome.answer
    assert first == again == outcome.created_at * 1_000_000
    assert later == outcome.steps[1].ended_at * 1_000_000


async def test_each_run_has_its_own_randomness(engine):
    outcomes = await asyncio.gather(*(engine.run(do("random")) for _ in range(5)))
    assert len({outcome.answer for outcome in outcomes}) == 5


async def test_a_failed_agent_has_its_transactional_calls_undone(engine):
    outcome = await engine.run(script(call("reserve", n=4), do("fail", error="no stock")))
    assert (outcome.status, outcome.agent.fault) == ("FAILED", "error")
    assert outcome.error == "the agent probe failed: no stock"
    assert engine.calls == [("reserve", 4), ("release", 4)]


async def test_the_loser_of_a_race_is_cancelled(engine):
    race = do("race", steps=[call("read", gate="never"), do("sleep", ms=1)])
    outcome = await engine.run(script(race, call("read", n=1)))
    assert (outcome.status, outcome.answer[1]) == ("SUCCESS", 1)
    assert statuses(outcome) == {1: "CANCELLED", 2: "SUCCESS", 3: "SUCCESS"}


async def test_a_run_ends_only_when_a_write_that_its_agent_dropped_has(engine):
    race = do("race", steps=[call("charge", gate="slow"), call("read", n=1, gate="quick")])
    run = await engine.submit(race)
    await engine.called("charge")
    engine.gates["quick"].set()

    async def finished():
        return (await run.status()).agent.turns == 2

    await until(finished)
    assert (await run.status()).status == "RUNNING"
    engine.gates["slow"].set()
    outcome = await run.result()
    assert (outcome.answer, statuses(outcome)) == (1, {1: "SUCCESS", 2: "SUCCESS"})


async def test_large_values_pass_in_and_out(engine):
    text = "x" * 700_000
    outcome = await engine.run(child(script(call("size", text=text), do("big", bytes=700_000))))
    assert outcome.answer == [700_000, text]


async def test_a_name_attaches_to_its_run_and_refuses_another_intent(engine):
    name = f"once-{engine.host.name}"
    first, again = [await engine.run(call("charge"), request_id=name) for _ in range(2)]
    assert (first, engine.calls) == (again, [("charge", 0)])
    with pytest.raises(parl.Conflict):
        await engine.run(call("charge", n=1), request_id=name)


async def test_an_intent_and_an_answer_may_be_typed(engine):
    class Echo(BaseModel):
        do: str
        floor: int

    assert (await engine.run(Echo(do="echo", floor=2), output_type=Echo)).answer.floor == 2
    wrong = await engine.run(do("echo"), output_type=Echo)
    assert "the answer does not fit output_type" in wrong.error


async def test_events_and_the_replay_tell_of_turns(engine):
    run = await engine.submit(script(do("log", text="hi"), child(call("read"))))
    events = [event async for event in run.events()]
    kinds = ["turn", "log", "step", "step", "step", "turn", "end"]
    assert [event.kind for event in events] == kinds
    assert events[0].memory_bytes == (await run.result()).agent.memory_bytes > 0
    replay = await run.replay()
    assert replay.status() == await run.result()
    assert replay.story[0].cause == "submitted: an intent for probe"


async def test_a_rerun_repeats_no_write_of_the_agent_or_of_its_child(engine):
    intent = script(call("charge", n=1), child(call("charge", n=2)), call("read", gate="g"))
    run = await engine.submit(intent)
    await engine.called("read")
    await run.cancel()
    await run.result()
    engine.gates["g"].set()
    again = await engine.client.rerun(run, from_step=1)
    assert (await again.result()).answer == [1, 2, 0]
    assert [made for made in engine.calls if made[0] == "charge"] == [("charge", 1), ("charge", 2)]


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"agent": "prob"}, parl.UnknownAgent, "did you mean probe"),
        ({"agent": "probe", "version": "9"}, parl.UnknownAgent, "no version 9; it has 1"),
        ({"agent": "probe", "plan": "1. finish(1)"}, parl.ConfigError, "no question or plan"),
        ({"agent": "probe", "intent": "hi"}, parl.ConfigError, "intent is a dict, not str"),
        ({"agent": "probe", "intent": {"a": object()}}, parl.ConfigError, "intent"),
        ({"intent": {}}, parl.ConfigError, "need an agent"),
    ],
)
async def test_a_bad_request_is_refused(engine, keywords, error, message):
    with pytest.raises(error, match=message):
        await engine.client.submit(**keywords)
