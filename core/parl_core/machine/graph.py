"""Steps and their edges: when a step is ready, what it is called with, and how it ends."""

from typing import Any

from parl_core.machine import calls, inner, masking, notifications, reuse, speculation
from parl_core.machine.commands import PreWarm
from parl_core.machine.state import CallState, Phase, Step
from parl_core.machine.transition import Transition, describe
from parl_core.machine.values import BadExpression, Missing, Scope, kind_of
from parl_core.plan import PlanStep
from parl_core.plan.items import references
from parl_schemas.masking import masked_args
from parl_schemas.outcomes import Status
from parl_schemas.records import Decision
from parl_schemas.values import digest

# When a loop's items differ, the first of these that any has is the step's status.
_WORST_FIRST = (Status.UNKNOWN, Status.FAILED, Status.CANCELLED, Status.SKIPPED)
_TOO_LATE = "it is not critical, and the run was near its deadline (deadline_ms)"
_OPEN = (Status.NOT_STARTED, Status.RUNNING)


def add(tx: Transition, plan: PlanStep) -> None:
    run, limits = tx.run, tx.limits
    step = Step(plan, run.now)
    sources = plan.after + references(*plan.args.values(), plan.condition, plan.loop)
    if sources:
        step.sources = sources = list(dict.fromkeys(sources))
        step.depth += max([run.steps[id].depth for id in sources])
    if step.depth > limits.dag_max_depth:
        tx.fail(
            f"line {plan.line}: {describe(step)} is {step.depth} steps deep, "
            f"over the limit of {limits.dag_max_depth} (dag_max_depth)"
        )
        return
    if not _grow(tx, step, 1):
        return
    run.steps[plan.id] = step
    run.open_steps += 1
    tx.mark(step, Status.NOT_STARTED)
    if tx.catalog.tools_with_secrets:
        masking.foresee(tx, step)
    for id in sources:
        if (source := run.steps[id]).ended_at is None:
            source.dependents.append(plan.id)
            step.unmet += 1
    if not step.unmet:
        tx.ready.append(step)
        return
    if tx.catalog.has_speculative:
        speculation.consider(tx, step)
    if tx.catalog.has_prewarming and tx.catalog.tools[plan.tool].warms:
        running = (id for id in sources if run.steps[id].status is Status.RUNNING)
        tx.commands.extend(PreWarm(run.key, plan.id, id) for id in running)


def _grow(tx: Transition, step: Step, count: int) -> bool:
    tx.run.size += count
    if tx.run.size > tx.limits.max_steps:
        tx.fail(
            f"line {step.plan.line}: {describe(step)} takes the run past "
            f"the limit of {tx.limits.max_steps:,} steps (max_steps)"
        )
    return tx.run.verdict is None


def advance(tx: Transition) -> None:
    run = tx.run
    while True:
        if tx.ended:
            call = tx.ended.popleft()
            if call.step is not None:
                step = run.steps[call.step]
                step.open_calls -= 1
                if not step.open_calls:
                    _collect(tx, step)
        elif run.verdict is not None:
            return
        elif tx.ready:
            _prepare(tx, tx.ready.popleft())
        elif run.held and run.phase is Phase.RUNNING:
            held, run.held = run.held, []
            for id in held:
                _release(tx, run.steps[id])
        else:
            return


def _prepare(tx: Transition, step: Step) -> None:
    """All of the step's sources have ended: skip it, fail it, or make its calls."""
    run, plan = tx.run, step.plan
    try:
        inputs = _inputs(tx, step)
    except Missing as missing:
        _skip(tx, step, missing.source)
        return
    except BadExpression as error:
        end(tx, step, Status.FAILED, str(error))
        return
    if inputs is None:
        end(tx, step, Status.SKIPPED, "its condition was false")
        return
    profile = tx.catalog.tools[plan.tool].profile
    if run.hurried and not profile.critical and not step.guesses:
        _shed(tx, step)
        end(tx, step, Status.SKIPPED, _TOO_LATE)
        return
    if profile.undo is not None and calls.lacks_undo(tx, plan.tool):
        end(tx, step, Status.FAILED, f"no executor has announced its undo, {profile.undo}")
        return

    fresh, early = False, bool(step.guesses)
    guessed = speculation.confirm(tx, step) if early else ()
    for index, args in enumerate(inputs):
        id = str(plan.id) if plan.loop is None else f"{plan.id}.{index}"
        if guessed:
            call: CallState | None = run.calls[guessed[index]]
        else:
            call = reuse.find(tx, id, plan.tool, args) if run.spare or run.earlier else None
        if call is None:
            call = run.calls[id] = CallState(id, plan.tool, args, plan.number, fresh=early)
            if tx.catalog.tools_with_secrets:
                masking.learn(tx, call)
            fresh = True
        call.step, call.number = plan.id, plan.number
        step.calls.append(call.id)
        step.open_calls += call.status in _OPEN

    if not step.open_calls:
        _collect(tx, step)
    elif run.hurried and not profile.critical:
        _abandon(tx, step)
    elif not fresh:
        tx.mark(step, Status.RUNNING, run.calls[step.calls[0]].tries)
        _announce(tx, step)
    else:
        _hold_or_release(tx, step)


