"""What the machine does for an agent from `App.add_agent`: its calls, text, tokens and messages."""

from parl_schemas.agents import ThreadMessages
from parl_schemas.outcomes import Usage
from parl_schemas.records import Failure, Progress
from tests.core.machine.driver import read, write
from tests.core.machine.moves import call, finish, start_app_agent

TOOLS = [read("helper.model", agent="helper"), write("helper.pay", agent="helper", retries=0)]


def start(*more):
    return start_app_agent({"framework": "any"}, tools=[*TOOLS, *more])


def says(run, step, *pieces):
    sent = run.call(step)
    for number, text in enumerate(pieces):
        run.log(Progress, call=sent.call, attempt=sent.attempt, value=text, piece=number)


def text_events(run):
    return [
        e.text if e.kind == "text" else "|" for e in run.events if e.kind in ("text", "restart")
    ]


def test_a_call_is_sent_again_with_the_turns_and_that_is_no_retry():
    run = start()
    run.replies(call(1, "helper.pay", 5))
    assert (run.call(1).agent, run.call(1).turn) == ("helper", None)
    run.fail(1, Failure.UNAVAILABLE, None, needs_turns=True)
    assert [logged.tool for logged in run.call(1).turn.calls] == ["helper.pay"]
    run.succeed(1, "paid", details={"more": 1}, usage=Usage(1, 7, 2))
    assert run.turn.event["results"] == [{"id": 1, "output": "paid", "details": {"more": 1}}]
    assert (run.outcome.steps[1].attempts, run.outcome.usage) == (1, Usage(1, 7, 2))


def test_the_text_since_the_last_restart_is_the_answer():
    for answer, ending in (("It is.", []), ({"late": True}, ["|", '{"late": true}'])):
        run = start()
        run.replies(call(1, "helper.model"))
        says(run, 1, "It ", "wa")
        says(run, 1, "It ", "is.")  # A new process has begun the same attempt again.
        run.succeed(1)
        run.replies(finish(answer))
        assert text_events(run) == ["It ", "wa", "|", "It ", "is.", *ending]


def test_text_is_held_back_only_if_the_agent_itself_has_a_secret_argument():
    for owner, expected in (("helper", ["ab"]), (None, ["a", "b"])):
        run = start(read("login", agent=owner, secret=["value"]))
        run.replies(call(1, "helper.model"))
        says(run, 1, "a", "b")
        run.succeed(1)
        run.replies(finish("ab"))
        assert text_events(run) == expected


def test_its_messages_wait_in_a_snapshot_for_a_write_that_is_still_out():
    run, messages = start(), ThreadMessages(framework="any", items=[{"role": "user"}])
    run.replies(call(1, "helper.pay"), call(2, "helper.model"))
    run.succeed(2)
    run.replies(finish("done"), messages=messages)
    run.succeed(1)
    assert (run.outcome.status, run.outcome.agent.messages) == ("SUCCESS", messages)
