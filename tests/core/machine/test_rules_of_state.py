"""The machine's rules about its own state: owners, legal changes, and `validate`."""

import ast
import re
from dataclasses import fields, is_dataclass
from pathlib import Path

import pytest

from parl_core import machine
from parl_core.machine import Run, validate
from parl_core.machine.transition import InvalidRun, Transition
from parl_schemas.outcomes import Status
from parl_schemas.records import Cancel, Failure
from tests.core.machine.driver import START, start

MUTATORS = {"append", "extend", "pop", "remove", "clear", "setdefault", "update", "insert"}
PARTS = {one.name: one.type for one in fields(Run) if is_dataclass(one.type)}
PARTS["agent"] = machine.state.AgentState


def changed_by(node):
    """The expressions that a statement assigns to, or calls a mutating method on."""
    match node:
        case ast.Attribute(ctx=ast.Store()):
            return node
        case ast.Subscript(ctx=ast.Store() | ast.Del()):
            return node.value
        case ast.Call(func=ast.Attribute(attr=method)) if method in MUTATORS:
            return node.func.value
    return None


@pytest.mark.parametrize("part", PARTS)
def test_only_its_owner_changes_a_part(part):
    """A local variable for a part has the part's name, so the text shows what is changed."""
    names = "|".join(one.name for one in fields(PARTS[part]))
    own_field = re.compile(rf"(^|run\.){part}\.({names})$")
    writers = {
        path.stem
        for path in Path(machine.__file__).parent.rglob("*.py")
        for changed in filter(None, map(changed_by, ast.walk(ast.parse(path.read_text()))))
        if own_field.search(ast.unparse(changed))
    }
    assert writers == set(re.findall(r"Owner: `(\w+)`", PARTS[part].__doc__))


def live_run():
    driver = start("1. send(1)\n2. pay(2)\n3. echo($1)")
    return driver, driver.machine.runs["default/r"]


@pytest.mark.parametrize(
    ("part", "name", "value", "rule"),
    [
        ("calls", "running", 0, "calls.running is right"),
        ("calls", "running_writes", 2, "running_writes is right"),
        ("calls", "undoable", ["9"], "undoable calls exist"),
        ("graph", "open_steps", 2, "open_steps is right"),
        ("graph", "awaiting_approval", {}, "WAITING steps await approval"),
        ("graph", "held", [1], "held steps have not started"),
        ("deadlines", "paused_at", None, "the clock stops"),
        ("deadlines", "host_timer_at", None, "a live run has a timer"),
        ("verdict", "status", Status.FAILED, "closes once it has a verdict"),
    ],
)
def test_validate_names_the_rule_that_is_broken(part, name, value, rule):
    _, run = live_run()
    validate(run)
    setattr(getattr(run, part), name, value)
    with pytest.raises(InvalidRun, match=rule):
        validate(run)


def test_a_checked_machine_refuses_a_change_that_is_not_in_the_table():
    driver, run = live_run()
    tx = Transition(run, driver.machine.catalogs, checked=True)
    with pytest.raises(InvalidRun, match="call 1 may not go from RUNNING to UNDONE"):
        tx.set_call_status(run.calls.by_id["1"], Status.UNDONE)


def test_a_call_that_is_stopped_between_attempts_ends_then_and_not_with_its_last_attempt():
    run = start("1. echo(1)")
    run.fail(1, Failure.ERROR, ended_at=START)
    run.wait(5)
    run.log(Cancel)
    assert run.outcome.steps[1].ended_at == START + 5
