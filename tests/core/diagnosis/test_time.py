"""The sentence that says where most of a run's time went."""

from parl_core.diagnosis import diagnose
from parl_schemas.records import Send
from tests.core.machine import moves
from tests.core.machine.driver import start


def said(run):
    [finding] = diagnose(run.outcome, run.now).findings
    return finding.text


def test_time_in_a_queue_is_told_from_time_in_the_tool():
    run = start("1. echo(1)")
    run.now += 1000
    run.succeed(1, started_at=run.now - 100, ended_at=run.now)
    assert said(run) == "Took 1 s, 90% of it with step 1 (echo) queued."


def test_so_is_a_wait_for_approval():
    run = start("1. pay(1)")
    run.now += 1000
    run.decide(1)
    assert said(run.run_tools()) == "Took 1 s, 100% of it with step 1 (pay) waiting for approval."


def test_so_is_a_wait_for_a_message():
    run = moves.start_agent()
    run.replies({"op": "receive", "id": 1, "name": "go"})
    run.now += 1000
    run.log(Send, name="go", message_id="1")
    run.replies(moves.finish())
    assert said(run) == "Took 1 s, 100% of it with step 1 (parl.receive) waiting for a message."