def _hold_or_release(tx: Transition, step: Step) -> None:
    run, tool = tx.run, step.plan.tool
    profile = tx.catalog.tools[tool].profile
    if (profile.acts_as_write and tool in run.spare) or (
        run.phase is Phase.PLANNING and profile.has_effects and (run.errors or not profile.eager)
    ):
        # A write whose tool has spare calls is held too: another step may yet claim them.
        run.held.append(step.plan.id)
    else:
        _release(tx, step)


def _inputs(tx: Transition, step: Step) -> list[dict[str, Any]] | None:
    """The arguments of each of the step's calls, or None if it is not to run."""
    run, plan = tx.run, step.plan
    scope = Scope(tx)
    if plan.condition is not None and not scope.holds(plan.condition):
        return None
    for id in plan.after:
        if run.steps[id].cause is not None:
            raise Missing(run.steps[id])
    optional = tx.catalog.tools[plan.tool].profile.optional
    if plan.loop is None:
        return [scope.arguments(plan, optional)]
    items = scope.evaluate(plan.loop)
    if not isinstance(items, list):
        raise BadExpression(f"for needs a list, and got {kind_of(items)}")
    if not _grow(tx, step, len(items)):
        raise BadExpression(f"it has {len(items):,} items, too many for max_steps")
    return [scope.arguments(plan, optional, index, item) for index, item in enumerate(items)]


def _skip(tx: Transition, step: Step, source: Step) -> None:
    step.cause = source.cause
    if source.cause is None:
        end(tx, step, Status.SKIPPED, f"{describe(source)} was skipped")
    else:
        cause = tx.run.steps[source.cause]
        end(tx, step, Status.SKIPPED, f"{describe(cause)} failed: {(cause.error or '')[:200]}")


def _release(tx: Transition, step: Step) -> None:
    run, plan = tx.run, step.plan
    profile = tx.catalog.tools[plan.tool].profile
    if profile.acts_as_write and plan.tool in run.spare:
        # The model may have reworded a write that has already happened. Only a person can tell.
        step.error = f"an earlier plan already called {plan.tool} with other arguments"
        if plan.nested:
            refuse(tx, step, f"{step.error}, and a nested call can't be approved")
            return
    elif not profile.approval:
        _start(tx, step)
        return
    elif plan.nested:
        refuse(tx, step, f"{plan.tool} now needs approval, which a nested call can't be given")
        return
    run.waiting[plan.number] = plan.id
    tx.pause()
    tx.set_timer(tx.limits.approval_timeout_ms, "approval", str(plan.id))
    shown = [run.calls[id].args for id in step.calls]
    args_hash = digest(shown)
    if secret := tx.catalog.tools[plan.tool].secret:
        shown = [masked_args(args, secret) for args in shown]
    detail = {"args": shown[0] if plan.loop is None else shown, "args_hash": args_hash}
    tx.mark(step, Status.WAITING, detail=detail)
    if tx.catalog.fleet.notices:
        notifications.notify(tx, "approval", step=plan.number, tool=plan.tool, args_hash=args_hash)


def _start(tx: Transition, step: Step) -> None:
    step.error = None
    tx.mark(step, Status.RUNNING, 1)
    start = inner.start if step.plan.tool in tx.catalog.machine_tools else calls.start
    for id in step.calls:
        if (call := tx.run.calls[id]).status is Status.NOT_STARTED:
            start(tx, call)
    if tx.catalog.has_prewarming:
        _announce(tx, step)


def _announce(tx: Transition, source: Step) -> None:
    run, tools = tx.run, tx.catalog.tools
    for id in source.dependents:
        if tools[run.steps[id].plan.tool].warms:
            tx.commands.append(PreWarm(run.key, id, source.plan.id))


def hurry(tx: Transition) -> None:
    """The soft deadline is near. An effect that has been dispatched is left to finish."""
    run, tools = tx.run, tx.catalog.tools
    run.hurried = True
    held = set(run.held)
    for id, step in run.steps.items():
        profile = tools[step.plan.tool].profile
        if profile.critical:
            continue
        if id in held and not any(run.calls[call].attempt for call in step.calls):
            held.remove(id)
            _abandon(tx, step)
        elif step.status is Status.RUNNING and not profile.ledgered:
            _abandon(tx, step)
    run.held = [id for id in run.held if id in held]


