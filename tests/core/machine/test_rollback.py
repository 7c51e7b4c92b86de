"""Whether a run with a question is undone follows its steps, and not the model's health."""

import pytest

from parl_schemas.records import Cancel
from tests.core.machine.driver import ask, write

GOOD = "1. book(5)\n2. send('Oslo') after $1\n3. join()"
BAD = GOOD.replace("Oslo", "bad")
POST = [write("post")]


def goes_down(run):
    run.says(end="error", error="503")
    return run.run_tools()


def fails_to_undo(run):
    assert run.call(1).is_undo
    run.fail(1, error="too late")


def says_nothing(run):
    run.says("")


def goes_down_in_a_replan(run):
    run.says("Replan: more\n3. send(", end=None)
    goes_down(run)


def hangs(run):
    run.wait(3000)


@pytest.mark.parametrize("joiner", [goes_down, says_nothing, goes_down_in_a_replan, hangs])
def test_work_stands_when_only_the_answer_is_missing(joiner):
    run = ask(GOOD, business_timeout_ms=3000)
    joiner(run)
    assert (run.outcome.status, run.outcome.answer_missing) == ("FAILED", True)
    assert "the work stands, and only the answer is missing" in run.outcome.error
    assert (run.statuses, run.called) == (["SUCCESS", "SUCCESS"], ["book 5", "send Oslo"])


def test_a_cancel_undoes_the_work_though_only_the_answer_is_missing():
    run = ask(GOOD)
    run.log(Cancel)
    assert run.run_tools().statuses == ["UNDONE", "SUCCESS"]


@pytest.mark.parametrize(
    "plan",
    [BAD, BAD.replace("join()", "finish($1)"), "1. book(5)\n3. broken()\n2. send($3)\n4. join()"],
)
def test_a_change_that_failed_undoes_the_run_before_the_answer(plan):
    run = ask(plan)
    assert run.request.undo == "next"
    run.converse("You paid for nothing.")
    assert (run.request.undo, run.request.steps[1].status) == ("done", "UNDONE")
    outcome = run.converse("You were refunded.").outcome
    assert (outcome.status, outcome.answer) == ("FAILED", "You were refunded.")
    assert [event.text for event in run.events if event.kind == "text"] == [outcome.answer]
    assert "step 2 (send)" in outcome.error and outcome.answer_missing is None


def test_with_no_replan_left_the_model_is_asked_only_after_the_undo():
    run = ask(max_replans=0)
    run.says(BAD)
    run.succeed(1)
    run.fail(2)
    assert run.request.kind == "plan"
    fails_to_undo(run)
    assert "could not be undone" in run.request.steps[1].error
    outcome = run.converse("The charge stands.").outcome
    assert (outcome.status, outcome.answer) == ("FAILED", "The charge stands.")
    assert "still stands" in outcome.error


@pytest.mark.parametrize("undone", [True, False])
def test_if_the_model_then_fails_its_first_answer_serves_only_if_it_came_true(undone):
    run = ask(BAD)
    run.says("It will be refunded.")
    run.run_tools() if undone else fails_to_undo(run)
    outcome = goes_down(run).outcome
    assert outcome.status == "FAILED"
    assert outcome.answer == ("It will be refunded." if undone else None)


def test_a_failed_change_is_undone_though_the_model_is_down():
    run = goes_down(ask(BAD))
    assert run.outcome.error == "line 2: step 2 (send) failed: out of order; 503"
    assert run.statuses == ["UNDONE", "FAILED"]


@pytest.mark.parametrize(
    ("replans", "status"),
    [
        (["3. send('Oslo')"], "SUCCESS"),
        (["3. post($1)"], "SUCCESS"),
        (["3. send('bad')", "4. post($1)"], "SUCCESS"),
        (["3. echo(true)"], "FAILED"),
        (["3. book(5)"], "FAILED"),
        (["3. send('bad')"], "FAILED"),
    ],
)
def test_only_a_replan_that_does_the_work_makes_it_good(replans, status):
    run = ask(BAD, *(f"Replan: try\n{plan}" for plan in replans), "So.", "So.", tools=POST)
    assert (run.outcome.status, "unbook" in run.called) == (status, status == "FAILED")


def test_optional_makes_a_failure_good():
    plan = "1. book(5)\n2. send('bad')\n3. send($2)\n4. post(optional($3, 0))"
    run = ask(plan, "Posted.", tools=POST)
    assert run.outcome.status == "SUCCESS" and "unbook" not in run.called
