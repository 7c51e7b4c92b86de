"""A turn of a thread: its wait for the turns before it, and what a later turn does to it."""

import pytest

from parl_core.machine.commands import AwaitThread, CloseTurn, Forward
from parl_schemas.agents import Turn
from parl_schemas.records import Cancel, Failure, NextTurn, Resume, Send, ThreadReady
from tests.core.machine.driver import agent, only, start, write


def turn(*plan, **options):
    run = start(*plan, thread="t", **options)
    run.log(ThreadReady)
    return run


def test_nothing_runs_and_no_time_counts_until_the_thread_is_ready():
    run = start("1. send(1)", thread="t", business_timeout_ms=1000)
    run.wait(60_000)
    assert (run.called, run.outcome.status, run.outcome.thread) == ([], "RUNNING", "t")
    assert only(AwaitThread, run.restart()) and only(AwaitThread, run.log(Resume, rules=2))
    run.log(ThreadReady)
    run.log(ThreadReady)
    run.wait(999)
    assert run.run_tools().outcome.answer == 1 and run.called == ["send 1"]


def test_a_streamed_plan_and_messages_are_kept_meanwhile():
    run = start(streamed=True, thread="t")
    run.says("1. echo(1)\n", end=None)
    run.says("2. finish($1)")
    assert not run.called
    run.log(ThreadReady)
    assert run.run_tools().outcome.answer == 1

    run = start(agent="helper", agents=[agent()], thread="t")
    run.log(Send, name="go", value=7, message_id="m")
    assert not run.sent(Turn)
    run.log(ThreadReady)
    run.replies({"op": "receive", "id": 1, "name": "go"})
    assert run.turn.event["results"] == [{"id": 1, "output": 7}]


def test_a_queued_turn_can_be_cancelled():
    run = start("1. send(1)", thread="t")
    run.log(Cancel)
    assert (run.outcome.status, run.called) == ("CANCELLED", [])


@pytest.mark.parametrize("wait", ["pay(2)", 'ask_user("Which?")'])
@pytest.mark.parametrize("early", [False, True])
def test_a_new_message_cancels_a_turn_once_it_only_waits_for_a_person(wait, early):
    run = turn(f"1. book(1)\n2. {wait}")
    if not early:
        run.run_tools()
    run.log(NextTurn, thread="t")
    assert run.run_tools().statuses == ["UNDONE", "CANCELLED"]
    assert run.outcome.status == "CANCELLED" and "a new message came" in run.outcome.error


def test_a_turn_that_is_at_work_is_left_to_finish():
    run = turn("1. send(1)")
    run.log(NextTurn, thread="t")
    assert run.run_tools().outcome.status == "SUCCESS"


def test_a_turn_that_waits_to_be_settled_holds_the_thread_only_so_long():
    run = turn("1. ship(1)", tools=[write("ship", on_unknown="wait")], approval_timeout_ms=5000)
    run.fail(1, Failure.ERROR)
    run.log(NextTurn, thread="t")
    run.wait(4999)
    assert run.outcome.status == "WAITING"
    run.wait(1)
    assert (run.outcome.status, run.statuses) == ("CANCELLED", ["UNKNOWN"])


def test_a_child_reads_the_thread_and_makes_way_too():
    run = turn(agent="helper", agents=[agent()])
    run.replies({"op": "plan", "id": 1, "question": "Pay?"})
    child = run.child().converse("1. pay(1)\n2. join()")
    assert (child.request.thread, child.request.turn, child.outcome.thread) == ("t", "r", None)
    (passed_on,) = only(Forward, run.log(NextTurn, thread="t"))
    child.apply(passed_on.record)
    assert child.outcome.status == "CANCELLED"


def test_a_thread_that_waits_for_a_run_that_is_not_its_live_turn_is_told():
    other = start("1. pay(1)")
    assert only(CloseTurn, other.log(NextTurn, thread="t")) and other.statuses == ["WAITING"]
    assert only(CloseTurn, turn("1. finish(1)").log(NextTurn, thread="t"))
