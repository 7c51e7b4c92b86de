"""Each way for a run to fail gives its own code."""

import re

import pytest

from parl_schemas.outcomes import ErrorCode
from parl_schemas.records import Cancel, Failure, Unserved
from tests.core.machine.driver import agent, ask, start
from tests.harness.fleet import ROOT


def after(run, action):
    action(run)
    return run


CASES = {
    "step_failed": lambda: start("1. broken()").run_tools(),
    "write_in_doubt": lambda: after(start("1. send()"), lambda run: run.fail(1, Failure.LOST)),
    "bad_request": lambda: start(agent="nobody"),
    "bad_plan": lambda: start("1. missing()"),
    "bad_answer": lambda: ask("1. echo(1)", " "),
    "model_failed": lambda: after(ask(), lambda run: run.says(end="error", error="503")),
    "too_many_replans": lambda: ask("1. echo(1)", "Replan: more\n2. echo(2)", max_replans=0),
    "stream_broken": lambda: after(start(streamed=True), lambda run: run.says(end="broken")),
    "agent_failed": lambda: after(start(agent="helper", agents=[agent()]), lambda r: r.replies()),
    "unserved": lambda: after(
        start(agent="helper", agents=[agent()]), lambda run: run.log(Unserved, tool="parl.turns")
    ),
    "limit": lambda: start("1. for $n in [1, 2, 3]: echo($n)", max_steps=2),
    "timed_out": lambda: after(start("1. echo(1)", business_timeout_ms=5), lambda run: run.wait(9)),
    "data_lost": lambda: after(
        start("1. echo(1)"), lambda run: run.log(Cancel, error="gone", error_code="data_lost")
    ),
}


@pytest.mark.parametrize("code", CASES)
def test_a_failure_has_its_code(code):
    outcome = CASES[code]().outcome
    assert (outcome.status, outcome.error_code) == ("FAILED", code)


def test_a_run_that_succeeds_or_is_cancelled_has_none():
    cancelled = after(start("1. echo(1)"), lambda run: run.log(Cancel))
    for run in (start("1. echo(1)").run_tools(), cancelled):
        assert run.ended and run.outcome.error_code is None


def test_a_failed_write_gives_the_code_though_the_model_then_fails_too():
    run = ask('1. send("bad")')
    run.says(end="error", error="503")
    assert run.outcome.error_code == "step_failed"
    assert run.outcome.error == "line 1: step 1 (send) failed: out of order; 503"


def test_the_reference_lists_every_code():
    text = (ROOT / "docs/reference/cli.md").read_text().partition("### Error codes")[2]
    first_cells = "".join(re.findall(r"(?m)^\| (.*?) \|", text.partition("\n#")[0]))
    assert set(re.findall(r"`(\w+)`", first_cells)) == set(ErrorCode)
