"""asyncio's own tools, on a loop whose calls and timers are the host's."""

import pytest

from tests.guest.python.driver import NOW_NS, call, called, cancelled, failed, ok, slept

WITH_A_TIME_LIMIT = [
    "await asyncio.wait_for(call_tool('t'), 1.5)",
    "async with asyncio.timeout(1.5): await call_tool('t')",
]


def limited(probe, statement):
    code = f"try:\n {statement}\nexcept TimeoutError:\n print('late')\nawait call_tool('next')"
    agent = probe.run(code)
    assert agent.commands == [slept(1, 1500), called(2, "t")]
    return agent


def test_gather_sends_its_calls_together_and_keeps_their_order(probe):
    agent = probe.start({"do": "fan", "tool": "t", "n": 1500})
    assert agent.commands == [called(n + 1, "t", n=n) for n in range(1500)]
    assert agent.answer(*(ok(id, id) for id in range(1500, 700, -1))) == []
    agent.answer(*(ok(id, id) for id in range(1, 701)))
    assert agent.output == list(range(1, 1501))


def test_one_branch_goes_on_while_another_waits(probe):
    lanes = [call("slow"), {"do": "script", "steps": [call("a"), call("b")]}]
    agent = probe.start({"do": "all", "steps": lanes})
    assert agent.answer(ok(2)) == [called(3, "b")]


@pytest.mark.parametrize("statement", WITH_A_TIME_LIMIT)
def test_a_time_out_cancels_the_call(probe, statement):
    agent = limited(probe, statement)
    assert agent.answer(ok(1)) == [{"op": "log", "text": "late\n"}, cancelled(2), called(3, "next")]


@pytest.mark.parametrize("statement", WITH_A_TIME_LIMIT)
def test_a_call_in_time_cancels_the_timer(probe, statement):
    assert limited(probe, statement).answer(ok(2)) == [cancelled(1), called(3, "next")]


def test_of_two_results_in_one_turn_the_first_wins_and_neither_is_cancelled(probe):
    assert limited(probe, WITH_A_TIME_LIMIT[0]).answer(ok(2), ok(1)) == [called(3, "next")]
    late = limited(probe, WITH_A_TIME_LIMIT[0]).answer(ok(1), ok(2))
    assert late == [{"op": "log", "text": "late\n"}, called(3, "next")]


def test_the_loser_of_a_race_is_cancelled(probe):
    race = {"do": "race", "steps": [call("a"), call("b")]}
    agent = probe.start({"do": "script", "steps": [race, call("c")]})
    assert agent.answer(ok(2, "b")) == [cancelled(1), called(3, "c")]
    agent.answer(ok(3, "c"))
    assert agent.output == ["b", "c"]


def test_a_call_cancelled_in_its_own_turn_is_never_sent(probe):
    race = {"do": "race", "steps": [call("a"), {"do": "clock"}]}
    assert probe.start({"do": "script", "steps": [race, call("c")]}).commands == [called(2, "c")]
    assert probe.start(race).commands == [{"op": "finish", "output": NOW_NS}]


def test_a_task_group_cancels_the_rest_when_one_fails(probe):
    agent = probe.run("""
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(call_tool("a"))
                group.create_task(call_tool("b"))
        except* CallError:
            await call_tool("c")
    """)
    assert agent.answer(failed(2, "no")) == [cancelled(1), called(3, "c")]


def test_a_task_groups_failure_is_named_by_what_is_in_it(probe):
    agent = probe.run("async with asyncio.TaskGroup() as group: group.create_task(call_tool('a'))")
    agent.answer(failed(1, "no"))
    assert agent.failure == ("error", "no")


def test_a_semaphore_holds_calls_back(probe):
    agent = probe.run("""
        gate = asyncio.Semaphore(2)
        async def one(n):
            async with gate:
                return await call_tool("t", {"n": n})
        return await asyncio.gather(*map(one, range(3)))
    """)
    assert agent.commands == [called(1, "t", n=0), called(2, "t", n=1)]
    assert agent.answer(ok(2)) == [called(3, "t", n=2)]


def test_asyncio_sleep_is_durable(probe):
    agent = probe.run("return await asyncio.sleep(0.3, 'woke')")
    assert agent.commands == [slept(1, 300)]
    agent.answer(ok(1))
    assert agent.output == "woke"


def test_an_endless_time_limit_sets_no_timer(probe):
    agent = probe.run("await asyncio.wait_for(call_tool('t'), float('inf'))")
    assert agent.commands == [called(1, "t")]


def test_an_agent_that_nothing_can_wake_fails(probe):
    assert "stuck" in probe.run("await asyncio.Event().wait()").failure[1]


def test_a_forgotten_tasks_exception_is_printed(probe):
    agent = probe.run("""
        async def broken(): 1 / 0
        asyncio.create_task(broken())
        await call_tool("t")
    """)
    assert "never retrieved" in agent.printed and "ZeroDivisionError" in agent.printed
    assert agent.commands[-1] == called(1, "t")
