"""A run's state as its users see it."""

from parl_orchestrator.machine.state import CallState, Phase, Run, Step
from parl_orchestrator.machine.values import references
from parl_schemas.catalog import Catalog
from parl_schemas.outcomes import Outcome, Status, StepOutcome, Usage


def report(run: Run, catalog: Catalog) -> Outcome:
    """The outcome of a finished run, or how an unfinished one stands."""
    done = run.phase is Phase.DONE
    unfinished = Status.WAITING if run.waiting else Status.RUNNING
    return Outcome(
        request_id=run.request_id,
        tenant=run.tenant,
        status=run.verdict if done and run.verdict else unfinished,
        answer=run.answer,
        error=_error(run),
        usage=Usage(
            model_calls=run.model_calls,
            prompt_tokens=run.prompt_tokens,
            completion_tokens=run.completion_tokens,
        ),
        steps=report_steps(run, catalog),
        superseded=[
            _call(run.calls[id])
            for tool, spares in run.spare.items()
            if catalog.tools[tool].profile.has_effects or catalog.tools[tool].profile.ledgered
            for ids in spares.values()
            for id in ids
        ],
        notes=run.notes,
        question=run.question,
        plan="".join(run.plan),
        created_at=run.created_at,
        ended_at=run.now if done else None,
        fingerprint=run.fingerprint,
        journal=run.journal if done else [],
    )


def _error(run: Run) -> str | None:
    """The verdict's cause, then whatever else a person must look into."""
    if run.verdict in (None, Status.SUCCESS):
        return None
    problems = [run.error or "the run was cancelled"]
    for call in run.calls.values():
        if call.undoes is None and call.error and call.status in (Status.UNKNOWN, Status.SUCCESS):
            name = f"step {call.number} ({call.tool})"
            if not problems[0].startswith(name):
                state = "is UNKNOWN" if call.status is Status.UNKNOWN else "still stands"
                problems.append(f"{name} {state}: {call.error}")
    more = [f"and {len(problems) - 5} more"] if len(problems) > 5 else []
    return "; ".join(problems[:5] + more)


def report_steps(run: Run, catalog: Catalog) -> dict[int, StepOutcome]:
    return {step.plan.number: _step(run, step, catalog) for step in run.steps.values()}


def _step(run: Run, step: Step, catalog: Catalog) -> StepOutcome:
    plan = step.plan
    own = [run.calls[id] for id in step.calls]
    needs, follows = step.sources, []
    if plan.after or plan.condition is not None:
        data = [*plan.args.values(), plan.loop or ["lit", None]]
        needs = list(dict.fromkeys(id for expr in data for id in references(expr)))
        follows = list(dict.fromkeys([*references(plan.condition or ["lit", None]), *plan.after]))
    if plan.loop is None and own:
        (call,) = own
        args, attempts, children = call.args, call.attempt, []
        started_at, ended_at = _started_at(call), step.ended_at and call.ended_at
    else:
        args, children = None, [_call(call) for call in own]
        attempts = max((call.attempt for call in own), default=0)
        started_at = min((child.started_at for child in children if child.started_at), default=None)
        ended_at = None
    return StepOutcome(
        tool=plan.tool,
        status=step.status,
        args=args,
        output=run.output(step) if step.status in (Status.SUCCESS, Status.UNDONE) else None,
        error=step.error,
        attempts=attempts,
        planned_at=step.planned_at,
        started_at=started_at,
        ended_at=ended_at or step.ended_at,
        needs=[run.steps[id].plan.number for id in needs] or None,
        follows=[run.steps[id].plan.number for id in follows] or None,
        lock=catalog.tools[plan.tool].profile.lock,
        children=children,
        applied=any(call.applied for call in own) or None,
    )


def _started_at(call: CallState) -> int | None:
    return call.started_at or call.dispatched_at or None


def _call(call: CallState) -> StepOutcome:
    return StepOutcome(
        tool=call.tool,
        status=call.status,
        args=call.args,
        output=call.output,
        error=call.error,
        attempts=call.attempt,
        started_at=_started_at(call),
        ended_at=call.ended_at,
        applied=call.applied or None,
    )
