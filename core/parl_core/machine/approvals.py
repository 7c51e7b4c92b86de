"""Whether a call needs approval, and what an approver changes. `graph` makes the step wait.

A condition is evaluated twice. The machine knows the tool's schema, and so its defaults and types.
Only the executor can run the tool's own validators, so it sends back a call for which they make the
condition true.
"""

from typing import Any

from pydantic_core import to_json

from parl_core.machine import calls, masking, schema_check, usage
from parl_core.machine.call_state import CallState
from parl_core.machine.state import Step
from parl_core.machine.transition import Transition
from parl_core.machine.values import BadExpression, Scope
from parl_core.plan.approval_conditions import read_condition
from parl_core.plan.items import Expr
from parl_schemas.outcomes import Status
from parl_schemas.records import Decision
from parl_schemas.shapes import Shape, as_received
from parl_schemas.tools import ToolSpec


class _Arguments(Scope):
    """Evaluates a condition over one call's arguments, outside any run."""

    def __init__(self, spec: ToolSpec, args: dict[str, Any]) -> None:
        self._parameters = Shape.of(spec.parameters)
        self.item = as_received(args, self._parameters, floats=True)

    def build(self, expr: Expr, key: str = "") -> Any:
        return self.evaluate(expr)

    def _reads_types(self) -> bool:
        return True

    def _shape(self, expr: Expr) -> Shape | None:
        shape = self._parameters
        for part in expr[1] if expr[0] == "item" else ():
            shape = shape.at(part)
        return shape if expr[0] == "item" else None


def ask_first(spec: ToolSpec, args: dict[str, Any]) -> tuple[bool, str | None]:
    """Whether this call must wait, and the cause if that is for want of a result."""
    if not isinstance(condition := spec.profile.approval, str):
        return condition, None
    try:
        return _Arguments(spec, args).holds(read_condition(condition)[0]), None
    except (BadExpression, ValueError) as error:
        cause = str(error).replace("the item.", "$").replace("the item", "the call")
        # The cause may quote a value.
        return True, "its approval condition can't be evaluated" + f": {cause}" * (not spec.secret)


def is_needed(tx: Transition, step: Step) -> bool:
    """One decision covers a `for`, so all of its items wait if any must."""
    spec = tx.catalog.tools[step.plan.tool]
    for call in tx.run.calls_of(step):
        if call.status is Status.NOT_STARTED:
            waits, step.error = ask_first(spec, call.args)
            if waits or call.needs_approval:
                return True
    return False


def misfits(spec: ToolSpec, changes: dict[str, Any]) -> list[str]:
    """Checks only what is changed, as the tool may accept more of the rest than its schema says."""
    keys = ("properties", "additionalProperties", "patternProperties", "$defs", "definitions")
    schema = {key: spec.parameters[key] for key in keys if key in spec.parameters}
    return schema_check.problems(changes, schema, "wrong arguments") if changes else []


def is_valid(tx: Transition, step: Step, decision: Decision) -> bool:
    changes, spec = decision.args or [{}] * len(step.calls), tx.catalog.tools[step.plan.tool]
    return len(changes) == len(step.calls) and not any(misfits(spec, one) for one in changes)


def record(tx: Transition, step: Step, decision: Decision) -> None:
    for index, call in enumerate(tx.run.calls_of(step)):
        if call.status is Status.NOT_STARTED:
            calls.record_decision(call, decision.by).approved = decision.approve
            if decision.approve and decision.args:
                _change(tx, call, decision.args[index])


def _change(tx: Transition, call: CallState, changes: dict[str, Any]) -> None:
    assert call.decided is not None
    if to_json(changed := call.args | changes) != to_json(call.args):
        call.decided.original_args = call.decided.original_args or call.args
        call.args = changed
        usage.spend(tx, len(to_json(changes)))
        masking.learn_from_call(tx, call)
