"""What the machine sends a plan in Python, and how far it trusts the replies."""

import pytest

from parl_core.machine.commands import PublishOutcome
from parl_schemas.agents import ReleaseInstance, Turn
from parl_schemas.catalog import AppEntry
from parl_schemas.masking import masked
from parl_schemas.records import Failure, Send, Unserved
from parl_schemas.tenants import Policy
from tests.core.machine.driver import read, start, write


def replies(run, *commands, **fields):
    return run.replies(*commands, program=run.turn.program, **fields)


def call(id, tool, value=1):
    return {"op": "call", "id": id, "tool": tool, "args": {"value": value}, "line": 1}


def end(**output):
    return {"op": "finish", "output": output}


def streaming(text, **options):
    run = start(streamed=True, **options)
    run.says(text, end=None, language="python")
    return run


def test_a_turn_has_whole_lines_and_only_the_tools_that_they_name():
    run = streaming("a = echo(1)\nsen")
    assert (run.turn.event["text"], list(run.turn.event["tools"])) == ("a = echo(1)\n", ["echo"])
    run.says("d(echo(2))", language="python")
    assert len(run.sent(Turn)) == 1
    replies(run)
    event = run.turn.event
    assert (event["text"], event["end"]) == ("send(echo(2))", True)
    assert {name: tool["kind"] for name, tool in event["tools"].items()} == {"send": "ordered"}


def test_a_long_program_is_sent_in_parts():
    run = start(code="x = 1\n" * 2000)
    while "end" not in run.turn.event:
        replies(run)
    assert [len(turn.event["text"]) for turn in run.sent(Turn)] == [3996, 3996, 3996, 12]


def test_the_machine_holds_a_write_that_comes_before_the_text_has_ended():
    run = streaming("send(1)\n")
    replies(run, call(1, "send"))
    assert run.called == []
    run.says(language="python")
    assert run.called == ["send 1"]


@pytest.mark.parametrize(
    "command",
    [
        call(1, "send"),
        {"op": "check", "tool": "send", "args": {}},
        {"op": "plan", "id": 1, "question": "Send it."},
        {"op": "agent", "id": 1, "name": "other", "intent": {}},
        {"op": "receive", "id": 1, "name": "note"},
        {"op": "finish", "output": 5},
        call(0, "echo"),
    ],
)
def test_a_program_can_do_only_what_its_tenant_s_plans_may(command):
    run = start(code="echo(send(1))", tenants={"default": Policy(tools=("echo",))})
    assert list(run.turn.event["tools"]) == ["echo"]
    replies(run, command)
    assert (run.outcome.error_code, run.called) == ("bad_plan", [])


def test_a_program_that_cannot_be_replayed_begins_again_and_repeats_no_write():
    run = start(code="send(echo(1))\nsend(2)")
    for step in (call(1, "echo"), call(2, "send")):
        replies(run, step)
        run.run_tools()
    replies(run, fault="diverged", error="it gave another reply")
    assert (run.turn.program, run.turn.turn, run.turn.event["end"]) == (2, 0, True)
    for step in (call(1, "echo"), call(2, "send"), call(3, "send", 2)):
        replies(run, step)
        run.run_tools()
    replies(run, end(value=7))
    assert (run.outcome.answer, run.called) == (7, ["echo 1", "send 1", "send 2"])


def test_a_late_reply_from_a_replaced_program_is_ignored():
    run = start(question="What now?")
    run.says("send(1)\n", end="broken", language="python")
    run.says("send(2)\n", language="python")
    run.says("send(3)\n", end="length", language="python", round=1, seq=1)
    run.replies(call(1, "send"), program=1)
    assert run.called == []


def test_a_program_that_is_replaced_frees_its_instance():
    run = start(question="What now?")
    run.says("echo(1)\n", end=None, language="python")
    run.says(end="broken", language="python")
    assert [release.program for release in run.sent(ReleaseInstance)] == [1]


def test_a_fallback_model_may_repair_a_program_in_another_spelling():
    run = start(question="What now?")
    run.says("send(1)\nboom", language="python")
    replies(run, call(1, "send"))
    run.run_tools()
    replies(run, end(error="boom", line=2))
    assert [made.tool for made in run.request.made] == ["send"]
    run.converse("1. send(1)\n2. finish($1)")
    assert (run.outcome.answer, run.outcome.language, run.called) == (1, None, ["send 1"])


def test_a_read_that_a_deploy_has_made_a_write_is_not_started_early():
    run = start(code="echo(1)\necho(2)")
    replies(run, call(1, "echo"), call(2, "echo", 2))
    entry = AppEntry(app="shop", tools=[write("echo")])
    run.machine.catalogs.add(entry.name, entry)
    for step in (1, 2):
        run.fail(step, Failure.UNAVAILABLE, entry=entry.name)
    assert (run.pending, run.turn.event["tools"]["echo"]["kind"]) == ([], "ordered")
    replies(run, call(1, "echo"))
    assert [sent.ledgered for sent in run.pending] == [True]


def test_a_secret_stays_out_of_a_program_s_text_errors_and_log():
    fields = {"type": "object", "properties": {"value": {"type": "string", "minLength": 20}}}
    run = start(
        code="log_in('hunter22')", tools=[read("log-in", parameters=fields, secret=["value"])]
    )
    check = {"op": "check", "tool": "log-in", "args": {"value": "hunter22"}, "line": 1}
    replies(run, {"op": "log", "text": "hunter22"}, check)
    assert run.outcome.error == "line 1: log-in got wrong arguments: value does not fit its schema"
    assert "hunter22" not in masked(run.outcome).model_dump_json() + run.outcome.printed


def test_a_program_takes_no_message_and_needs_an_executor():
    run = start(code="1")
    run.log(Send, name="note", message_id="m")
    run.log(Unserved, tool="parl.turns")
    (published,) = run.sent(PublishOutcome)
    assert published.outcome.error.startswith("no executor runs plans in Python")
    assert published.outcome.notes == []


def test_a_program_that_fails_before_it_uses_a_secret_does_not_show_it():
    run = start(code="c = 'hunter22'; log_in(int(c))", tools=[read("log_in", secret=["value"])])
    replies(run, {"op": "log", "text": "hunter22"}, end(error="ValueError: 'hunter22'", line=1))
    assert run.outcome.error.startswith("line 1: ValueError (not shown")
    assert "hunter22" not in run.outcome.printed
