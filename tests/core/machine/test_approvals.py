"""A step that waits for a person."""

from parl_schemas.messages import Notice
from parl_schemas.records import Cancel, Watch
from tests.core.machine.driver import start


def test_each_step_gets_only_its_own_decision():
    run = start("1. pay(1)\n2. pay(2)\n3. pay(3)")
    assert (run.outcome.status, run.called) == ("WAITING", [])
    run.decide(3)
    run.decide(1, approve=False, reason="too soon")
    assert run.run_tools().statuses == ["FAILED", "WAITING", "SUCCESS"]
    assert (run.outcome.steps[1].error, run.called) == ("denied: too soon", ["pay 3"])


def test_a_decision_counts_only_while_its_step_waits():
    run = start("1. echo(1)\n2. pay($1)")
    assert run.decide(2) == run.decide(9) == []
    assert run.run_tools().statuses == ["SUCCESS", "WAITING"]
    run.decide(2)
    assert run.decide(2) == run.decide(2, approve=False) == []
    assert run.run_tools().called == ["echo 1", "pay 1"]


def test_a_decision_counts_only_for_the_arguments_that_were_seen():
    run = start("1. pay(1)\n2. pay(2)")
    run.decide(1, args_hash=run.outcome.steps[2].args_hash)
    assert run.called == []
    run.decide(1, args_hash=run.outcome.steps[1].args_hash)
    assert run.called == ["pay 1"]


def test_one_decision_covers_the_items_of_a_for_as_shown():
    run = start("1. for $c in [1, 2]: pay($c)")
    run.log(Watch, reply_to="reader", want="events")
    assert run.events_sent_to("reader")[-1].args == [{"value": 1}, {"value": 2}]
    run.decide(1)
    assert run.run_tools().outcome.answer == [1, 2]


def test_waiting_stops_the_runs_clock_and_expires_on_its_own():
    plan = "1. pay(1)\n2. echo(optional($1, 'unpaid'))"
    run = start(plan, business_timeout_ms=2000, approval_timeout_ms=2500)
    run.wait(2499)
    assert run.outcome.status == "WAITING"
    run.wait(2000)
    outcome = run.run_tools().outcome
    assert (outcome.status, outcome.answer) == ("SUCCESS", "unpaid")
    assert outcome.steps[1].error == "nobody approved it within 2500 ms (approval_timeout_ms)"


def test_an_approved_step_does_not_expire():
    run = start("1. pay(1)", approval_timeout_ms=100)
    run.decide(1)
    run.wait(200)
    assert run.run_tools().statuses == ["SUCCESS"]


def test_a_cancel_ends_a_waiting_step_without_a_call():
    run = start("1. pay(1)")
    run.log(Cancel)
    assert (run.outcome.status, run.statuses, run.called) == ("CANCELLED", ["CANCELLED"], [])


def test_webhooks_hear_of_the_wait_and_of_the_failure():
    run = start("1. pay(1)", notices=True)
    run.decide(1, approve=False)
    waiting, failed = run.sent(Notice)
    assert (waiting.kind, waiting.step, waiting.tool) == ("approval", 1, "pay")
    assert waiting.args_hash == run.outcome.steps[1].args_hash
    assert (failed.kind, failed.error) == ("failed", run.outcome.error)
