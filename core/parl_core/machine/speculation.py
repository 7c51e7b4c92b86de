"""Speculation: a read starts once its arguments exist, though its condition is not yet known.

Its calls belong to no step until the condition holds, so nothing sees them if it doesn't.
"""

from parl_core.machine import calls, deadlines, masking, usage
from parl_core.machine.call_state import CallState
from parl_core.machine.kinds import tool
from parl_core.machine.state import Step
from parl_core.machine.transition import Transition
from parl_core.machine.values import BadExpression, Missing, Scope
from parl_core.plan.items import references
from parl_schemas.outcomes import Status


def _inputs(step: Step) -> set[int]:
    """The step's sources, without those that only its condition reads."""
    if step.inputs is None:
        plan = step.plan
        step.inputs = {*plan.after, *references(*plan.args.values(), plan.loop)}
    return step.inputs


def consider(tx: Transition, step: Step) -> None:
    """For a new step, some of whose sources are open."""
    plan, steps = step.plan, tx.run.graph.steps
    if plan.condition is not None and tx.catalog.tools[plan.tool].profile.speculative:
        step.open_inputs = sum(steps[id].ended_at is None for id in _inputs(step))
        if not step.open_inputs:
            _start(tx, step)


def source_ended(tx: Transition, step: Step, source: Step) -> None:
    if source.plan.id in _inputs(step):
        step.open_inputs -= 1
        if not step.open_inputs:
            _start(tx, step)


def _start(tx: Transition, step: Step) -> None:
    run, plan = tx.run, step.plan
    if (
        run.verdict.status is not None
        or deadlines.is_near(tx)
        or not tx.catalog.tools[plan.tool].profile.speculative  # A deploy may have changed it.
        or plan.tool in run.reusable.unmatched_calls
        or plan.tool in run.reusable.earlier_calls
        or any(run.graph.steps[id].status is not Status.SUCCESS for id in _inputs(step))
    ):
        return
    scope, room = Scope(tx), tx.limits.max_steps - run.usage.speculative_calls
    try:
        items = [None] if plan.loop is None else scope.evaluate(plan.loop)
        if not isinstance(items, list) or len(items) > room:
            return
        inputs = [scope.arguments(plan, (), index, item) for index, item in enumerate(items)]
    except (Missing, BadExpression):
        return  # The condition may be there to guard against just this.
    usage.count_speculative(run, len(inputs))
    step.speculative_calls = tuple(f"{plan.id}.{index}.guess" for index in range(len(inputs)))
    for id, args in zip(step.speculative_calls, inputs, strict=True):
        call = calls.add(run, CallState(id, plan.tool, args, plan.number))
        masking.learn_from_call(tx, call)
        tool.TOOL.begin(tx, call)


def confirm(tx: Transition, step: Step) -> list[CallState]:
    """The condition holds. Gives the calls, unless a write since may have outdated them."""
    made = [tx.run.calls.by_id[id] for id in step.speculative_calls]
    if made[0].writes_applied_at_start != tx.run.calls.writes_applied:
        drop(tx, step)
        return []
    step.speculative_calls = ()
    return made


def drop(tx: Transition, step: Step) -> None:
    for id in step.speculative_calls:
        call = tx.run.calls.by_id[id]
        tool.skip(tx, call, "it was not needed")
        call.output = None
    step.speculative_calls = ()
