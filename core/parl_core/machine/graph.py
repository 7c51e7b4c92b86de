"""Steps and their edges: when a step is ready, what holds it back, and how it ends."""

from typing import Any

from parl_core.machine import (
    approvals,
    calls,
    deadlines,
    events,
    masking,
    notifications,
    reuse,
    settling,
    speculation,
    step_calls,
    verdict,
)
from parl_core.machine.commands import PreWarm
from parl_core.machine.kinds import kind_of, tool
from parl_core.machine.state import Phase, Step
from parl_core.machine.transition import Transition, describe
from parl_core.machine.values import BadExpression, Missing, Scope, type_name
from parl_core.plan import PlanStep
from parl_core.plan.items import references
from parl_schemas.built_ins import ASK_USER
from parl_schemas.masking import masked_args
from parl_schemas.outcomes import ErrorCode, Status
from parl_schemas.records import Decision
from parl_schemas.values import digest

APPROVAL_TIMER = "approval"

# When a loop's items differ, the first of these that any item has is the step's status.
_WORST_FIRST = (Status.UNKNOWN, Status.FAILED, Status.CANCELLED, Status.SKIPPED)
_TOO_LATE = "it is not critical, and the run was near its deadline (deadline_ms)"
_OPEN = (Status.NOT_STARTED, Status.RUNNING)


def add(tx: Transition, plan: PlanStep) -> None:
    run, graph, catalog = tx.run, tx.run.graph, tx.catalog
    step = Step(plan, run.now)
    sources = plan.after + references(*plan.args.values(), plan.condition, plan.loop)
    if sources:
        step.sources = sources = list(dict.fromkeys(sources))
        step.depth += max([graph.steps[id].depth for id in sources])
    if step.depth > (limit := tx.limits.dag_max_depth):
        _over_limit(
            tx, step, f"is {step.depth} steps deep, over the limit of {limit} (dag_max_depth)"
        )
        return
    if not _grow(tx, step, 1):
        return
    graph.steps[plan.id] = step
    graph.open_steps += 1
    events.mark_step(tx, step, Status.NOT_STARTED)
    if catalog.tools_with_secrets:
        masking.learn_from_step(tx, step)
    for id in sources:
        if (source := graph.steps[id]).ended_at is None:
            source.dependents.append(plan.id)
            step.open_sources += 1
    if not step.open_sources:
        tx.ready_steps.append(step)
        return
    if catalog.has_speculative:
        speculation.consider(tx, step)
    if catalog.has_prewarming and catalog.tools[plan.tool].warms:
        running = (id for id in sources if graph.steps[id].status is Status.RUNNING)
        tx.commands.extend(PreWarm(run.key, plan.id, id) for id in running)


def add_cancelled(tx: Transition, plan: PlanStep, reason: str) -> None:
    """For a step that an agent gave up on in the turn that asked for it."""
    add(tx, plan)
    if plan.id in tx.run.graph.steps:
        step = tx.ready_steps.pop()
        step.cancelled_by_agent = True
        _end(tx, step, Status.CANCELLED, reason)


def _grow(tx: Transition, step: Step, count: int) -> bool:
    tx.run.graph.size += count
    if tx.run.graph.size > (limit := tx.limits.max_steps):
        _over_limit(tx, step, f"takes the run past the limit of {limit:,} steps (max_steps)")
    return tx.run.verdict.status is None


def _over_limit(tx: Transition, step: Step, how: str) -> None:
    verdict.fail(tx.run, ErrorCode.LIMIT, f"line {step.plan.line}: {describe(step)} {how}")


def advance(tx: Transition) -> None:
    run, graph = tx.run, tx.run.graph
    while True:
        if tx.ended_calls:
            call = tx.ended_calls.popleft()
            if call.step_id is not None:
                step = graph.steps[call.step_id]
                step.open_calls -= 1
                if not step.open_calls:
                    _collect(tx, step)
            elif call.verifies is not None:
                settling.on_looked_up(tx, call)
        elif run.verdict.status is not None:
            return
        elif tx.ready_steps:
            _prepare(tx, tx.ready_steps.popleft())
        elif graph.held and run.phase is Phase.RUNNING:
            held, graph.held = graph.held, []
            for id in held:
                _release(tx, graph.steps[id])
        else:
            return


