"""Work that starts before it is due: speculative reads, and pre-warming."""

import pytest

from parl_core.machine.commands import PreWarm, WithdrawCall
from parl_schemas.records import Failure
from tests.core.machine.driver import only, read, start

LOOK = [read("look", speculative=True, retries=0)]


def test_a_guess_that_was_right_is_the_steps_one_call():
    run = start('1. echo(true)\n2. echo(["a"])\n3. if $1: for $key in $2: look($key)', tools=LOOK)
    run.succeed(2, ["a"])
    run.succeed(3, "found")
    assert run.statuses == ["RUNNING", "SUCCESS", "NOT_STARTED"]
    assert (run.run_tools().outcome.answer, run.called.count("look a")) == (["found"], 1)


@pytest.mark.parametrize("guess", ["succeeded", "failed", "still runs"])
def test_a_guess_that_was_wrong_leaves_no_trace(guess):
    run = start('1. echo()\n2. if $1: look("a")\n3. finish($2)', tools=LOOK)
    if guess == "succeeded":
        run.succeed(2, "found")
    elif guess == "failed":
        run.fail(2, Failure.ERROR)
    withdrawn = only(WithdrawCall, run.succeed(1, False))
    outcome = run.outcome
    assert (outcome.status, outcome.answer) == ("SUCCESS", None)
    assert (outcome.steps[2].status, outcome.steps[2].output) == ("SKIPPED", None)
    assert bool(withdrawn) == (guess == "still runs")


def test_a_guess_from_before_a_write_is_made_again_and_takes_no_cached_result():
    run = start('1. send()\n2. if $1: look("a")', tools=LOOK)
    run.succeed(2, "before")
    run.succeed(1, True)
    assert run.call(2).fresh
    run.succeed(2, "after")
    assert run.outcome.answer == "after"


def test_a_guess_waits_for_after_and_is_not_made_on_what_its_condition_guards():
    plan = '1. echo()\n2. echo({})\n3. if $1: look($2.key)\n4. if $1: look("a") after $1'
    run = start(plan, tools=LOOK)
    run.succeed(2, {})
    assert run.running == [1]
    run.succeed(1, None)
    assert (run.statuses[2:], run.called) == (["SKIPPED", "SKIPPED"], ["echo", "echo {}"])


def test_only_a_speculative_tool_is_called_early():
    assert start("1. echo()\n2. if $1: echo(2)", tools=LOOK).running == [1]


def test_a_tool_is_warmed_only_once_the_step_that_feeds_it_runs():
    run = start("1. echo()\n2. echo($1)\n3. model($2)", tools=[read("model", warms=True)])
    assert not run.sent(PreWarm)
    assert len(only(PreWarm, run.succeed(1))) == 1
