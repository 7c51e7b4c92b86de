"""An executor with a more careful version of a tool sends the call back, and the run adapts."""

import pytest

from parl_schemas.catalog import AppEntry
from parl_schemas.records import Failure
from tests.core.machine.driver import TOOLS, read, start, write

OLD = [read("notify")]


def sent_back(run, tool):
    """By an executor that has this version of the tool."""
    entry = AppEntry(app="shop", tools=[*TOOLS, tool])
    run.machine.catalogs.add(entry.name, entry)
    for call in list(run.pending):
        run.fail(call, Failure.UNAVAILABLE, "sent back", entry=entry.name)
    return run


def test_a_read_that_has_become_a_write_is_sent_again_as_one_and_is_not_retried():
    run = sent_back(start("1. notify()", tools=OLD), write("notify"))
    assert run.call(1).ledgered and not run.call(1).repeatable
    run.fail(1, Failure.ERROR)
    assert (run.statuses, run.outcome.steps[1].attempts) == (["UNKNOWN"], 1)


@pytest.mark.parametrize("approve", [True, False])
def test_one_decision_covers_a_loop_that_now_needs_approval(approve):
    run = start('1. for $x in ["a", "b"]: notify($x)', tools=[write("notify")])
    assert sent_back(run, write("notify", approval=True)).statuses == ["WAITING"]
    run.decide(1, approve)
    assert [call.args["value"] for call in run.pending] == ["a", "b"] * approve
    assert (run.run_tools().outcome.status == "SUCCESS") == approve


def test_a_nested_call_that_now_needs_approval_fails():
    run = sent_back(start('1. echo(notify("a"))', tools=OLD), write("notify", approval=True))
    assert "now needs approval" in run.outcome.error and not run.pending


def test_a_read_that_has_become_a_write_waits_for_the_end_of_its_plan():
    run = start(streamed=True, tools=OLD)
    run.says("1. notify()\n", end=None)
    assert (sent_back(run, write("notify")).statuses, run.pending) == (["NOT_STARTED"], [])
    run.says()
    assert run.run_tools().statuses == ["SUCCESS"]


def test_a_new_undo_and_a_new_secret_apply():
    run = start('1. notify("ida@example.com")\n2. broken() after $1', tools=[write("notify")])
    sent_back(run, write("notify", undo="unbook", secret=["value"]))
    step = run.run_tools().outcome.steps[1]
    assert (step.status, step.secret) == ("UNDONE", ["value"])


def test_a_less_careful_version_lifts_nothing():
    run = start("1. echo()\n2. notify($1)", tools=[write("notify", approval=True)])
    assert sent_back(run, read("notify")).run_tools().statuses == ["SUCCESS", "WAITING"]


def test_a_write_in_doubt_is_not_repeated_by_a_version_that_takes_no_key():
    run = start("1. notify()", tools=[write("notify", keyed=True)])
    run.fail(1, Failure.ERROR)
    run.wait(1000)
    assert (sent_back(run, write("notify")).statuses, run.pending) == (["UNKNOWN"], [])
