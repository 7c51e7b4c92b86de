"""A write in doubt: looked up by its verifier, or settled by a person while the run waits."""

import pytest

from parl_schemas.messages import Call, Notice
from parl_schemas.records import Cancel, Failure, Resume
from tests.core.machine.driver import read, start, write

FOUND, NOTHING = {"applied": True, "output": "receipt"}, {"applied": False}


def in_doubt(plan="1. charge(5)\n2. echo($1)", failure=Failure.ERROR, result=None, **keys):
    """`charge` has a verifier unless `keys` say otherwise, and its first attempt is in doubt."""
    limits = {key: keys.pop(key) for key in ("notices", "business_timeout_ms") if key in keys}
    keys = {"verifier": "charge.verify", "timeout_ms": 1000, "undo": "unbook"} | keys
    tools = [write("charge", **keys), read("charge.verify", retries=0)]
    run = start(plan, tools=tools, **limits)
    run.fail(
        next(c for c in run.pending if c.tool == "charge"), failure, "no reply", **result or {}
    )
    run.wait(0)
    return run


def parked(*plan, **keys):
    return in_doubt(*plan, verifier=None, on_unknown="wait", **keys)


def test_a_write_that_is_found_gives_its_output_and_has_the_writes_key():
    run = in_doubt()
    write_call, look_up = run.sent(Call)
    assert look_up.idempotency_key == write_call.idempotency_key and not look_up.ledgered
    run.succeed(1, FOUND)
    assert run.run_tools().outcome.answer == "receipt"
    assert run.called == ["charge 5", "charge.verify 5", "echo receipt"]


@pytest.mark.parametrize(
    ("failure", "keys", "wait_ms"),
    [
        (Failure.ERROR, {}, 1000),
        (Failure.TIMEOUT, {"verify_after_ms": 5000}, 5000),
        (Failure.LOST, {}, 2000),
        (Failure.FORGOTTEN, {"verify_after_ms": 10}, 1010),
    ],
)
def test_not_found_counts_only_once_the_attempt_cannot_land(failure, keys, wait_ms):
    run = in_doubt(failure=failure, **keys)
    run.wait(wait_ms + 500)  # The first look-up is slow, but it began too soon.
    run.succeed(1, NOTHING)
    run.wait(0)
    assert run.called[1:] == ["charge.verify 5"] * 2

    run = in_doubt(failure=failure, **keys)
    run.succeed(1, NOTHING)
    run.wait(wait_ms - 1)
    assert not run.pending
    run.wait(1)
    run.succeed(1, NOTHING)
    run.wait(1000)
    assert (run.call(1).tool, run.call(1).attempt, run.call(1).cleared) == ("charge", 2, 1)
    assert run.run_tools().outcome.answer == 5


def test_a_request_that_lands_late_is_found_by_the_second_look_up():
    run = in_doubt()
    run.succeed(1, NOTHING)
    run.wait(1000)
    run.succeed(1, FOUND)
    assert run.run_tools().outcome.answer == "receipt" and run.called.count("charge 5") == 1


def test_a_write_that_is_not_found_and_has_no_retry_left_has_failed():
    run = in_doubt(retries=0, verify_after_ms=0)
    run.succeed(1, NOTHING)
    assert run.statuses == ["FAILED", "SKIPPED"] and "did not happen" in run.outcome.error


def test_it_stays_in_doubt_if_the_look_up_fails_or_its_thread_still_runs():
    run = in_doubt()
    run.fail(1, Failure.NOT_APPLIED, "connection refused")
    assert (
        run.statuses[0] == "UNKNOWN" and "look-up failed: connection refused" in run.outcome.error
    )
    run = in_doubt(failure=Failure.TIMEOUT, result={"overran": True}, verify_after_ms=0)
    run.succeed(1, NOTHING)
    assert run.statuses[0] == "UNKNOWN" and "still running" in run.outcome.error


def test_a_keyed_write_is_looked_up_before_it_is_retried():
    run = in_doubt(keyed=True, retries=1)
    run.wait(1000)
    assert run.called == ["charge 5", "charge.verify 5"]


@pytest.mark.parametrize(("found", "status"), [(FOUND, "UNDONE"), (NOTHING, "CANCELLED")])
def test_a_cancel_waits_for_the_look_up_and_makes_no_further_attempt(found, status):
    run = in_doubt(verify_after_ms=0)
    run.log(Cancel)
    run.succeed(1, found)
    assert run.run_tools().statuses[0] == status and run.called.count("charge 5") == 1


def test_a_new_process_sends_the_look_up_again_and_never_the_write():
    for run, again in ((in_doubt(), ["charge.verify"]), (parked(), [])):
        assert [c.tool for c in run.log(Resume, rules=2) if isinstance(c, Call)] == again


def test_no_plan_can_call_a_verifier():
    tools = [write("charge", verifier="charge.verify"), read("charge.verify")]
    assert "no tool named charge.verify" in start("1. charge.verify(1)", tools=tools).outcome.error


def test_a_run_waits_to_be_settled_with_its_clock_stopped_and_nothing_undone():
    run = parked("1. book(1)\n2. charge(5)\n3. echo($2)", notices=True, business_timeout_ms=1000)
    run.run_tools().wait(10 * 86_400_000)
    assert (run.outcome.status, run.statuses) == ("WAITING", ["SUCCESS", "WAITING", "NOT_STARTED"])
    assert [(n.kind, n.waits_for) for n in run.sent(Notice)] == [("unknown", "settlement")]
    run.settle(2, True, output="receipt", note="seen", by="Ida")
    step = run.run_tools().outcome.steps[2]
    assert (run.outcome.answer, step.settled, step.decided_by) == ("receipt", "seen", "Ida")


def test_a_settlement_is_for_one_attempt():
    run = parked()
    run.settle(1, False)
    run.wait(1000)
    run.fail(1, Failure.ERROR)
    run.settle(1, False)
    run.wait(60_000)
    assert run.called == ["charge 5"] * 2 and run.outcome.steps[1].waits_for == "settlement"


def test_a_failed_look_up_is_followed_by_the_wait():
    run = in_doubt(on_unknown="wait")
    run.fail(1)
    assert run.outcome.steps[1].waits_for == "settlement"


def test_a_run_that_fails_meanwhile_is_undone_only_once_the_write_is_settled():
    run = parked("1. book(1)\n2. charge(5)\n3. send(3)")
    run.fail(3, Failure.ERROR)
    assert run.run_tools().outcome.status == "WAITING" and "unbook" not in run.called
    run.settle(2, True)
    assert run.run_tools().statuses == ["UNDONE", "UNDONE", "UNKNOWN"]


@pytest.mark.parametrize("has_failed", [False, True])
def test_a_cancel_ends_the_wait(has_failed):
    run = parked("1. charge(5)\n2. send(3)")
    run.fail(2, Failure.ERROR if has_failed else Failure.PERMANENT)
    run.log(Cancel)
    assert run.ended and run.statuses[0] == "UNKNOWN"


def test_items_and_nested_calls_wait_one_by_one():
    run = parked("1. for $n in [1, 2, 3]: charge($n)")
    run.fail(1, Failure.ERROR)
    run.settle("1.0", True, output=1)
    run.run_tools().settle("1.1", True, output=2)
    assert run.outcome.answer == [1, 2, 3]
    run = parked("1. echo(charge(5))")
    (call,) = run.outcome.steps[1].children
    run.settle(call.call_id, True, output="receipt")
    assert run.run_tools().outcome.answer == "receipt"
