"""An agent's turns and its sleeps."""

import pytest

from parl_core.machine.commands import CheckServed, RevokeWrite
from parl_schemas.agents import AgentTurn, ReleaseInstance
from parl_schemas.records import Cancel, Failure, RequestOptions, Resume, Unserved
from parl_schemas.tenants import Policy
from tests.core.machine.driver import START, agent, only, start
from tests.core.machine.moves import call, cancel, finish, sleep, start_agent


def test_an_agent_gets_its_intent_then_its_results_and_finishes():
    run = start_agent(intent={"order": 7})
    assert run.turn.event["intent"] == {"order": 7}
    run.replies({"op": "log", "text": "hi"}, call(1, "echo", "$1"), call(2, "broken"))
    assert run.running == [1, 2]
    run.succeed(1, "found")
    assert run.turn.event["results"] == [{"id": 1, "output": "found"}]
    run.replies()
    run.fail(2)
    assert run.turn.event["results"] == [{"id": 2, "error": "out of order"}]
    run.replies(finish("done"))
    outcome = run.outcome
    assert (outcome.status, outcome.answer, run.called[0]) == ("SUCCESS", "done", "echo $1")
    assert (outcome.agent.turns, outcome.agent.log) == (3, "hi")


def test_one_turn_is_out_at_a_time_and_what_ends_meanwhile_goes_into_the_next():
    run = start_agent()
    run.replies(*(call(id, "echo") for id in (1, 2, 3)))
    run.succeed(2)
    assert not only(AgentTurn, run.succeed(3) + run.succeed(1))
    run.replies()
    assert [result["id"] for result in run.turn.event["results"]] == [3, 1]


def test_a_repeated_reply_is_ignored():
    run = start_agent()
    run.replies(call(1, "send"))
    assert run.replies(call(1, "send")) == []
    run.succeed(1)
    assert run.replies(call(2, "send"), turn=0) == []


def test_a_turn_is_the_same_whenever_it_is_sent_again():
    run = start_agent()
    run.replies(call(1, "echo"))
    run.wait(50)
    run.succeed(1, "found")
    first, second = run.sent(AgentTurn)
    assert [t.event["now_ns"] for t in (first, second)] == [START * 10**6, (START + 50) * 10**6]
    assert first.event["seed"] != second.event["seed"]
    run.wait(50)
    assert only(AgentTurn, run.log(Resume)) == [second]
    run.replies(replay_from=0)
    assert (run.turn.event, run.turn.earlier) == (second.event, [(first.event, "digest 0")])


def test_an_agents_calls_are_retried_and_wait_for_approval():
    run = start_agent()
    run.replies(call(1, "echo"), call(2, "pay", 3))
    run.fail(1, Failure.ERROR)
    run.wait(1000)
    assert (run.called, run.statuses) == (["echo", "echo"], ["RUNNING", "WAITING"])
    run.decide(2)
    assert run.called[-1] == "pay 3"


def test_a_failed_agent_has_its_transactional_calls_undone():
    run = start_agent()
    run.replies(call(1, "book", 4))
    run.run_tools().replies(fault="error", error="no stock")
    outcome = run.run_tools().outcome
    assert (outcome.status, outcome.agent.fault) == ("FAILED", "error")
    assert (outcome.error, run.statuses) == ("the agent helper failed: no stock", ["UNDONE"])


def test_a_write_in_doubt_fails_the_run_and_the_agent_gets_no_say():
    run = start_agent()
    run.replies(call(1, "send"))
    commands = run.fail(1, Failure.ERROR)
    assert only(ReleaseInstance, commands) and not only(AgentTurn, commands)
    assert (run.outcome.status, run.statuses) == ("FAILED", ["UNKNOWN"])


def test_a_cancelled_call_gives_no_result_and_one_cancelled_in_its_own_turn_never_starts():
    run = start_agent()
    run.replies(call(1, "echo", 1), call(2, "echo", 2), call(3, "send"), cancel(3))
    run.succeed(2)
    assert not only(AgentTurn, run.replies(cancel(1), call(4, "echo", 4)))
    run.run_tools().replies(finish())
    assert (run.outcome.status, run.statuses) == ("SUCCESS", ["CANCELLED", "SUCCESS", "SUCCESS"])
    assert "send" not in run.called


