"""`ask_user`: a step that waits for a person's answer."""

import pytest

from parl_schemas.messages import Notice
from parl_schemas.records import Cancel, RequestOptions
from parl_schemas.tenants import Policy
from tests.core.machine.driver import agent, ask, read, start
from tests.core.machine.moves import call, start_agent

WHICH = '1. ask_user("Which?", choices=["a", 2])'


def test_the_rest_of_the_plan_goes_on_and_the_clock_stops():
    run = start(f"{WHICH}\n2. echo(5)\n3. send($1)", business_timeout_ms=1000).run_tools()
    run.wait(60_000)
    assert (run.outcome.status, run.statuses) == ("WAITING", ["WAITING", "SUCCESS", "NOT_STARTED"])
    assert run.outcome.steps[1].waits_for == "answer" and not run.outcome.steps[1].awaits_approval
    run.respond(1, 2, by="Ida")
    assert run.run_tools().outcome.answer == 2 and run.outcome.steps[1].decided_by == "Ida"


@pytest.mark.parametrize(
    ("limit", "wrong", "right"),
    [('choices=["a", 1.5]', "b", 1.5), ('schema={"type": "integer", "minimum": 1}', 0, 3)],
)
def test_only_an_answer_that_fits_counts_and_only_the_first(limit, wrong, right):
    run = start(f'1. ask_user("How many?", {limit})\n2. echo($1)')
    run.respond(1, wrong)
    assert run.statuses[0] == "WAITING"
    run.respond(1, right)
    run.respond(1, wrong)
    assert run.run_tools().outcome.answer == right


def test_it_notifies_and_times_out_as_an_approval_does():
    run = start(WHICH, notices=True, approval_timeout_ms=500)
    (notice,) = run.sent(Notice)
    assert (notice.kind, notice.waits_for, notice.step) == ("approval", "answer", 1)
    run.wait(500)
    assert "nobody answered it within 500 ms" in run.outcome.error


def test_a_refusal_fails_the_step_and_a_cancel_ends_it():
    run = start(f'{WHICH}\n2. ask_user("And?")')
    run.respond(1, refusal="no")
    run.log(Cancel)
    assert run.statuses == ["FAILED", "CANCELLED"]


def test_each_item_of_a_for_has_its_own_answer():
    run = start('1. for $city in ["Oslo", "Rome"]: ask_user("Visit ${city}?")')
    run.respond("1.1", "no")
    assert [item.waits_for for item in run.outcome.steps[1].items] == ["answer", None]
    run.respond("1.0", "yes")
    assert run.outcome.answer == ["yes", "no"]
    assert sum(event.status == "WAITING" for event in run.events) == 1


def test_nobody_is_asked_for_a_plan_that_may_yet_be_withdrawn():
    run = start(streamed=True)
    run.says(f"{WHICH}\n", end=None)
    assert run.statuses == ["NOT_STARTED"]
    run.says("2. finish($1)")
    assert run.statuses == ["WAITING"]


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        ('1. send(ask_user("Which?"))', "asks a person, so it can't be nested"),
        ('1. ask_user("Which?", schema={"type": "number?"})', "is not a JSON Schema"),
        ('1. ask_user("Which?", choices=[])', "wrong arguments"),
    ],
)
def test_a_question_that_could_never_be_answered_is_refused(plan, cause):
    assert cause in start(plan).outcome.error


@pytest.mark.parametrize(
    ("options", "may_ask"),
    [({}, False), ({"interactive": True}, True), ({"tools": ["ask_user"]}, True)],
)
@pytest.mark.parametrize("tools", [None, ("echo",), ("echo", "ask_user")])
def test_a_model_may_ask_only_if_somebody_is_there(options, may_ask, tools):
    tenants = {"default": Policy(tools=tools)}
    run = ask(f"{WHICH}\n2. join()", brief=RequestOptions(**options), tenants=tenants)
    assert (run.outcome.status == "WAITING") == may_ask
    assert may_ask or "no tool named ask_user" in run.request.rejected.problems[0]


def test_an_agent_may_ask_whatever_its_tools():
    run = start_agent(agents=[agent(tools=["echo"])])
    run.replies(call(1, "ask_user") | {"args": {"question": "Which?"}})
    run.respond(1, "that")
    assert run.turn.event["results"] == [{"id": 1, "output": "that"}]


def test_a_users_tool_keeps_the_name():
    run = ask("1. ask_user(7)\n2. finish($1)", tools=[read("ask_user")])
    assert (run.called, run.outcome.answer) == (["ask_user 7"], 7)
