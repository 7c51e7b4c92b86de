"""What an agent asks for, as commands, and what it gets back."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.guest.python.driver import NOW_NS, call, called, failed, ok, slept


def test_the_intent_comes_back_whole(probe):
    intent = {"do": "echo", "text": 'é中🙂\0\n"', "n": [2**70, -0.5, None, True]}
    assert probe.start(intent).commands == [{"op": "finish", "output": intent}]


def test_a_chain_makes_one_call_a_turn(probe):
    agent = probe.start({"do": "chain", "tool": "t", "n": 2})
    assert agent.commands == [called(1, "t", n=0)]
    assert agent.answer(ok(1, "a")) == [called(2, "t", n=1)]
    agent.answer(ok(2))
    assert agent.output == ["a", None]


def test_a_failed_call_can_be_caught_or_fails_the_run_with_its_own_words(probe):
    agent = probe.start({"do": "try", "tool": "t"})
    agent.answer(failed(1, ""))
    assert agent.output == {"error": ""}
    assert probe.start(call("t")).answer(failed(1, "no")) == [
        {"op": "fail", "error": "no", "cause": "error"}
    ]


@pytest.mark.parametrize(
    "fields",
    [
        {"op": "ask", "question": "q"},
        {"op": "ask", "question": "q", "instructions": "i", "schema": {"type": "integer"}},
        {"op": "plan", "question": "q"},
        {"op": "plan", "question": "q", "tools": []},
        {"op": "plan", "question": "q", "tools": ["t"], "schema": {}},
        {"op": "agent", "name": "other", "intent": {"a": 1}},
    ],
)
def test_it_can_ask_the_model_and_other_agents(probe, fields):
    agent = probe.start({"do": fields["op"], **fields})
    assert agent.commands == [{"id": 1, **fields}]
    agent.answer(ok(1, 7))
    assert agent.output == 7


@pytest.mark.parametrize("ms", [0, 1, 100, 86_400_000])
def test_a_sleep_is_the_hosts(probe, ms):
    agent = probe.start({"do": "sleep", "ms": ms})
    assert agent.commands == [slept(1, ms)]
    agent.answer(ok(1), now_ns=NOW_NS + 5)
    assert agent.output == 5


def test_a_sleep_takes_a_timedelta_and_is_never_short(probe):
    agent = probe.run("""
        from datetime import timedelta
        await asyncio.gather(sleep(timedelta(minutes=1)), sleep(0.0012), sleep(-1))
    """)
    assert agent.commands == [slept(1, 60_000), slept(2, 2), slept(3, 0)]


def test_a_message_has_a_time_out(probe):
    agent = probe.start({"do": "receive", "name": "m", "timeout": 2})
    assert agent.commands == [slept(1, 2000), {"op": "receive", "id": 2, "name": "m"}]
    agent.answer(ok(1))
    assert "TimeoutError" in str(agent.failure)


def test_it_knows_its_run(probe):
    assert probe.run("return request_id(), tenant()").output == ["r1", "acme"]


def test_arguments_are_as_they_were_at_the_call(probe):
    agent = probe.run("""
        args = {"items": [1]}
        task = asyncio.create_task(call_tool("t", args))
        await asyncio.sleep(0)
        args["items"].append(2)
        await task
    """)
    assert agent.commands == [called(1, "t", items=[1])]


def test_common_types_are_written_as_json(probe):
    agent = probe.run("""
        import dataclasses, datetime, decimal, enum, uuid
        Point = dataclasses.make_dataclass("Point", ["x"])
        colour = enum.Enum("Colour", {"RED": "red"}).RED
        return Point(datetime.date(2020, 1, 2)), decimal.Decimal("1.10"), colour, {3}, uuid.NIL
    """)
    nil = "00000000-0000-0000-0000-000000000000"
    assert agent.output == [{"x": "2020-01-02"}, "1.10", "red", [3], nil]


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("await call_tool(1)", "TypeError: name must be a string, not int"),
        ("await call_tool('t', [1])", "TypeError: args must be a dict, not list"),
        ("await call_tool('t', {'a': b''})", "type bytes can't be written as JSON"),
        ("await plan('q', tools='t')", "tools must be a list of names"),
        ("return float('nan')", "the output is not JSON"),
        ("return '\\ud800'", "the output is not JSON"),
        ("return call_tool('t')", "await it first"),
    ],
)
def test_what_the_host_could_not_read_is_an_error_in_the_agent(probe, code, error):
    cause, message = probe.run(code).failure
    assert cause == "error" and error in message


def test_unknown_fields_and_results_are_ignored(probe):
    agent = probe.start(call("t"), added_later=1)
    assert agent.answer(ok(99)) == []
    agent.answer({**ok(1, "a"), "added_later": 1})
    assert agent.output == "a"


def test_waiting_instances_share_their_memory(probe):
    def private_bytes():
        lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
        return sum(int(line.split()[1]) << 10 for line in lines if line.startswith("Anonymous:"))

    probe.start({"do": "echo"})
    before = private_bytes()
    agents = [probe.start({"do": "chain", "tool": "t", "n": 20}) for _ in range(30)]
    for agent in agents:
        for id in range(1, 20):
            agent.answer(ok(id, {"n": id}))
    assert (private_bytes() - before) / len(agents) < 2_000_000


def test_the_sdk_imports_on_the_host_and_changes_nothing_there():
    code = """
import sys, time
before = sys.stdout, time.sleep, list(sys.meta_path)
import parl_agent, parl_agent.boot
assert before == (sys.stdout, time.sleep, sys.meta_path)
assert parl_agent.tool(lambda: 3)() == 3
parl_agent.parl_clock_now()
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "RuntimeError: this works only while PARL runs the agent" in result.stderr
