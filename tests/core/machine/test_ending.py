"""A run that fails or is cancelled takes back what it started, and undoes what it finished."""

import pytest

from parl_core.machine.commands import RevokeWrite, WithdrawCall
from parl_schemas.messages import Call, Notice
from parl_schemas.records import Cancel, Failure
from tests.core.machine.driver import only, start, write


def undone(run):
    return [call.args["output"] for call in run.sent(Call) if call.is_undo]


def test_a_cancel_abandons_a_read_at_once():
    run = start("1. echo()\n2. echo($1)")
    assert [c.call.step for c in only(WithdrawCall, run.log(Cancel))] == [1]
    assert (run.outcome.status, run.statuses) == ("CANCELLED", ["CANCELLED", "NOT_STARTED"])


def test_a_cancel_waits_to_hear_of_each_write_and_undoes_one_that_happened():
    run = start("1. book('claimed')\n2. book('unclaimed')")
    assert [c.call.step for c in only(RevokeWrite, run.log(Cancel))] == [1, 2]
    run.fail(2, Failure.REVOKED)
    assert (run.outcome.status, run.statuses) == ("RUNNING", ["RUNNING", "CANCELLED"])
    run.run_tools()
    assert (run.outcome.status, run.statuses) == ("CANCELLED", ["UNDONE", "CANCELLED"])
    assert undone(run) == ["claimed"]


def test_a_revoke_is_repeated_until_it_is_answered():
    run = start("1. send()", unserved_timeout_ms=2000)
    run.log(Cancel)
    assert not only(RevokeWrite, run.log(Cancel))
    assert len(only(RevokeWrite, run.wait(2000))) == 2
    assert len(only(RevokeWrite, run.restart())) == 1


def test_a_write_that_is_being_revoked_is_not_retried():
    run = start("1. send()")
    run.log(Cancel)
    run.fail(1, Failure.NOT_APPLIED)
    assert (run.called, run.statuses) == (["send"], ["CANCELLED"])


@pytest.mark.parametrize("tool", ["echo", "send"])
def test_a_cancel_during_a_back_off_ends_the_run_at_once(tool):
    run = start(f"1. {tool}()")
    run.fail(1, Failure.NOT_APPLIED)
    run.log(Cancel)
    assert (run.outcome.status, run.statuses, run.called) == ("CANCELLED", ["CANCELLED"], [tool])


@pytest.mark.parametrize("retried", [False, True])
def test_a_cancel_does_not_clear_an_earlier_attempts_doubt(retried):
    run = start("1. send()", tools=[write("send", keyed=True)])
    run.fail(1, Failure.TIMEOUT)
    run.wait(1000 * retried)
    run.log(Cancel)
    if retried:
        run.fail(1, Failure.REVOKED)
    assert run.statuses == ["UNKNOWN"] and "step 1 (send) is UNKNOWN" in run.outcome.error


def test_the_first_verdict_stands():
    run = start("1. send()")
    run.log(Cancel, error="its records are lost")
    run.log(Cancel)
    outcome = run.run_tools().outcome
    assert (outcome.status, outcome.error) == ("FAILED", "its records are lost")


def test_a_failed_run_is_undone_one_call_at_a_time_in_reverse_order_of_completion():
    run = start("1. book('hotel')\n2. book('flight')\n3. broken() after $1, $2")
    run.succeed(2, "F")
    run.succeed(1, "H")
    run.fail(3)
    assert [call.args for call in run.pending] == [{"args": {"value": "hotel"}, "output": "H"}]
    assert run.run_tools().statuses == ["UNDONE", "UNDONE", "FAILED"]
    assert undone(run) == ["H", "F"]


def test_a_run_that_succeeds_undoes_nothing():
    run = start("1. book(1)\n2. broken()\n3. finish(optional($2, 0))").run_tools()
    assert (run.outcome.status, undone(run)) == ("SUCCESS", [])


def test_the_items_of_a_failed_for_that_succeeded_are_undone():
    run = start("1. for $x in [1, 'bad', 3]: book($x)").run_tools()
    assert [item.status for item in run.outcome.steps[1].items] == ["UNDONE", "FAILED", "UNDONE"]


def test_a_write_whose_result_cannot_be_carried_is_still_undone():
    run = start("1. book(1)")
    run.fail(1, Failure.OUTPUT)
    assert run.run_tools().statuses == ["UNDONE"]


def test_an_undo_that_fails_is_reported_and_the_others_go_on():
    run = start("1. book('car')\n2. book('ferry')\n3. book('bus')\n4. broken()")
    for step in (1, 2, 3):
        run.succeed(step, f"ref {step}")
    run.fail(4)
    run.fail(3, Failure.ERROR)
    run.fail(2, Failure.PERMANENT)
    outcome = run.run_tools().outcome
    assert run.statuses == ["UNDONE", "SUCCESS", "UNKNOWN", "FAILED"]
    assert "step 2 (book) still stands: it could not be undone" in outcome.error
    assert "step 3 (book) is UNKNOWN" in outcome.error
    assert outcome.steps[3].output == "ref 3"  # Whoever settles it needs this.


def test_a_cancel_does_not_stop_an_undo():
    run = start("1. book(1)\n2. broken()")
    run.succeed(1)
    run.fail(2)
    assert not only(RevokeWrite, run.log(Cancel))
    assert run.run_tools().statuses == ["UNDONE", "FAILED"]


def test_a_write_that_fell_back_is_undone_by_the_fallbacks_undo():
    main = write("main", retries=0, fallback="spare", undo="unbook")
    spare = write("spare", undo="send", undo_args={"value": "output"})
    run = start("1. main('x')\n2. broken() after $1", tools=[main, spare])
    run.fail(1, Failure.NOT_APPLIED)
    assert run.run_tools().called == ["main x", "spare x", "broken", "send x"]
    assert run.statuses == ["UNDONE", "FAILED"]


def test_an_undo_whose_argument_is_missing_is_reported():
    book = write("book", undo="send", undo_args={"value": "output.id"})
    run = start("1. book('x')\n2. broken() after $1", tools=[book]).run_tools()
    cause = "still stands: it could not be undone: send: undo_args: output is text"
    assert cause in run.outcome.error and run.called == ["book x", "broken"]


def test_a_write_whose_undo_nobody_has_announced_is_not_made():
    run = start("1. book()", tools=[write("book", undo="missing")])
    assert "no executor has announced its undo, missing" in run.outcome.error and not run.called


def test_webhooks_hear_of_only_the_first_step_in_doubt():
    run = start("1. send()\n2. send()", notices=True)
    for step in (1, 2):
        run.fail(step, Failure.LOST)
    assert [(n.kind, n.step) for n in run.sent(Notice)] == [("failed", None), ("unknown", 1)]
