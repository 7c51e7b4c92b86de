"""A secret argument reaches its tool, and no event, error or notice."""

from parl_core.machine.commands import StartChild
from parl_schemas.messages import Notice
from parl_schemas.records import Watch
from tests.core.machine.driver import agent, ask, start, write
from tests.core.machine.moves import call, finish, start_agent

SECRET = "hunter2-hunter2"
LOGIN = [write("login", secret=["value"]), write("wire", secret=["value"], approval=True)]


def watched(run):
    run.log(Watch, reply_to="reader", want="events")
    return run


def shown(run):
    """All that a person or a webhook has been sent."""
    return str([run.events_sent_to("reader"), run.events, run.sent(Notice), run.outcome.error])


def test_the_call_has_the_secret_and_an_error_that_quotes_it_is_masked():
    run = watched(start(f"1. login('{SECRET}')", tools=LOGIN, notices=True))
    assert (run.call(1).args, run.call(1).secrets) == ({"value": SECRET}, [SECRET])
    run.fail(1, error=f"{SECRET} is wrong")
    assert run.outcome.error.endswith("*** is wrong") and SECRET not in shown(run)
    assert (run.outcome.secrets, run.outcome.steps[1].secret) == ([SECRET], ["value"])


def test_a_waiting_step_shows_no_secret_and_its_notice_has_no_hash_to_guess_from():
    run = watched(start(f"1. wire('{SECRET}')", tools=LOGIN, notices=True))
    waiting = run.events_sent_to("reader")[-1]
    assert (waiting.args, run.sent(Notice)[0].args_hash) == ({"value": "***"}, None)
    run.decide(1, args_hash=waiting.args_hash)
    assert run.called == [f"wire {SECRET}"]


def test_a_result_is_secret_from_the_moment_that_a_later_step_is_to_take_it_as_one():
    run = watched(start("1. echo()\n2. echo()\n3. login($1) after $2", tools=LOGIN))
    run.succeed(1, SECRET)
    run.fail(2, error=f"saw {SECRET}")
    assert "saw ***" in shown(run) and SECRET not in shown(run)


def test_a_cause_is_withheld_while_the_plan_may_yet_name_a_secret():
    run = watched(start(streamed=True, tools=LOGIN))
    run.says("1. echo()\n", end=None)
    run.fail(1, error=f"saw {SECRET}")
    run.says(f"2. login('{SECRET}')")
    assert run.run_tools().ended and SECRET not in shown(run)


def test_a_secret_that_straddles_two_pieces_of_the_answer_is_masked():
    run = watched(ask(f"1. login('{SECRET}')\n2. join()", tools=LOGIN))
    run.says(f"It is {SECRET[:5]}", end=None)
    run.says(f"{SECRET[5:]}.")
    assert [e.text for e in run.events_sent_to("reader") if e.kind == "text"] == ["It is ***."]


def test_an_agents_log_waits_until_its_secrets_are_known():
    run = watched(start_agent(tools=LOGIN))
    run.replies({"op": "log", "text": f"got {SECRET}"}, call(1, "echo"))
    run.run_tools().replies(call(2, "login", SECRET))
    run.run_tools().replies(finish())
    assert run.outcome.agent.log == "got ***" and SECRET not in shown(run)


def test_secrets_pass_from_a_parent_to_its_child_and_back():
    run = start(f"1. login('{SECRET}')\n2. helper()", tools=LOGIN, agents=[agent()])
    assert run.sent(StartChild)[0].submit.secrets == [SECRET]
    child = run.child()
    child.replies(call(1, "login", "the child's own"))
    child.run_tools().replies(finish())
    run.hears_from(child)
    assert run.run_tools().outcome.secrets == [SECRET, "the child's own"]