def _abandon(tx: Transition, step: Step) -> None:
    if any(tx.run.calls[id].status in _OPEN for id in step.calls):
        _shed(tx, step)
    refuse(tx, step, _TOO_LATE, Status.SKIPPED)
    for id in step.calls:
        calls.skip(tx, tx.run.calls[id], _TOO_LATE)


def _shed(tx: Transition, step: Step) -> None:
    tx.run.shed = True
    tx.remark(f"{describe(step)} was skipped: {_TOO_LATE}")


def on_decision(tx: Transition, decision: Decision) -> None:
    run = tx.run
    if decision.step not in run.waiting:
        return
    step = run.steps[run.waiting[decision.step]]
    if decision.args_hash not in (None, digest([run.calls[id].args for id in step.calls])):
        return
    if decision.approve:
        stop_waiting(tx, step)
        _start(tx, step)
    else:
        refuse(tx, step, "denied" + (f": {decision.reason}" if decision.reason else ""))


def on_approval_expired(tx: Transition, id: str) -> None:
    step = tx.run.steps.get(int(id))
    if step is not None and step.plan.id == tx.run.waiting.get(step.plan.number):
        limit = tx.limits.approval_timeout_ms
        refuse(tx, step, f"nobody approved it within {limit} ms (approval_timeout_ms)")


def refuse(tx: Transition, step: Step, reason: str, status: Status = Status.FAILED) -> None:
    """End the calls of a step that waits, or is held, without running them."""
    stop_waiting(tx, step)
    for id in step.calls:
        if (call := tx.run.calls[id]).status is Status.NOT_STARTED:
            call.status, call.error = status, reason
            tx.ended.append(call)


def stop_waiting(tx: Transition, step: Step) -> None:
    tx.run.waiting.pop(step.plan.number, None)
    tx.unpause()


def _collect(tx: Transition, step: Step) -> None:
    """All of the step's calls have ended."""
    if step.plan.loop is None:
        call = tx.run.calls[step.calls[0]]
        if call.status is Status.NOT_STARTED:
            _gate_again(tx, step, 1)
            return
        if call.fallbacks or call.cached:
            calls.remark(tx, call)
        end(tx, step, call.status, call.error, call.tries)
        return
    own = [tx.run.calls[id] for id in step.calls]
    if put_back := sum(call.status is Status.NOT_STARTED for call in own):
        _gate_again(tx, step, put_back)
        return
    for call in own:
        calls.remark(tx, call)
    bad = [(index, call) for index, call in enumerate(own) if call.status is not Status.SUCCESS]
    attempts = max((call.tries for call in own), default=0)
    if not bad:
        end(tx, step, Status.SUCCESS, None, attempts)
        return
    index, worst = min(bad, key=lambda pair: _WORST_FIRST.index(pair[1].status))
    end(tx, step, worst.status, f"item {index}: {worst.error}", attempts)


def _gate_again(tx: Transition, step: Step, count: int) -> None:
    """So many of its calls were not run, since their tool has changed."""
    step.open_calls = count
    if tx.run.verdict is not None:
        refuse(tx, step, "the run ended", Status.CANCELLED)
    else:
        tx.mark(step, Status.NOT_STARTED)
        _hold_or_release(tx, step)


def end(tx: Transition, step: Step, status: Status, error: str | None, attempts: int = 0) -> None:
    run = tx.run
    step.error, step.ended_at = error, run.now
    if status is not Status.SUCCESS and status is not Status.SKIPPED:
        step.cause = step.plan.id
    if step.guesses:
        speculation.drop(tx, step)
    tx.mark(step, status, attempts, error)
    run.open_steps -= 1
    if run.agent is not None:
        run.agent.news.append(step.plan.id)
    for id in step.dependents:
        dependent = run.steps[id]
        dependent.unmet -= 1
        if tx.catalog.tools_with_secrets:
            masking.foresee(tx, dependent, step)
        if not dependent.unmet:
            tx.ready.append(dependent)
        elif dependent.unmet_inputs:
            speculation.source_ended(tx, dependent, step)
    step.dependents = []


def discard(tx: Transition) -> list[int]:
    """The plan broke. Its steps go; the calls that it dispatched stay, for the next to claim.

    Gives the steps' numbers.
    """
    run = tx.run
    gone = [step for id, step in run.steps.items() if id >= run.first_id]
    for step in gone:
        stop_waiting(tx, step)
        speculation.drop(tx, step)
        del run.steps[step.plan.id]
        for id in step.calls:
            call = run.calls[id]
            is_made = call.attempt and call.status is not Status.NOT_STARTED
            if call.copy_of is None and (is_made or call.status is Status.SUCCESS):
                reuse.spare(tx, call)
            else:
                call.step = None
                del run.calls[id]
    run.held, run.size, run.open_steps = [], run.earlier_size, 0
    tx.ready.clear()
    return [step.plan.number for step in gone if not step.plan.nested]