def test_a_run_ends_only_when_a_write_that_its_agent_dropped_has():
    run = start_agent()
    run.replies(call(1, "send"), call(2, "echo"))
    run.succeed(2)
    assert only(RevokeWrite, run.replies(finish(1))) and run.outcome.status == "RUNNING"
    assert (run.run_tools().outcome.answer, run.statuses) == (1, ["SUCCESS", "SUCCESS"])


def test_an_agent_that_waits_for_nothing_fails():
    run = start_agent()
    run.replies()
    assert "has not finished, and waits for nothing that can come" in run.outcome.error


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (call(2, "send"), "may not call send: it is not among its tools"),
        ({"op": "agent", "id": 2, "name": "helper", "intent": {}}, "may not call helper"),
        ({"op": "plan", "id": 2, "question": "Pay", "tools": ["send"]}, "may not call send"),
        (call(2, "ecko"), "there is no tool of that name; did you mean echo"),
        (call(2, "parl.sleep"), "there is no tool of that name"),
        (sleep(2, 1 << 40), "max_sleep_ms"),
        ({"op": "ask", "id": 2, "question": " "}, "asked an empty question"),
        (call(1, "echo"), "used the id 1 twice"),
    ],
)
def test_a_command_that_is_not_allowed_is_refused(command, words):
    run = start_agent(agents=[agent(tools=["echo"])])
    run.replies(call(1, "echo"))
    run.run_tools().replies(command)
    assert (run.outcome.status, run.outcome.agent.fault) == ("FAILED", "refused")
    assert words in run.outcome.error and run.called == ["echo"]


def test_a_requests_tools_narrow_the_agents():
    run = start_agent(brief=RequestOptions(tools=["echo"]))
    run.replies(call(1, "send"))
    assert "may not call send" in run.outcome.error and not run.called


def test_an_unknown_agent_or_an_intent_that_does_not_fit_takes_no_turn():
    unknown = start(agent="helpr", agents=[agent()])
    misfit = start_agent(agents=[agent(parameters={"required": ["order"]})])
    assert "did you mean helper" in unknown.outcome.error
    assert misfit.outcome.error.startswith("the intent does not fit helper")
    assert unknown.sent(AgentTurn) == misfit.sent(AgentTurn) == []


def test_a_tenants_policy_bounds_each_turn_and_all_of_them():
    run = start_agent(tenants={"default": Policy(max_exec_time_ms=7, max_agent_time_ms=10)})
    assert run.turn.bounds.max_exec_time_ms == 7
    run.replies(call(1, "echo"), took_us=6000)
    run.run_tools().replies(call(2, "echo"), took_us=6000)
    assert "max_agent_time_ms" in run.outcome.error and run.called == ["echo"]


def test_a_turn_that_nobody_takes_fails_the_run():
    run = start_agent()
    (check,) = only(CheckServed, run.wait(10_000))
    run.log(Unserved, tool=check.tool)
    assert "start one with `parl serve executor-wasm`" in run.outcome.error


def test_a_sleep_is_a_timer_and_stops_the_runs_clock():
    run = start_agent(business_timeout_ms=1500)
    run.replies(sleep(1, 3_600_000))
    assert not only(AgentTurn, run.wait(3_599_999))
    assert only(AgentTurn, run.wait(1)) and not run.called
    run.wait(1499)
    assert not run.ended
    run.wait(1)
    assert "timed out" in run.outcome.error


def test_a_sleeping_agent_can_be_cancelled():
    run = start_agent()
    run.replies(sleep(1, 3_600_000))
    assert only(ReleaseInstance, run.log(Cancel))
    assert (run.outcome.status, run.statuses) == ("CANCELLED", ["CANCELLED"])


def test_a_sleep_that_lost_a_race_wakes_nobody():
    run = start_agent()
    run.replies(sleep(1, 1000), call(2, "echo"))
    run.run_tools().replies(cancel(1), call(3, "echo"))
    assert not only(AgentTurn, run.wait(2000))
    assert run.statuses == ["CANCELLED", "SUCCESS", "RUNNING"]
