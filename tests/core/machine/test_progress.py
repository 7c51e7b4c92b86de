"""What a running tool emits, as events."""

from parl_schemas.records import Failure, Progress
from tests.core.machine.driver import read, start


def emit(run, value, attempt=1, size=1):
    run.log(Progress, call="1", attempt=attempt, value=value, size=size)


def emitted(run):
    return [(e.step, e.tool, e.attempt, e.value) for e in run.events if e.kind == "progress"]


def test_only_the_attempt_that_is_running_is_heard():
    run = start("1. echo()\n2. echo() after $1")
    emit(run, "first")
    run.fail(1, Failure.ERROR)
    emit(run, "late")
    run.wait(1000)
    emit(run, "later")
    emit(run, None, attempt=2)
    run.succeed(1)
    emit(run, "last", attempt=2)
    assert emitted(run.run_tools()) == [(1, "echo", 1, "first"), (1, "echo", 2, None)]


def test_secrets_are_masked():
    run = start('1. login("hunter2")', tools=[read("login", secret=("value",))])
    emit(run, {"using": "hunter2"})
    run.succeed(1)
    assert emitted(run) == [(1, "login", 1, {"using": "***"})]


def test_past_the_limit_events_are_dropped_and_the_run_goes_on():
    run = start("1. echo()")
    for number in range(3):
        emit(run, number, size=7_000_000)
    run.run_tools()
    assert [event[3] for event in emitted(run)] == [0, 1] and run.outcome.status == "SUCCESS"
    assert run.outcome.notes == ["progress events stop at 16,000,000 bytes"]