def _prepare(tx: Transition, step: Step) -> None:
    """All of the step's sources have ended: skip it, fail it, or make its calls."""
    run, plan = tx.run, step.plan
    try:
        inputs = _arguments(tx, step)
    except Missing as missing:
        _skip(tx, step, missing.source)
        return
    except BadExpression as error:
        _end(tx, step, Status.FAILED, str(error))
        return
    profile = tx.catalog.tools[plan.tool].profile
    too_late = run.deadlines.deadline_near and not profile.critical
    if inputs is None:
        _end(tx, step, Status.SKIPPED, "its condition was false")
    elif too_late and not step.speculative_calls:
        _note_too_late(tx, step)
        _end(tx, step, Status.SKIPPED, _TOO_LATE)
    elif profile.undo is not None and tool.lacks_undo(tx, plan.tool):
        _end(tx, step, Status.FAILED, f"no executor has announced its undo, {profile.undo}")
    else:
        has_new_calls = step_calls.attach(tx, step, inputs)
        if not step.open_calls:
            _collect(tx, step)
        elif too_late:
            _abandon(tx, step)
        elif has_new_calls:
            may_wait = profile.has_effects or profile.acts_as_write or plan.tool == ASK_USER
            (_hold_or_release if may_wait else _start)(tx, step)
        else:
            events.mark_step(tx, step, Status.RUNNING, run.calls.by_id[step.calls[0]].tries)
            _prewarm_dependents(tx, step)


def _arguments(tx: Transition, step: Step) -> list[dict[str, Any]] | None:
    """The arguments of each of the step's calls, or None if its condition is false."""
    steps, plan, scope = tx.run.graph.steps, step.plan, Scope(tx)
    if plan.condition is not None and not scope.holds(plan.condition):
        return None
    for id in plan.after:
        if steps[id].root_failure is not None:
            raise Missing(steps[id])
    optional = tx.catalog.tools[plan.tool].profile.optional
    if plan.loop is None:
        return [scope.arguments(plan, optional)]
    items = scope.evaluate(plan.loop)
    if not isinstance(items, list):
        raise BadExpression(f"for needs a list, and got {type_name(items)}")
    if not _grow(tx, step, len(items)):
        raise BadExpression(f"it has {len(items):,} items, too many for max_steps")
    return [scope.arguments(plan, optional, index, item) for index, item in enumerate(items)]


def _skip(tx: Transition, step: Step, source: Step) -> None:
    step.root_failure = source.root_failure
    if source.root_failure is None:
        _end(tx, step, Status.SKIPPED, f"{describe(source)} was skipped")
    else:
        root = tx.run.graph.steps[source.root_failure]
        _end(tx, step, Status.SKIPPED, f"{describe(root)} failed: {(root.error or '')[:200]}")


def _hold_or_release(tx: Transition, step: Step) -> None:
    """A step with effects, or a question, waits for its plan to end. So does a write whose tool has
    unmatched calls, since a later step may yet claim those."""
    run, profile = tx.run, tx.catalog.tools[step.plan.tool].profile
    if (profile.acts_as_write and step.plan.tool in run.reusable.unmatched_calls) or (
        run.phase is Phase.PLANNING
        and (profile.has_effects or step.plan.tool in tx.catalog.asking_tool)
        and (run.plan.errors or not profile.eager)
    ):
        run.graph.held.append(step.plan.id)
    else:
        _release(tx, step)


def _release(tx: Transition, step: Step) -> None:
    plan, profile = step.plan, tx.catalog.tools[step.plan.tool].profile
    if profile.acts_as_write and plan.tool in tx.run.reusable.unmatched_calls:
        # The model may have reworded a write that has already happened. Only a person can tell.
        step.error = f"an earlier plan already called {plan.tool} with other arguments"
        if plan.nested:
            refuse(tx, step, f"{step.error}, and a nested call can't be approved")
        else:
            _await_approval(tx, step)
    elif not (profile.approval and approvals.is_needed(tx, step)):
        _start(tx, step)
    elif plan.nested:
        refuse(tx, step, f"{plan.tool} now needs approval, which a nested call can't be given")
    else:
        _await_approval(tx, step)


