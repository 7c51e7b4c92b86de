"""What the machine does for an app's agents: their history, blocked turns and newer catalogs."""

from parl_core.machine.commands import CheckServed
from parl_schemas.agents import AgentVersion, ReleaseInstance, Turn
from parl_schemas.catalog import AppEntry
from parl_schemas.messages import Call
from parl_schemas.records import Cancel, Unserved
from tests.core.machine.driver import TOOLS, only, read
from tests.core.machine.moves import call, cancel, finish, start_app_agent


def test_a_replay_gets_every_call_even_one_that_was_cancelled_at_once():
    run = start_app_agent()
    run.replies(call(1, "send", "a"), call(2, "send", "b"), cancel(2))
    run.run_tools().replies(call(3, "echo", "c"))
    run.run_tools().replies(replay_from=0)
    assert run.called == ["send a", "echo c"] and run.turn.after == "digest 1"
    assert [(c.id, c.turn, c.args["value"], c.write, c.cancelled) for c in run.turn.calls] == [
        (1, 0, "a", True, None),
        (2, 0, "b", None, True),
        (3, 1, "c", None, None),
    ]
    assert [event["turn"] for event, _ in run.turn.earlier] == [0, 1]


def blocked(**options):
    run = start_app_agent(**options)
    run.replies(call(1, "book", "seat"))
    run.run_tools().replies(mismatch="it differs")
    return run


def test_a_blocked_run_waits_says_why_and_asks_again_at_growing_intervals():
    run = blocked(business_timeout_ms=1000)
    assert run.outcome.status == "WAITING" and "it differs" in run.outcome.error
    assert len(only(Turn, run.wait(2000))) == 4
    run.wait(3_600_000)
    assert len(only(Turn, run.wait(3_600_000))) == 120
    run.replies(mismatch="it differs")
    run.replies(finish("done"))
    assert (run.outcome.answer, run.outcome.error, run.called) == ("done", None, ["book seat"])
    assert [event.status for event in run.events if event.kind == "blocked"] == ["WAITING"]


def test_its_clock_goes_on_once_it_is_no_longer_blocked():
    run = blocked(business_timeout_ms=1000)
    run.wait(5000)
    run.replies(call(2, "echo"))
    assert not only(Turn, run.wait(999)) and run.outcome.status == "RUNNING"
    run.wait(1)
    assert run.outcome.error_code == "timed_out"


def test_a_blocked_run_can_be_cancelled_and_is_undone():
    run = blocked()
    (release,) = only(ReleaseInstance, run.log(Cancel))
    run.run_tools()
    assert (release.agent, run.outcome.status, run.statuses) == ("helper", "CANCELLED", ["UNDONE"])


def test_with_no_executor_a_new_run_fails_and_one_that_has_begun_waits():
    new = start_app_agent()
    assert [(c.app, c.tool) for c in only(CheckServed, new.wait(10_000))] == [("shop", "helper")]
    new.log(Unserved, tool="helper")
    assert new.outcome.error_code == "unserved"
    begun = start_app_agent()
    begun.replies(call(1, "book"))
    begun.run_tools().log(Unserved, tool="helper")
    assert (
        begun.outcome.status == "WAITING" and "no executor of the app shop" in begun.outcome.error
    )


def test_new_code_may_call_a_tool_that_came_after_the_run_began():
    run = start_app_agent({"tools": ["echo"]})
    version = AgentVersion(app="shop", tools=["audit"])
    newer = AppEntry(app="shop", tools=[*TOOLS, read("audit")], agents={"helper": version})
    catalogs = run.machine.catalogs
    catalogs.add(newer.name, newer)
    commands = run.replies(call(1, "audit"), call(2, "echo"), catalog=catalogs.latest)
    assert [sent.tool for sent in only(Call, commands)] == ["audit", "echo"]
    run.run_tools().replies(call(3, "send"), catalog=catalogs.latest)
    assert "may not call send" in run.outcome.error


def test_a_secret_parameter_is_masked_in_what_the_run_says():
    parameters = {"type": "object", "properties": {"key": {"type": "string", "format": "password"}}}
    run = blocked(version={"parameters": parameters}, intent={"key": "hunter2"})
    run.replies(mismatch="it asks for hunter2")
    assert "it asks for ***" in run.outcome.error
