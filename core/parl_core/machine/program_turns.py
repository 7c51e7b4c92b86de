"""What a *program*, a plan in Python, is sent: its text, the tools that it names, and results.

The machine never reads the text as Python. It goes to a WASM instance, which takes turns as an
agent does. `programs` acts on the replies.
"""

import re
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

from parl_core.machine import agent_turns
from parl_core.machine.state import AgentState, Program, Run
from parl_core.machine.transition import Transition
from parl_schemas.built_ins import ASK_USER, SLEEP
from parl_schemas.plan_text import python_names
from parl_schemas.tools import ToolSpec
from parl_schemas.values import digest

NAME = "parl.program"

_TURN_CHARS = 4000  # Compiling more in one turn could take all of its time limit.
_DOTTED_NAME = re.compile(r"\w[\w.]*")


def begin(tx: Transition, number: int, base_id: int, looks_ahead: bool) -> Program:
    program = Program(number, base_id, tx.run.plan.earlier_text.count("\n"))
    program.looks_ahead = looks_ahead
    tx.run.agent = AgentState(NAME, "", {}, program=program)
    return program


def retire(tx: Transition) -> None:
    """Another plan takes its place."""
    if tx.run.agent is not None:
        agent_turns.stop(tx, tx.run.agent)
        tx.run.agent = None


def is_read(spec: ToolSpec) -> bool:
    """Whether a call may start early, and be left unused."""
    return not spec.profile.ledgered and spec.name not in (ASK_USER, SLEEP)


def add_text(program: Program, text: str, max_bytes: int) -> bool:
    """False if the program is now too long."""
    program.size += len(text.encode())
    if fits := program.size <= max_bytes:
        program.unsent = (program.unsent or "") + text
    return fits


def end_text(program: Program) -> None:
    program.is_whole = True


def send_next(
    tx: Transition, agent: AgentState, results: list[int], tools: Mapping[str, ToolSpec]
) -> None:
    """Sends a turn if there is anything to tell."""
    program = agent.program
    assert program is not None
    given: dict[str, Any] = {}
    if text := _take_lines(program):
        given["text"] = text
        if named := _newly_named(tx, program, text, tools):
            given["tools"] = named
    if program.is_whole and program.unsent == "":
        given["end"], program.unsent = True, None
    if given or results:
        if not program.inputs:
            given |= _start(tx.run, program)
        program.inputs.append(given)
        agent_turns.send_next(tx, agent, results)


def _start(run: Run, program: Program) -> dict[str, Any]:
    """A repair has the same chance and time, so that it comes to the same writes."""
    return {
        "seed": f"{run.request.seed or digest([run.key, run.created_at])}/{run.planner.replans}",
        "started_ns": run.plan.program_time * 1_000_000,
        "params": run.request.params or {},
        "looks_ahead": program.looks_ahead,
    }


def _take_lines(program: Program) -> str:
    unsent = program.unsent or ""
    end = unsent.rfind("\n", 0, _TURN_CHARS) + 1 or unsent.find("\n") + 1
    if program.is_whole and (not end or len(unsent) <= _TURN_CHARS):
        end = len(unsent)
    if end:
        program.unsent = unsent[end:]
    return unsent[:end]


def tools_named_in(text: str, by_python_name: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each as Python names it, and by its own name."""
    for word in dict.fromkeys(_DOTTED_NAME.findall(text)):
        for name in accumulate(word.split(".", 8), "{}.{}".format):
            if name in by_python_name:
                yield name, by_python_name[name]


def _newly_named(
    tx: Transition, program: Program, text: str, tools: Mapping[str, ToolSpec]
) -> dict[str, Any]:
    """As the guest's `Spec`. So a program's cost does not grow with the catalog."""
    found = {}
    for python_name, name in tools_named_in(text, tx.catalog.python_names):
        if name in tools and name not in program.reads:
            spec, schema = tools[name], tools[name].parameters
            program.reads[name] = is_read(spec)
            kind = "speculative" if spec.profile.speculative else "read"
            is_open = schema.get("additionalProperties") is not False
            found[python_name] = {
                "name": name,
                "kind": kind if is_read(spec) else "ordered",
                "parameters": python_names(schema.get("properties", {})),
                "required": schema.get("required", []),
                "is_closed": not is_open and "patternProperties" not in schema,
            }
    return found
