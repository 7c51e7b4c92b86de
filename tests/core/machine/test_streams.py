"""The streams that a run reads: a plan from a client or a model, and the joiner's answer."""

import pytest

from parl_schemas.messages import PlanRequest
from parl_schemas.outcomes import Usage
from parl_schemas.records import Cancel, RequestOptions, Resume
from tests.core.machine.driver import ask, only, start

FORECAST = RequestOptions(output_schema={"type": "object", "required": ["temp"]})


def texts(run, kind="text"):
    return [event.text for event in run.events if event.kind == kind]


def test_a_question_is_planned_run_and_answered():
    run = ask()
    run.says("1. echo(1)\n2. ec", end=None)
    assert run.running == [1]
    run.says("ho(2)\n3. join()", usage=Usage(prompt_tokens=100, completion_tokens=9))
    assert [step.output for step in run.run_tools().request.steps.values()] == [1, 2]
    run.says("Oslo ", end=None)
    run.says("is colder.", usage=Usage(prompt_tokens=50, completion_tokens=2))
    assert [request.kind for request in run.sent(PlanRequest)] == ["plan", "join"]
    assert (run.outcome.answer, texts(run)) == ("Oslo is colder.", ["Oslo ", "is colder."])
    assert run.outcome.usage == Usage(model_calls=2, prompt_tokens=150, completion_tokens=11)


def test_finish_needs_no_joiner_unless_what_it_needs_failed():
    outcome = ask("1. echo(12)\n2. broken()\n3. finish($1)").outcome
    assert (outcome.answer, outcome.usage.model_calls) == (12, 1)
    run = ask("1. broken()\n2. finish($1)", "No station.")
    assert (run.outcome.status, run.outcome.answer) == ("SUCCESS", "No station.")
    assert run.request.steps[1].error == "out of order"


def test_a_model_may_answer_with_no_plan():
    run = ask()
    run.says("Hello", switch="answer")
    assert (run.outcome.answer, run.outcome.usage.model_calls) == ("Hello", 1)


def test_a_repeated_piece_a_second_stream_and_an_old_round_are_ignored():
    run = ask()
    run.says("1. echo(1)\n", end=None)
    assert run.says("1. echo(1)\n", seq=0) == []
    assert run.says("1. echo(2)\n", seq=0, stream="another planner's") == []
    assert run.says("1. echo(3)\n", seq=1, round=0) == []
    run.says("2. finish($1)", seq=1)
    assert (run.run_tools().outcome.answer, run.called) == (1, ["echo 1"])


BREAKS = {
    "cut": lambda run: run.says(end="broken"),
    "gap": lambda run: run.says("x", seq=7),
    "silence": lambda run: run.wait(5000),
    "resume": lambda run: run.log(Resume),
}


@pytest.mark.parametrize("how", BREAKS)
def test_a_broken_stream_is_asked_again_and_finished_calls_are_kept(how):
    run = ask()
    run.says('1. echo("Oslo")\n2. send()\n3. ec', end=None)
    (again,) = only(PlanRequest, BREAKS[how](run.run_tools()))
    assert (again.kind, again.round) == ("plan", 2)
    run.converse('1. echo("Rome")\n2. echo(value="Oslo")\n3. finish([$1, $2])')
    assert (run.outcome.answer, run.called) == (["Rome", "Oslo"], ["echo Oslo", "echo Rome"])
    assert [event.withdrawn for event in run.events if event.kind == "restart"] == [[1, 2]]


def test_a_heartbeat_keeps_a_stream_alive():
    run = ask()
    for _ in range(3):
        run.wait(4999)
        run.says(end=None)
    assert run.request.round == 1


def test_a_stream_is_asked_for_only_so_often_but_a_resume_does_not_count():
    run = ask(plan_attempts=2)
    run.says(end="broken")
    run.log(Resume)
    assert not run.ended
    run.says(end="broken", error="reset")
    assert run.outcome.error == "reset (after 2 attempts)"


def test_a_run_with_no_planner_says_how_to_start_one():
    run = ask()
    run.wait(20_000)
    assert run.outcome.error.startswith("no planner answered; start one with `parl serve planner`")


def test_an_answer_that_breaks_off_is_withdrawn_and_asked_for_again():
    run = ask("1. echo(1)\n2. join()")
    run.says("Half", end="broken", error="reset")
    assert (run.converse("Whole.").outcome.answer, texts(run, "restart")) == ("Whole.", ["reset"])


def test_an_answer_at_the_token_limit_is_kept_with_a_note():
    run = ask("1. join()")
    run.says("It is", end="length")
    assert run.outcome.answer == "It is"
    assert run.outcome.notes == ["the answer was cut off at the model's token limit"]


def test_an_empty_answer_fails_the_run():
    assert ask("1. join()", " ").outcome.error == "the model gave an empty answer"


def test_a_cancel_stops_the_model():
    assert [request.kind for request in only(PlanRequest, ask().log(Cancel))] == ["stop"]


def test_an_answer_that_does_not_fit_goes_to_the_joiner_and_then_back_to_it():
    run = ask("1. echo(12)\n2. finish($1)", "{}", brief=FORECAST)
    assert "'temp' is a required property" in run.request.rejected.problems[0]
    assert run.converse('```json\n{"temp": 12}\n```').outcome.answer == {"temp": 12}


def test_a_given_plan_whose_answer_does_not_fit_fails():
    error = start("1. finish(1)", brief=FORECAST).outcome.error
    assert error.startswith("the answer does not fit output_type")


def test_a_clients_broken_stream_fails_the_run_and_starts_no_write():
    run = start(streamed=True)
    run.says("1. send()\n", end="broken", error="it went away")
    assert (run.outcome.error, run.called) == ("the plan's stream broke: it went away", [])


def test_a_client_may_begin_its_plan_again_and_its_old_stream_is_then_ignored():
    run = start(streamed=True)
    run.says("1. echo(1)\n", end=None)
    run.says("1. echo(1)\n", end=None, stream="new", seq=0)
    assert run.says("2. send()", seq=1) == []
    run.says("2. finish($1)", stream="new", seq=1)
    assert (run.run_tools().outcome.answer, run.called) == (1, ["echo 1"])


def test_a_draft_before_a_lone_think_end_writes_nothing():
    run = start("1. send(1)\n2. nope()\n</think>\n1. echo(50)").run_tools()
    assert (run.outcome.answer, run.called) == (50, ["echo 50"])