def _start(tx: Transition, step: Step) -> None:
    step.error, kind = None, kind_of(tx.catalog, step.plan.tool)
    events.mark_step(tx, step, Status.RUNNING, 1)
    for id in step.calls:
        if (call := tx.run.calls.by_id[id]).status is Status.NOT_STARTED:
            kind.begin(tx, call)
    if tx.catalog.has_prewarming:
        _prewarm_dependents(tx, step)


def _prewarm_dependents(tx: Transition, source: Step) -> None:
    for id in source.dependents:
        if tx.catalog.tools[tx.run.graph.steps[id].plan.tool].warms:
            tx.commands.append(PreWarm(tx.run.key, id, source.plan.id))


def _await_approval(tx: Transition, step: Step) -> None:
    run, plan = tx.run, step.plan
    run.graph.awaiting_approval[plan.number] = plan.id
    deadlines.pause(run)
    deadlines.set_timer(run, tx.limits.approval_timeout_ms, APPROVAL_TIMER, str(plan.id))
    shown = [call.args for call in run.calls_of(step)]
    args_hash = digest(shown)
    if secret := tx.catalog.tools[plan.tool].secret:
        shown = [masked_args(args, secret) for args in shown]
    detail = {"args": shown[0] if plan.loop is None else shown, "args_hash": args_hash}
    events.mark_step(tx, step, Status.WAITING, detail=detail)
    notifications.notify_wait(tx, run.calls.by_id[step.calls[0]], "approval", args_hash=args_hash)


def on_decision(tx: Transition, decision: Decision) -> None:
    graph = tx.run.graph
    if decision.step not in graph.awaiting_approval:
        return
    step = graph.steps[graph.awaiting_approval[decision.step]]
    if decision.args_hash not in (None, digest([call.args for call in tx.run.calls_of(step)])):
        return
    if not approvals.is_valid(tx, step, decision):
        return
    approvals.record(tx, step, decision)
    if decision.approve:
        _stop_waiting(tx, step)
        _start(tx, step)
    else:
        refuse(tx, step, "denied" + (f": {decision.reason}" if decision.reason else ""))


def on_approval_expired(tx: Transition, id: str) -> None:
    step = tx.run.graph.steps.get(int(id))
    if step is not None and step.plan.id == tx.run.graph.awaiting_approval.get(step.plan.number):
        limit = tx.limits.approval_timeout_ms
        refuse(tx, step, f"nobody approved it within {limit} ms (approval_timeout_ms)")


def _stop_waiting(tx: Transition, step: Step) -> None:
    tx.run.graph.awaiting_approval.pop(step.plan.number, None)
    deadlines.unpause(tx.run)


def refuse(tx: Transition, step: Step, reason: str, status: Status = Status.FAILED) -> None:
    """Ends the calls of a step that awaits approval, or is held, without running them."""
    _stop_waiting(tx, step)
    for call in tx.run.calls_of(step):
        if call.status is Status.NOT_STARTED:
            tx.set_call_status(call, status)
            call.error = reason
            tx.ended_calls.append(call)


def tolerate(step: Step) -> None:
    """If the step fails or has failed, the plan has dealt with that."""
    step.tolerated = step.defaulted = step.status is not Status.SUCCESS


def cancel_unstarted(tx: Transition, reason: str) -> None:
    graph = tx.run.graph
    for id in (*graph.awaiting_approval.values(), *graph.held):
        refuse(tx, graph.steps[id], reason, Status.CANCELLED)
    graph.held = []


def skip_noncritical(tx: Transition) -> None:
    """The soft deadline is near. A call with effects that has been dispatched is left to finish."""
    run, graph = tx.run, tx.run.graph
    deadlines.mark_near(run)
    held = set(graph.held)
    for id, step in graph.steps.items():
        profile = tx.catalog.tools[step.plan.tool].profile
        if profile.critical:
            continue
        if id in held and not any(call.attempt for call in run.calls_of(step)):
            held.remove(id)
            _abandon(tx, step)
        elif step.status is Status.RUNNING and not profile.ledgered:
            _abandon(tx, step)
    graph.held = [id for id in graph.held if id in held]


