"""Each way that an agent can fail gives its cause, and says where."""

import re

import pytest
from wasmtime import TrapCode


def test_its_own_error_is_passed_on_as_it_is(probe):
    agent = probe.start({"do": "fail", "error": "no such city"})
    assert agent.commands == [{"op": "fail", "error": "no such city", "cause": "error"}]


def test_an_exception_has_a_traceback_with_source_lines(probe):
    agent = probe.start({"do": "call"})
    assert agent.failure[0] == "error"
    assert re.fullmatch(r"KeyError: 'tool' \(probe\.py:\d+\)", agent.failure[1])
    assert agent.printed.startswith('Traceback (most recent call last):\n  File "probe.py", line')
    assert 'return await call_tool(intent["tool"], intent.get("args"))' in agent.printed
    assert "parl_agent" not in agent.printed


def test_a_traceback_shows_the_librarys_lines_too(probe):
    assert "raise JSONDecodeError(" in probe.run("import json; json.loads('?')").printed


@pytest.mark.parametrize(
    ("intent", "cause"),
    [
        ({"do": "panic"}, "panic"),
        ({"do": "recurse"}, "stack"),
        ({"do": "bomb"}, "memory"),
        ({"do": "hold", "bytes": 1 << 30}, "memory"),
        ({"do": "big", "bytes": 30 << 20}, "memory"),
        ({"do": "all", "steps": [{"do": "sleep", "ms": 1}, {"do": "bomb"}]}, "memory"),
        ({"do": "all", "steps": [{"do": "recurse"}]}, "stack"),
        ({"do": "python", "code": "raise SystemExit(2)"}, "error"),
        ({"do": "python", "code": "raise ValueError('\\ud800')"}, "error"),
        ({"do": "python", "code": "asyncio.current_task().cancel(); await sleep(1)"}, "error"),
    ],
    ids=str,
)
def test_the_cause(probe, intent, cause):
    assert probe.start(intent).failure[0] == cause


def test_running_out_of_memory_can_be_caught(probe):
    agent = probe.run("try: bytes(1 << 30)\nexcept MemoryError: return 'caught'")
    assert agent.output == "caught"


def test_recursion_inside_the_interpreter_is_a_stack_overflow(probe):
    agent = probe.run("import json; json.loads('[' * 100_000)")
    assert agent.trap == TrapCode.STACK_OVERFLOW or agent.failure[0] == "stack"


def test_freeing_a_long_chain_is_not(probe):
    agent = probe.run("chain = None\nfor _ in range(100_000): chain = [chain]\ndel chain\nreturn 1")
    assert agent.output == 1


def test_after_a_trap_it_gives_what_it_printed_and_where_it_was(probe):
    steps = [
        {"do": "log", "text": "so far"},
        {"do": "python", "code": "import os; os.abort()"},
    ]
    agent = probe.start({"do": "script", "steps": steps})
    assert agent.trap == TrapCode.UNREACHABLE
    assert agent.printed.startswith("so far\nStopped at (most recent call last):\n")
    assert 'return await corners.run(intent["code"])' in agent.printed


def test_an_endless_loop_can_be_stopped_and_is_pointed_at(probe):
    agent = probe.start({"do": "loop"}, seconds=1)
    assert agent.trap == TrapCode.INTERRUPT
    assert re.search(r'File "faults.py", line \d+, in spin', agent.printed)
