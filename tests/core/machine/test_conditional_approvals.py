"""Approvals that ask only when a condition holds, and approvers who change arguments."""

import pytest

from parl_core.machine.approvals import ask_first
from parl_schemas.messages import Call
from parl_schemas.outcomes import RecordedCall
from parl_schemas.records import Failure
from tests.core.machine.driver import ask, start, write

PARAMETERS = {
    "type": "object",
    "additionalProperties": False,
    "properties": {
        "value": {"type": "integer", "default": 5000},
        "share": {"type": "number"},
        "price": {"type": "string", "format": "decimal"},
        "to": {"type": "object", "properties": {"tier": {"type": "string"}}},
        "note": {},
    },
}


def wire(approval="$value > 1000", **keys):
    return write("wire", parameters=PARAMETERS, approval=approval, **keys)


@pytest.mark.parametrize(
    ("condition", "args", "waits"),
    [
        ("$value > 1000", {"value": 1000}, False),
        ("$value > 1000", {"value": 1001}, True),
        ("$value > 1000", {"value": "900"}, False),
        ("$value > 1000", {"value": "2000"}, True),
        ("$value > 1000", {}, True),
        ("$share > 0.5", {"share": 0.25}, False),
        ("$note > 0.5", {"note": 0.25}, False),
        ("$price > 100", {"price": "99.50"}, False),
        ("$price > 100", {"price": "100.01"}, True),
        ('$to.tier in ["new", "$5"] or $value < 0', {"to": {"tier": "gold"}}, False),
        ("len($note) > 2", {"note": [1, 2, 3]}, True),
    ],
)
def test_the_condition_sees_the_values_that_the_tool_would_get(condition, args, waits):
    assert ask_first(wire(condition), args) == (waits, None)


@pytest.mark.parametrize("args", [{}, {"note": None}, {"note": "many"}])
def test_a_call_waits_if_the_condition_cannot_be_evaluated(args):
    waits, cause = ask_first(wire("$note > 3"), args)
    assert waits and "can't be evaluated" in cause


def test_only_the_calls_for_which_it_holds_wait_and_a_for_waits_whole():
    run = start("1. wire(5)\n2. wire(2000)\n3. for $n in [1, 3000]: wire($n)", tools=[wire()])
    assert (run.called, run.statuses) == (["wire 5"], ["RUNNING", "WAITING", "WAITING"])
    assert not run.call(1).care.approval
    run.decide(2)
    assert run.call(2).care.approval


def test_an_executor_for_which_it_holds_makes_the_step_wait_at_no_cost_in_attempts():
    run = start("1. wire(5)", tools=[wire(retries=0)])
    entry = run.machine.catalogs.latest.split("+")[-1]
    run.fail(1, Failure.UNAVAILABLE, entry=entry, needs_approval=True)
    assert run.outcome.steps[1].awaits_approval and not run.pending
    run.decide(1)
    assert run.run_tools().outcome.steps[1].attempts == 1


def test_two_versions_ask_whenever_either_would():
    merged = wire("$value > 1000").with_safeguards_of(wire("$value < 0"))
    assert [ask_first(merged, {"value": value})[0] for value in (-1, 5, 2000)] == [1, 0, 1]
    assert wire().with_safeguards_of(wire(True)).profile.approval is True


def test_the_changed_arguments_run_and_are_undone_and_both_versions_are_kept():
    run = start('1. wire(2000, note="n")\n2. broken($1)', tools=[wire(undo="unbook")])
    run.decide(1, args=[{"value": 900}], by="Ida")
    assert run.call(1).args == {"value": 900, "note": "n"}
    step = run.run_tools().outcome.steps[1]
    assert (step.status, step.decided_by) == ("UNDONE", "Ida")
    assert (step.args["value"], step.original_args["value"]) == (900, 2000)
    assert run.sent(Call)[-1].args["args"] == step.args


@pytest.mark.parametrize("changes", [[{"value": "a lot"}], [{"valeu": 1}], [{}, {}]])
def test_a_decision_with_changes_that_do_not_fit_is_ignored(changes):
    run = start("1. wire(2000)", tools=[wire()])
    run.decide(1, args=changes)
    assert run.statuses == ["WAITING"]


@pytest.mark.parametrize("again", [2000, 900])
def test_a_replan_that_repeats_a_changed_write_in_either_form_does_not_make_it(again):
    run = ask("1. wire(2000)\n2. join()", tools=[wire()])
    run.decide(1, args=[{"value": 900}])
    assert run.run_tools().request.steps[1].args == {"value": 900}
    run.converse(f"Replan: again\n2. wire({again})\n3. finish($2)")
    assert (run.called, run.outcome.answer) == (["wire 900"], 900)


def test_a_rerun_finds_a_changed_write_by_what_its_plan_asks_for():
    made = RecordedCall(tool="wire", args={"value": 9}, output=9, original_args={"value": 2000})
    run = start("1. wire(2000)", tools=[wire()], reuse=[made])
    assert (run.called, run.outcome.answer) == ([], 9)
