"""`max_tokens`: the budget of a run and its children."""

from parl_core.machine.commands import Forward, StartChild
from parl_schemas.outcomes import Usage
from parl_schemas.records import RequestOptions
from tests.core.machine.driver import agent, ask, start

BUDGET = RequestOptions(max_tokens=100, model="fast")


def used(tokens):
    return {"usage": Usage(0, tokens - 1, 1)}


def test_each_request_is_told_what_is_left_and_work_stands_if_the_answer_does_not_fit():
    run = ask(brief=BUDGET)
    run.says("1. book(1)\n2. join()", **used(70))
    assert run.run_tools().request.tokens_left == 30
    run.says(end="error", out_of_tokens=True)
    outcome = run.outcome
    assert (outcome.error_code, outcome.answer_missing) == ("out_of_tokens", True)
    assert "its 100 tokens (max_tokens); it has used 70" in outcome.error
    assert (run.statuses, outcome.usage.model_calls) == (["SUCCESS"], 1)


def test_a_plan_that_passes_the_budget_makes_no_write_but_a_whole_answer_is_kept():
    run = ask(brief=BUDGET)
    run.says("1. send(1)\n2. finish($1)", **used(101))
    assert (run.outcome.error_code, run.called) == ("out_of_tokens", [])
    run = ask("1. echo(1)\n2. join()", brief=BUDGET)
    run.says("One.", **used(101))
    assert run.outcome.answer == "One."


def test_children_that_run_at_once_share_one_budget():
    run = start(agent="helper", agents=[agent()], brief=BUDGET)
    children = []
    run.replies(
        {"op": "plan", "id": 1, "question": "A?"}, {"op": "plan", "id": 2, "question": "B?"}
    )
    for command in run.sent(StartChild):
        run.commands.append(command)
        children.append(child := run.child())
        assert (child.request.brief.model, child.request.tokens_left) == ("fast", 100)
        child.says("1. echo(1)\n2. join()", **used(60))
    first, second = (child.sent(Forward)[0].record for child in children)
    run.apply(first)
    run.apply(first)
    assert not run.outcome.error
    run.apply(second)
    assert run.outcome.error_code == "out_of_tokens"
    assert all(command.cancel for command in run.sent(StartChild)[-2:])


def test_a_later_child_gets_what_is_left_and_an_agent_cannot_catch_its_running_out():
    run = start(agent="helper", agents=[agent()], brief=BUDGET)
    run.replies({"op": "ask", "id": 1, "question": "A?"})
    (child := run.child()).says("Yes.", **used(80))
    run.hears_from(child)
    run.replies({"op": "ask", "id": 2, "question": "B?"})
    child = run.child()
    assert child.request.tokens_left == 20
    child.says(end="error", out_of_tokens=True)
    run.hears_from(child)
    assert run.ended and "its 100 tokens (max_tokens); it has used 80" in run.outcome.error
