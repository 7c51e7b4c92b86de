"""A run that goes past a limit fails, and its error names the setting."""

import pytest

from parl_schemas.tenants import Policy
from tests.core.machine.driver import read, start
from tests.core.machine.moves import call, finish, start_agent

CHAIN = "1. echo(1)\n2. echo($1)\n3. echo($2)\n4. echo($3)"
LOOP = "1. for $x in [1, 2, 3, 4, 5]: echo($x)"


@pytest.mark.parametrize(
    ("plan", "setting", "needed", "error"),
    [
        (CHAIN, "dag_max_depth", 4, "line 4: step 4 (echo) is 4 steps deep"),
        (CHAIN, "max_steps", 4, "line 4: step 4 (echo) takes the run past"),
        (LOOP, "max_steps", 6, "line 1: step 1 (echo) takes the run past"),
    ],
)
def test_a_plan_may_reach_a_limit_but_not_pass_it(plan, setting, needed, error):
    assert start(plan, **{setting: needed}).run_tools().outcome.status == "SUCCESS"
    outcome = start(plan, **{setting: needed - 1}).run_tools().outcome
    assert outcome.error.startswith(error) and f"({setting})" in outcome.error


def test_a_requests_limits_come_before_the_fleets_and_a_tools_own_before_both():
    tools, limits = [read("quick", timeout_ms=5)], {"tool_timeout_ms": 70}
    run = start("1. echo()\n2. quick()", tools=tools, limits=limits, tool_timeout_ms=900)
    assert [call.timeout_ms for call in run.pending] == [70, 5]


def test_a_value_counts_each_time_it_is_used_and_a_run_that_is_too_large_sends_no_more():
    plan = "1. echo()\n" + "".join(f"{n}. echo($1)\n" for n in range(2, 30))
    run = start(plan, max_run_bytes=1_000_000)
    run.succeed(1, "x" * 100_000)
    assert "over the limit of 1,000,000 bytes (max_run_bytes)" in run.outcome.error
    assert run.called == ["echo"]


def test_the_outcome_of_a_run_that_is_too_large_keeps_a_writes_result_but_no_large_reads():
    run = start("1. send()\n2. echo()", max_run_bytes=1000)
    run.succeed(1, "w" * 600)
    run.succeed(2, "r" * 600)
    assert [step.output for step in run.outcome.steps.values()] == ["w" * 600, None]


def test_a_tenant_has_only_its_own_tools():
    run = start("1. send()", tenants={"*": Policy(tools=("echo",))})
    assert "no tool named send" in run.outcome.error and not run.called


def test_an_agents_steps_are_capped():
    run = start_agent(max_steps=2)
    run.replies(*(call(id, "send") for id in range(3)))
    assert "went past the limit of 2 steps (max_steps)" in run.outcome.error and not run.called


def test_an_agents_log_is_cut():
    run = start_agent()
    run.replies({"op": "log", "text": "x" * 70_000}, finish())
    assert len(run.outcome.agent.log) == 64_000
    assert run.outcome.notes == ["the agent's log was cut at 64,000 characters"]
