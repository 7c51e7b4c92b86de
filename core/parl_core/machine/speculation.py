"""Speculation: a read starts once its arguments exist, though its condition is not yet known.

Its calls belong to no step until the condition holds, so nothing sees them if it doesn't.
"""

from parl_core.machine import calls, masking
from parl_core.machine.state import CallState, Step
from parl_core.machine.transition import Transition
from parl_core.machine.values import BadExpression, Missing, Scope
from parl_core.plan.items import references
from parl_schemas.outcomes import Status


def _inputs(step: Step) -> set[int]:
    if step.inputs is None:
        plan = step.plan
        step.inputs = {*plan.after, *references(*plan.args.values(), plan.loop)}
    return step.inputs


def consider(tx: Transition, step: Step) -> None:
    """A new step, some of whose sources are open."""
    plan, steps = step.plan, tx.run.steps
    if plan.condition is not None and tx.catalog.tools[plan.tool].profile.speculative:
        step.unmet_inputs = sum(steps[id].ended_at is None for id in _inputs(step))
        if not step.unmet_inputs:
            _guess(tx, step)


def source_ended(tx: Transition, step: Step, source: Step) -> None:
    if source.plan.id in _inputs(step):
        step.unmet_inputs -= 1
        if not step.unmet_inputs:
            _guess(tx, step)


def _guess(tx: Transition, step: Step) -> None:
    run, plan = tx.run, step.plan
    if (
        run.verdict is not None
        or tx.is_late
        or not tx.catalog.tools[plan.tool].profile.speculative  # Any longer.
        or plan.tool in run.spare
        or plan.tool in run.earlier
    ):
        return
    if any(run.steps[id].status is not Status.SUCCESS for id in _inputs(step)):
        return
    scope = Scope(tx)
    try:
        items = [None] if plan.loop is None else scope.evaluate(plan.loop)
        if not isinstance(items, list) or run.guessed + len(items) > tx.limits.max_steps:
            return
        inputs = [scope.arguments(plan, (), index, item) for index, item in enumerate(items)]
    except (Missing, BadExpression):
        return  # The condition may be there to guard against just this.
    run.guessed += len(inputs)
    step.guesses = tuple(f"{plan.id}.{index}.guess" for index in range(len(inputs)))
    for id, args in zip(step.guesses, inputs, strict=True):
        run.calls[id] = CallState(id, plan.tool, args, plan.number)
        masking.learn(tx, run.calls[id])
        calls.start(tx, run.calls[id])


def confirm(tx: Transition, step: Step) -> tuple[str, ...]:
    """The condition holds. Gives the calls, unless a write since may have outdated them."""
    run, guesses = tx.run, step.guesses
    if run.calls[guesses[0]].changes != run.changes:
        drop(tx, step)
        return ()
    step.guesses = ()
    return guesses


def drop(tx: Transition, step: Step) -> None:
    for id in step.guesses:
        calls.skip(tx, tx.run.calls[id], "it was not needed")
        tx.run.calls[id].output = None
    step.guesses = ()
