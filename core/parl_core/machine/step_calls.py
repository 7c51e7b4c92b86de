"""Giving a ready step its calls: new ones, or ones that have been made already."""

from typing import Any

from parl_core.machine import calls, masking, reuse, speculation
from parl_core.machine.call_state import CallState
from parl_core.machine.state import Step
from parl_core.machine.transition import Transition
from parl_schemas.outcomes import Status


def attach(tx: Transition, step: Step, inputs: list[dict[str, Any]]) -> bool:
    """`inputs` has the arguments of each call. True if any of the calls is new."""
    plan, reusable = step.plan, tx.run.reusable
    if step.speculative_calls or reusable.unmatched_calls or reusable.earlier_calls:
        return _attach_made_or_new(tx, step, inputs)
    for index, args in enumerate(inputs):
        id = str(plan.id) if plan.loop is None else f"{plan.id}.{index}"
        step.calls.append(id)
        call = calls.add(tx.run, CallState(id, plan.tool, args, plan.number, plan.id))
        if tx.catalog.tools_with_secrets:
            masking.learn_from_call(tx, call)
    step.open_calls = len(inputs)
    return True


def _attach_made_or_new(tx: Transition, step: Step, inputs: list[dict[str, Any]]) -> bool:
    plan, speculated, any_new = step.plan, bool(step.speculative_calls), False
    confirmed = speculation.confirm(tx, step) if speculated else ()
    for index, args in enumerate(inputs):
        id = str(plan.id) if plan.loop is None else f"{plan.id}.{index}"
        call = confirmed[index] if confirmed else reuse.find(tx, id, plan.tool, args)
        if call is None:
            call, any_new = calls.add(tx.run, CallState(id, plan.tool, args, plan.number)), True
            call.needs_fresh_result = speculated
            masking.learn_from_call(tx, call)
        call.step_id, call.step_number = plan.id, plan.number
        step.calls.append(call.id)
        step.open_calls += call.status in (Status.NOT_STARTED, Status.RUNNING)
    return any_new