def _abandon(tx: Transition, step: Step) -> None:
    own = tx.run.calls_of(step)
    if any(call.status in _OPEN for call in own):
        _note_too_late(tx, step)
    refuse(tx, step, _TOO_LATE, Status.SKIPPED)
    for call in own:
        tool.skip(tx, call, _TOO_LATE)


def _note_too_late(tx: Transition, step: Step) -> None:
    deadlines.mark_step_skipped(tx.run)
    events.add_note_once(tx.run, f"{describe(step)} was skipped: {_TOO_LATE}")


def _collect(tx: Transition, step: Step) -> None:
    """All of the step's calls have ended, or have been put back because their tool has changed."""
    if step.plan.loop is None:
        call = tx.run.calls.by_id[step.calls[0]]
        if call.status is Status.NOT_STARTED:
            _hold_again(tx, step, 1)
            return
        if call.fallbacks or call.cached:
            tool.note_substitute(tx, call)
        _end(tx, step, call.status, call.error, call.tries)
        return
    own = tx.run.calls_of(step)
    if put_back := sum(call.status is Status.NOT_STARTED for call in own):
        _hold_again(tx, step, put_back)
        return
    for call in own:
        tool.note_substitute(tx, call)
    attempts = max((call.tries for call in own), default=0)
    if bad := [
        (index, call) for index, call in enumerate(own) if call.status is not Status.SUCCESS
    ]:
        index, worst = min(bad, key=lambda pair: _WORST_FIRST.index(pair[1].status))
        _end(tx, step, worst.status, f"item {index}: {worst.error}", attempts)
    else:
        _end(tx, step, Status.SUCCESS, None, attempts)


def _hold_again(tx: Transition, step: Step, put_back: int) -> None:
    step.open_calls = put_back
    if tx.run.verdict.status is not None:
        refuse(tx, step, "the run ended", Status.CANCELLED)
    else:
        events.mark_step(tx, step, Status.NOT_STARTED)
        _hold_or_release(tx, step)


def _end(tx: Transition, step: Step, status: Status, error: str | None, attempts: int = 0) -> None:
    graph = tx.run.graph
    step.error, step.ended_at = error, tx.run.now
    if status is not Status.SUCCESS and status is not Status.SKIPPED:
        step.root_failure = step.plan.id
    if step.speculative_calls:
        speculation.drop(tx, step)
    events.mark_step(tx, step, status, attempts, error)
    graph.open_steps -= 1
    tx.ended_steps.append(step.plan.id)
    for id in step.dependents:
        dependent = graph.steps[id]
        dependent.open_sources -= 1
        if tx.catalog.tools_with_secrets:
            masking.learn_from_step(tx, dependent, step)
        if not dependent.open_sources:
            tx.ready_steps.append(dependent)
        elif dependent.open_inputs:
            speculation.source_ended(tx, dependent, step)
    step.dependents = []


def discard_plan(tx: Transition) -> list[int]:
    """The streaming plan is void, so its steps go. The calls that they dispatched stay, for the
    next plan to claim. Gives the steps' numbers."""
    run, graph = tx.run, tx.run.graph
    gone = [step for id, step in graph.steps.items() if id >= run.plan.first_step_id]
    for step in gone:
        _stop_waiting(tx, step)
        speculation.drop(tx, step)
        del graph.steps[step.plan.id]
        for call in run.calls_of(step):
            is_made = call.attempt and call.status is not Status.NOT_STARTED
            if call.copy_of is None and (is_made or call.status is Status.SUCCESS):
                reuse.add_unmatched(tx, call)
            else:
                calls.remove(run, call)
    graph.held, graph.size, graph.open_steps = [], run.plan.earlier_size, 0
    tx.ready_steps.clear()
    return [step.plan.number for step in gone if not step.plan.nested]
