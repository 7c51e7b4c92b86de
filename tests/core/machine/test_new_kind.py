"""A whole new kind of step, `delay(ms)`, added as the architecture page says."""

import pytest

from parl_core.machine import kinds
from parl_core.machine.commands import StartChild
from parl_core.machine.kinds.built_in import BuiltInKind
from parl_schemas import catalog
from parl_schemas.built_ins import BUILT_INS, BuiltIn
from parl_schemas.outcomes import Status
from parl_schemas.records import Cancel
from tests.core.machine.driver import agent, ask, read, start

PARAMETERS = {
    "type": "object",
    "properties": {"ms": {"type": "integer", "minimum": 0, "maximum": 60_000}},
    "required": ["ms"],
}


class Delay(BuiltInKind):
    name = "delay"
    stops_clock = True

    def make(self, tx, call, args):
        self.set_timer(tx, call, args["ms"])

    def on_timer(self, tx, call):
        call.output = tx.run.now - call.dispatched_at
        self.end(tx, call, Status.SUCCESS)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    delay = BuiltIn("delay", idempotent=True, parameters=PARAMETERS, since_rules=catalog.RULES)
    monkeypatch.setattr(catalog, "BUILT_INS", [*BUILT_INS, delay])
    monkeypatch.setitem(kinds.BUILT_IN_KINDS, "delay", Delay())


@pytest.mark.parametrize("ms", ["50", "50.0"])
def test_a_plan_calls_it_like_a_tool(ms):
    run = start(f"1. delay({ms})", business_timeout_ms=10)
    run.wait(49)
    assert run.statuses == ["RUNNING"]
    run.wait(1)
    assert run.outcome.answer == 50


def test_a_cancel_stops_it():
    run = start("1. delay(50)")
    run.log(Cancel)
    assert run.ended and run.statuses == ["CANCELLED"]


@pytest.mark.parametrize("value", ['"x"', "None", "1.5", "True", "-5", "10000000000000000000000"])
def test_a_wrong_argument_fails_only_its_step(value):
    run = start(f"1. echo({value})\n2. delay($1)\n3. echo(1)").run_tools()
    assert run.statuses == ["SUCCESS", "FAILED", "SUCCESS"]
    assert run.outcome.steps[2].error.startswith("wrong arguments: ms: ")


def test_a_replan_waits_again():
    run = ask("1. delay(50)")
    run.wait(50)
    run.says("Replan: not yet\n2. delay(50)")
    assert run.statuses == ["SUCCESS", "RUNNING"]


def test_a_users_tool_or_agent_keeps_the_name():
    assert start("1. delay(5)", tools=[read("delay")]).called == ["delay 5"]
    (child,) = start("1. delay(x=5)", agents=[agent("delay")]).sent(StartChild)
    assert child.submit.agent == "delay"


def test_a_catalog_from_before_it_still_refuses_it():
    run = start("1. delay(50)", rules=catalog.RULES - 1)
    assert "there is no tool named delay" in run.outcome.error
