"""A call's attempts: retries, back-off, fallbacks, and writes that may have happened."""

import pytest

from parl_core.machine.commands import CheckServed, RevokeWrite
from parl_schemas.records import AMBIGUOUS, Failure, Unserved
from tests.core.machine.driver import only, read, start, write


def keeps_failing(run, failure, tools=None):
    """Every attempt fails, or every attempt at one of `tools`."""
    while run.pending and (tools is None or run.pending[0].tool in tools):
        run.fail(run.pending[0], failure, "down")
        run.wait(5000)
    return run


def test_the_back_off_doubles_with_up_to_a_half_in_jitter():
    run = start("1. echo()", tools=[read("echo", retries=3, backoff_ms=40)])
    for least in (40, 80, 160):
        run.fail(1, Failure.ERROR)
        run.wait(least - 1)
        assert not run.pending
        run.wait(least // 2 + 1)
    run.succeed(1, "through")
    step = run.outcome.steps[1]
    assert (step.output, step.attempts, step.error) == ("through", 4, None)
    assert [attempt.error for attempt in step.history] == ["out of order"] * 3 + [None]


def test_the_back_off_stops_growing_at_five_minutes():
    tools = [read("echo", retries=9, backoff_ms=200_000)]
    run = start("1. echo()", tools=tools, business_timeout_ms=10**8)
    for _ in range(9):
        run.fail(1, Failure.ERROR)
        run.wait(450_000)
    assert run.call(1).attempt == 10


@pytest.mark.parametrize(
    ("tool", "failures", "attempts", "status"),
    [
        (read("t"), [*AMBIGUOUS, Failure.NOT_APPLIED, Failure.UNAVAILABLE], 3, "FAILED"),
        (read("t"), [Failure.PERMANENT, Failure.ARGUMENTS, Failure.OUTPUT], 1, "FAILED"),
        (write("t"), [Failure.NOT_APPLIED, Failure.UNAVAILABLE], 3, "FAILED"),
        (write("t"), [Failure.PERMANENT, Failure.ARGUMENTS, Failure.OUTPUT], 1, "FAILED"),
        (write("t"), [*AMBIGUOUS, Failure.FORGOTTEN], 1, "UNKNOWN"),
        (write("t", keyed=True), AMBIGUOUS, 3, "UNKNOWN"),
        (write("t", keyed=True), [Failure.FORGOTTEN], 1, "UNKNOWN"),
    ],
)
def test_the_tool_and_the_failure_decide_on_retries_and_on_doubt(tool, failures, attempts, status):
    for failure in failures:
        step = keeps_failing(start("1. t()", tools=[tool]), failure).outcome.steps[1]
        assert (step.attempts, step.status) == (attempts, status), failure


def test_a_write_in_doubt_fails_the_run_even_if_optional():
    run = start("1. send()\n2. send(optional($1, 'fallback'))")
    run.fail(1, Failure.TIMEOUT)
    assert (run.outcome.status, run.statuses) == ("FAILED", ["UNKNOWN", "NOT_STARTED"])
    assert run.outcome.error == "step 1 (send) may or may not have happened: out of order"


@pytest.mark.parametrize(
    ("last", "status"), [(Failure.NOT_APPLIED, "UNKNOWN"), (Failure.PERMANENT, "FAILED")]
)
def test_only_the_tools_last_word_clears_an_earlier_attempts_doubt(last, status):
    run = start("1. send()", tools=[write("send", keyed=True, retries=1)])
    first = run.call(1)
    run.fail(1, Failure.ERROR)
    run.wait(1000)
    assert run.call(1).in_doubt and run.call(1).idempotency_key == first.idempotency_key
    run.fail(1, last)
    assert run.statuses == [status]


def test_a_retry_waits_as_long_as_it_is_told_unless_the_run_cannot():
    run = start("1. send()")
    run.fail(1, Failure.NOT_APPLIED, retry_after_ms=5000)
    run.wait(4999)
    assert not run.pending
    run.wait(1)
    run.fail(1, Failure.NOT_APPLIED, retry_after_ms=3_600_000)
    assert run.outcome.error.endswith("the run would time out in the 3,600,000 ms it must wait")


def test_a_call_whose_batch_failed_runs_alone_at_once_and_at_no_cost_in_retries():
    run = start("1. send()", tools=[write("send", retries=0)])
    run.fail(1, Failure.BATCH)
    assert run.call(1).alone
    assert run.run_tools().statuses == ["SUCCESS"]


def test_a_fallback_follows_the_last_retry_and_has_retries_of_its_own():
    tools = [read("main", retries=1, fallback="second"), read("second", fallback="echo")]
    run = keeps_failing(start("1. main(7)", tools=tools), Failure.ERROR, {"main", "second"})
    outcome = run.run_tools().outcome
    assert (outcome.answer, run.called) == (7, ["main 7"] * 2 + ["second 7"] * 3 + ["echo 7"])
    assert (outcome.steps[1].fallback, outcome.steps[1].attempts) == ("echo", 6)
    assert outcome.notes == ["step 1: main failed, so the call went to echo"]


def test_an_unavailable_tool_falls_back_at_once_and_never_in_a_circle():
    tools = [read("a", retries=0, fallback="b"), read("b", retries=0, fallback="a")]
    run = keeps_failing(start("1. a()", tools=tools), Failure.UNAVAILABLE)
    assert (run.called, run.statuses) == (["a", "b"], ["FAILED"])


def test_a_read_never_falls_back_on_a_write():
    run = start("1. main()", tools=[read("main", retries=0, fallback="send")])
    assert keeps_failing(run, Failure.ERROR).called == ["main"]


@pytest.mark.parametrize("idempotent", [False, True])
def test_an_effect_in_doubt_never_falls_back(idempotent):
    profile = {"idempotent": idempotent, "effects": True, "retries": 0}
    tools = [read("main", fallback="spare", **profile), read("spare", **profile)]
    run = keeps_failing(start("1. main()", tools=tools), Failure.ERROR)
    assert (run.called, run.statuses) == (["main"], ["UNKNOWN"])


def test_a_fallback_in_doubt_is_the_tool_that_the_error_names():
    run = start("1. main()", tools=[write("main", retries=0, fallback="send")])
    run.fail(1, Failure.NOT_APPLIED)
    run.fail(1, Failure.ERROR, "down")
    assert run.outcome.error == "step 1 (send) may or may not have happened: down"


def test_a_stale_result_is_noted():
    run = start("1. echo()")
    run.succeed(1, "old", cached="stale")
    assert run.outcome.steps[1].cached == "stale"
    assert run.outcome.notes == ["step 1: echo is down, so its result is stale"]


def test_a_read_that_nobody_serves_falls_back_or_fails():
    run = start("1. main()", tools=[read("main", fallback="echo")], unserved_timeout_ms=2000)
    assert [check.tool for check in only(CheckServed, run.wait(1000))] == ["main"]
    run.log(Unserved, tool="main")
    run.log(Unserved, tool="echo")
    assert run.called == ["main", "echo"]
    assert run.outcome.error.endswith("no executor serves echo; start one for the app shop")


def test_a_write_that_nobody_serves_fails_only_once_the_ledger_has_taken_it_back():
    run = start("1. send()")
    assert only(RevokeWrite, run.log(Unserved, tool="send")) and not run.ended
    run.fail(1, Failure.REVOKED)
    assert run.statuses == ["FAILED"] and "no executor serves send" in run.outcome.error
