"""A call that is a run of its own: another agent, or an agent's question to the model."""

from parl_core.machine.commands import LookUpOutcome, StartChild
from parl_schemas.records import Cancel, ChildEnded, Failure, Resume
from tests.core.machine.driver import agent, only, start
from tests.core.machine.moves import call, finish, sleep, start_agent

CALL_HELPER = {"op": "agent", "id": 1, "name": "helper", "intent": {}}


def parent_of(plan="1. helper()", **options):
    return start(plan, agents=[agent()], **options)


def child_that_made(parent, *calls):
    """Its agent made the calls one after another, and has been sent its next turn."""
    child = parent.child()
    for id, (tool, value) in enumerate(calls):
        child.replies(call(id, tool, value))
        child.run_tools()
    return child


def test_a_plan_calls_an_agent_as_a_tool():
    run = parent_of("1. helper(order=7)", context={"user": "ida"})
    child = run.child()
    assert child.turn.event["intent"] == {"order": 7}
    child.replies(call(1, "echo"))
    assert child.call(1).context == {"user": "ida"}
    child.run_tools().replies(finish("done"))
    run.hears_from(child)
    assert (run.outcome.answer, run.outcome.steps[1].run) == ("done", child.request_id)


def test_a_loop_starts_a_child_for_each_item_at_once():
    submits = [c.submit for c in parent_of("1. for $n in [1, 2]: helper(n=$n)").sent(StartChild)]
    assert [submit.intent for submit in submits] == [{"n": 1}, {"n": 2}]
    assert submits[0].request_id != submits[1].request_id


def test_a_child_is_asked_for_ever_more_seldom_and_always_under_one_name():
    run = parent_of()
    assert [len(only(StartChild, run.wait(10_000))) for _ in range(7)] == [1, 0, 1, 0, 0, 0, 1]
    assert only(StartChild, run.log(Resume))
    assert len({command.submit.request_id for command in run.sent(StartChild)}) == 1


def test_a_child_that_has_ended_tells_its_parent_again_from_the_store():
    run = parent_of()
    child = run.child()
    child.replies(finish())
    submit = run.sent(StartChild)[0].submit
    assert child.apply(submit) == [LookUpOutcome("default", child.request_id, submit.parent)]


def test_only_the_calls_own_child_is_heard_and_only_once():
    run = parent_of("1. helper()\n2. send($1)")
    child = run.child()
    child.replies(finish("right"))
    stranger = ChildEnded.of(child.outcome, child.outcome.parent)
    assert run.apply(stranger.model_copy(update={"child": "another", "answer": "wrong"})) == []
    run.hears_from(child)
    assert run.hears_from(child) == [] and run.called == ["send right"]


def test_a_child_that_fails_is_an_error_of_its_call():
    run = parent_of()
    child = run.child()
    child.replies(fault="panic", error="oh no")
    run.hears_from(child)
    assert run.outcome.status == "FAILED" and "oh no" in run.outcome.steps[1].error


def test_a_child_with_a_write_in_doubt_is_in_doubt():
    run = parent_of()
    child = run.child()
    child.replies(call(1, "send"))
    child.fail(1, Failure.ERROR)
    run.hears_from(child)
    assert (run.outcome.status, run.statuses) == ("FAILED", ["UNKNOWN"])
    assert child.request_id in run.outcome.steps[1].error


def test_a_cancel_passes_to_the_child_and_waits_for_its_undo():
    run = parent_of()
    child = child_that_made(run, ("book", 1))
    (command,) = only(StartChild, run.log(Cancel))
    assert not run.ended
    child.apply(command.cancel)
    run.hears_from(child.run_tools())
    assert (run.outcome.status, run.statuses) == ("CANCELLED", ["CANCELLED"])
    assert child.statuses == ["UNDONE"]


def test_a_parent_that_fails_undoes_what_its_finished_child_booked():
    run = parent_of("1. helper()\n2. broken() after $1")
    child = child_that_made(run, ("book", 1), ("book", 2))
    child.replies(finish())
    run.hears_from(child)
    run.fail(2)
    assert run.call(1).args["output"] == 2
    assert run.run_tools().statuses == ["UNDONE", "FAILED"]
    assert run.called == ["broken", "unbook", "unbook"]


def test_a_child_that_was_undone_in_part_still_counts_as_applied():
    run = parent_of("1. helper()\n2. broken() after $1")
    child = child_that_made(run, ("book", 1), ("send", 2))
    child.replies(finish())
    run.hears_from(child)
    step = run.run_tools().outcome.steps[1]
    assert (step.status, step.applied) == ("SUCCESS", True)


def test_a_child_gets_the_time_that_is_left_and_its_sleep_stops_the_parents_clock():
    run = parent_of("1. echo()\n2. helper() after $1\n3. echo($2)", business_timeout_ms=1500)
    run.wait(500)
    child = run.run_tools().child()
    assert run.sent(StartChild)[0].submit.limits == {"business_timeout_ms": 1000}
    child.replies(sleep(1, 5000))
    for driver in (run, child):
        driver.wait(5000)
    child.replies(finish())
    run.hears_from(child)
    run.wait(999)
    assert not run.ended
    run.wait(1)
    assert "timed out" in run.outcome.error


def test_runs_inside_one_another_have_a_limit():
    run = start_agent(max_agent_depth=3)
    for _ in range(3):
        run.replies(CALL_HELPER)
        run = run.child()
    assert not only(StartChild, run.replies(CALL_HELPER))
    assert "more than 3 deep (max_agent_depth)" in run.turn.event["results"][0]["error"]


def test_ask_only_has_the_model_answer_and_its_usage_is_the_parents():
    run = start_agent()
    run.replies({"op": "ask", "id": 1, "question": "Which colour?"})
    child = run.child()
    assert (child.request.kind, child.request.may_replan) == ("join", False)
    run.hears_from(child.converse("Blue."))
    assert run.turn.event["results"] == [{"id": 1, "output": "Blue."}]
    assert run.outcome.usage.model_calls == 1


def test_a_sub_question_is_planned_with_only_the_agents_tools():
    run = start_agent(agents=[agent(tools=["echo", "helper"])])
    run.replies({"op": "plan", "id": 1, "question": "Go"})
    child = run.child().converse("1. send(1)\n2. finish($1)", "1. echo(1)\n2. finish($1)")
    assert child.request.brief.tools == ["echo"]
    assert (child.outcome.answer, child.called) == (1, ["echo 1"])
