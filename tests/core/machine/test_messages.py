"""Messages for an agent: kept in order, taken once, and never lost to a time-out."""

import pytest

from parl_core.machine.commands import LookUpOutcome, SendReply
from parl_schemas.records import Cancel, Decision, Send
from tests.core.machine.driver import only, start
from tests.core.machine.moves import (
    call,
    cancel,
    finish,
    receive,
    sleep,
    start_agent,
    start_app_agent,
)

DAY = 86_400_000


@pytest.fixture(params=[start_agent, start_app_agent])
def start_either(request):
    return request.param


def send(run, value, name="manager", id=None):
    """Gives the refusal, if any."""
    commands = run.log(Send, name=name, value=value, message_id=id or str(value), reply_to="me")
    (receipt,) = only(SendReply, commands)
    return receipt.reply.refusal


def results(run):
    return [(result["id"], result.get("output")) for result in run.turn.event["results"]]


def test_a_run_waits_with_its_clock_stopped_until_the_message_comes(start_either):
    run = start_either(business_timeout_ms=1000)
    run.replies(receive(1))
    run.wait(90 * DAY)
    assert (run.outcome.status, run.statuses) == ("WAITING", ["WAITING"])
    assert len(run.records) < 6
    assert send(run, "yes") is None and results(run) == [(1, "yes")]
    run.replies(sleep(2, 5000))
    assert run.outcome.status == "RUNNING"
    run.wait(5000)
    run.replies(finish())
    waits = [event for event in run.events if event.status == "WAITING"]
    assert [(e.step, e.args, e.args_hash) for e in waits] == [(1, {"name": "manager"}, None)]


def test_early_messages_are_kept_in_order_by_name_and_an_id_counts_once(start_either):
    run = start_either()
    for value, name, id in (("a", "x", "1"), ("b", "y", "2"), ("again", "x", "1"), ("c", "x", "3")):
        assert send(run, value, name, id) is None
    got = []
    for id, name in enumerate("xxy", 1):
        run.replies(receive(id, name))
        got += results(run)
    assert got == [(1, "a"), (2, "c"), (3, "b")]
    run.replies(finish())
    assert "WAITING" not in [event.status for event in run.events]
    assert run.outcome.agent.message_ids == ["1", "2", "3"]


def test_a_message_that_crosses_its_time_out_is_kept_for_the_next_receive(start_either):
    run = start_either()
    run.replies(receive(1), sleep(2, 100))
    run.wait(100)
    send(run, "late")
    assert results(run) == [(2, None)]
    run.replies(cancel(1), receive(3))
    assert results(run) == [(3, "late")] and run.statuses[0] == "CANCELLED"


@pytest.mark.parametrize(("begin", "ids"), [(start_agent, [1]), (start_app_agent, [1, 3])])
def test_no_result_of_a_turn_can_make_the_agent_drop_that_turns_message(begin, ids):
    run = begin()
    run.replies(receive(1), call(2, "echo"), sleep(3, 100))
    run.succeed(2)
    run.wait(100)
    send(run, "yes")
    run.replies()
    assert [id for id, _ in results(run)] == ids


def test_a_waiting_step_cannot_be_approved_and_a_cancel_undoes_the_run(start_either):
    run = start_either()
    run.replies(call(1, "book", "seat"))
    run.run_tools().replies(receive(2))
    assert run.log(Decision, step=2, approve=True) == []
    run.log(Cancel)
    assert "is being undone" in send(run, "late")
    run.run_tools()
    assert (run.outcome.status, run.statuses) == ("CANCELLED", ["UNDONE", "CANCELLED"])


def test_messages_that_nobody_received_are_noted_and_one_after_the_end_gets_the_outcome():
    run = start_app_agent()
    send(run, 1), send(run, 2)
    run.replies(finish())
    assert run.outcome.notes == ["messages named manager that were never received: 2"]
    (asked,) = run.log(Send, name="manager", message_id="3", reply_to="me")
    assert isinstance(asked, LookUpOutcome)


def test_a_message_past_a_limit_is_refused_and_the_run_goes_on():
    run = start_app_agent(max_steps=2, max_run_bytes=1000)
    assert "max_run_bytes" in send(run, "x" * 1000, id="large")
    assert [send(run, 1), send(run, 2), send(run, 1)] == [None] * 3
    assert "max_steps" in send(run, 3) and run.outcome.status == "RUNNING"


def test_a_plan_takes_no_message():
    assert "is not an agent's" in send(start("1. echo()"), 1)
