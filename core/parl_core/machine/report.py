"""A run's state as its users see it."""

from parl_core.machine.call_state import CallState
from parl_core.machine.kinds import kind_of
from parl_core.machine.reuse import ids_in
from parl_core.machine.state import AgentState, Phase, Run, Step
from parl_core.machine.transition import describe_call
from parl_core.machine.undo_report import add_undos
from parl_core.plan.items import references
from parl_schemas.base import unchecked
from parl_schemas.catalog import Catalog
from parl_schemas.outcomes import (
    AgentOutcome,
    Handover,
    Outcome,
    RecordedCall,
    Status,
    StepOutcome,
    Usage,
)
from parl_schemas.plan_text import as_json
from parl_schemas.threads import TEXT_CHARS

_INTENT_CHARS = 1000  # For the index of similar runs.
_HAS_OUTPUT = (Status.SUCCESS, Status.UNDONE)
_BAD = (Status.FAILED, Status.UNKNOWN)
_BULKY_EVENTS = ("progress", "text", "log")
_outcome = unchecked(Outcome)


def report(run: Run, catalog: Catalog) -> Outcome:
    """The outcome of a finished run, or how an unfinished one stands."""
    done = run.phase is Phase.DONE
    unfinished = Status.WAITING if run.is_waiting else Status.RUNNING
    superseded = [
        id
        for tool, by_arguments in run.reusable.unmatched_calls.items()
        if catalog.tools[tool].profile.ledgered
        for ids in by_arguments.values()
        for id in ids
    ]
    fields = {
        "request_id": run.request_id,
        "tenant": run.tenant,
        "status": run.verdict.status if done and run.verdict.status else unfinished,
        "answer": run.verdict.answer,
        "error": _error(run),
        "error_code": run.verdict.error_code,
        "answer_missing": run.verdict.answer_missing or None,
        "shares_values": run.usage.shares_values,
        "usage": Usage(
            model_calls=run.usage.model_calls,
            prompt_tokens=run.usage.prompt_tokens,
            completion_tokens=run.usage.completion_tokens,
        ),
        "steps": report_steps(run, catalog),
        "superseded": [_call(run.calls.by_id[id], catalog) for id in superseded],
        "notes": list(run.events.notes),
        "question": run.request.question,
        "plan": run.plan.earlier_text + "".join(run.plan.pieces),
        "created_at": run.created_at,
        "ended_at": run.now if done else None,
        "fingerprint": run.request.fingerprint,
        "journal": run.events.entries if done else [],
        "depth": max([step.depth for step in run.graph.steps.values()], default=0),
        "traceparent": run.request.traceparent,
        "caller_span": run.request.caller_span,
        "rerun_of": run.request.rerun_of,
        "downtime": list(run.deadlines.downtime) if run.deadlines.downtime else None,
    }
    outcome = _outcome(fields)
    if run.verdict.status is not Status.SUCCESS:
        outcome.failed_step = _failed_step(run)
        outcome.ending = None if done else run.verdict.status
        if done or run.calls.writes_applied or run.calls.running_writes or run.request.rerun_of:
            add_undos(run, catalog, outcome, superseded)
    if run.request.thread is not None and run.request.parent is None:
        made = (call for call in run.calls.by_id.values() if call.made_for is not None)
        writes = [StepOutcome(call.tool, call.status, call.args, call.output) for call in made]
        outcome.child_writes = writes or None
    # While a program is being repaired, the run has no plan.
    if run.plan.programs and (run.agent is not None or not run.plan.pieces):
        outcome.language = "python"
        for step in run.graph.steps.values():
            if step.plan.number in outcome.steps:
                outcome.steps[step.plan.number].line = step.plan.line or None
    if run.agent is not None and run.agent.program is not None:
        outcome.depth = max(sum(map(bool, run.agent.turns.results)), outcome.depth)
    if catalog.tools_with_secrets:
        _mark_secrets(outcome, catalog)
        if run.secrets.values:
            outcome.sensitive, outcome.secrets = True, list(run.secrets.values)
    if run.agent is not None and run.agent.program is None:
        outcome.agent = _agent(run, run.agent)
        if catalog.fleet.embedder is not None or run.request.thread is not None:
            intent = run.agent.intent
            intent = run.secrets.scrubber.value(intent) if run.secrets.values else intent
            chars = _INTENT_CHARS if run.request.thread is None else TEXT_CHARS
            outcome.agent.intent = as_json(intent)[:chars]
        outcome.depth = max(outcome.agent.turns - 1, outcome.depth)
    if run.request.parent is not None:
        outcome.parent = run.request.parent
        outcome.handover = _handover(run, catalog) if done else None
    elif run.request.thread is not None:
        outcome.thread, outcome.turn_came_at = run.request.thread, run.request.turn_came_at
    return outcome


def report_live(run: Run, catalog: Catalog) -> Outcome:
    """`report`, with the events that say when the run waited for what."""
    outcome = report(run, catalog)
    outcome.journal = [entry for entry in run.events.entries if entry[1] not in _BULKY_EVENTS]
    return outcome


def _failed_step(run: Run) -> int | None:
    """A nested call has the number of the step that it is in."""
    step = run.graph.steps.get(run.verdict.blamed_step) if run.verdict.blamed_step else None
    return step.plan.number if step else None


def _mark_secrets(outcome: Outcome, catalog: Catalog) -> None:
    """The plan's text counts too: a line that is unfinished, or wrong, has no step."""
    outcome.sensitive = False
    steps = [*outcome.steps.values(), *outcome.superseded, *(outcome.child_writes or ())]
    for step in steps:
        steps += step.children
        if step.tool in catalog.tools_with_secrets:
            step.secret, outcome.sensitive = catalog.tools[step.tool].secret, True
        elif catalog.may_run_agent(step.tool) and not step.ended_at:
            # Only at its end does a child say which of these were secret.
            step.secret, outcome.sensitive = sorted((step.args or {}).keys() - {"name"}), True
    names = catalog.python_names if outcome.language else {}
    named = [python for python, own in names.items() if own in catalog.tools_with_secrets]
    if any(name in (outcome.plan or "") for name in (*catalog.tools_with_secrets, *named)):
        outcome.sensitive = True


def _agent(run: Run, agent: AgentState) -> AgentOutcome:
    log = (
        "".join(entry[5] for entry in run.events.entries if entry[1] == "log")
        if agent.logged_chars
        else ""
    )
    turns, is_live = len(agent.reply_digests), run.verdict.status is None
    shown = AgentOutcome(agent.name, agent.version, turns, agent.memory_bytes, log, agent.fault)
    shown.is_busy = (agent.is_taking_turn and not agent.turns.blocked and is_live) or None
    shown.messages = agent.messages
    shown.message_ids = list(agent.mailbox.message_ids) or None
    return shown


def _handover(run: Run, catalog: Catalog) -> Handover:
    # A copy, or the call that started a child, only mirrors the undo of other calls.
    made = [
        call for call in run.calls.by_id.values() if call.copy_of is None and call.child_id is None
    ]
    return Handover(
        paused_ms=run.deadlines.paused_ms,
        secrets=list(run.secrets.values) or None,
        in_doubt=any(call.status is Status.UNKNOWN for call in run.calls.by_id.values()),
        changes=run.calls.writes_applied - sum(call.status is Status.UNDONE for call in made),
        undoable=[_recorded(run.calls.by_id[id]) for id in run.calls.undoable],
        other_writes=None if run.request.thread is None else _other_writes(run, made, catalog),
    )


def _other_writes(run: Run, made: list[CallState], catalog: Catalog) -> list[RecordedCall]:
    undoable = set(run.calls.undoable)
    return [
        _recorded(call)
        for call in made
        if call.status is Status.SUCCESS and call.undoes is None and call.id not in undoable
        if call.made_for is not None or catalog.tools[call.tool].profile.has_effects
    ]


def _recorded(call: CallState) -> RecordedCall:
    return RecordedCall(tool=call.current_tool, args=call.args, output=call.output)


def _error(run: Run) -> str | None:
    """The verdict's cause, then whatever else a person must look into. A live run has one only
    while its agent is blocked."""
    if run.verdict.status in (None, Status.SUCCESS):
        blocked = run.agent.turns.blocked if run.agent else None
        return blocked and run.secrets.scrubber.text(blocked)
    problems = [run.verdict.error or "the run was cancelled"]
    blamed = run.calls.by_id.get(run.verdict.blamed_call or "")
    for call in run.calls.by_id.values():
        in_doubt = call.status is Status.UNKNOWN and call.undoes is None
        undo = run.calls.by_id.get(f"{call.id}.undo")
        undo_failed = undo is not None and undo.status in _BAD and not undo.applied
        if in_doubt or undo_failed:
            name = describe_call(call)
            if undo_failed or blamed is None or describe_call(blamed) != name:
                state = "is UNKNOWN" if in_doubt else "still stands"
                problems.append(f"{name} {state}: {call.error}")
    more = [f"and {len(problems) - 5} more"] if len(problems) > 5 else []
    error = "; ".join(problems[:5] + more)
    return run.secrets.scrubber.text(error) if run.secrets.values else error


def report_unmatched(run: Run, catalog: Catalog) -> list[StepOutcome]:
    """The calls of the plans that were replaced, in the order that they were made."""
    ids = set(ids_in(run.reusable.unmatched_calls))
    return [_call(call, catalog) for id, call in run.calls.by_id.items() if id in ids]


def report_steps(run: Run, catalog: Catalog) -> dict[int, StepOutcome]:
    steps: dict[int, StepOutcome] = {}
    nested: list[StepOutcome] = []
    for step in run.graph.steps.values():
        shown = _step(run, step, catalog)
        if step.plan.nested:  # Those of one step come right before it.
            shown.nested = True
            nested.append(shown)
            continue
        steps[step.plan.number] = shown
        if nested:
            shown.children, nested = shown.children + nested, []
    return steps


def _step(run: Run, step: Step, catalog: Catalog) -> StepOutcome:
    plan = step.plan
    shown = StepOutcome(plan.tool, step.status, error=step.error, planned_at=step.planned_at)
    profile = catalog.tools[plan.tool].profile
    shown.ended_at, shown.lock = step.ended_at, profile.lock
    if profile.resources or profile.implicit_deps:
        shown.resources = list(profile.resources) or None
        shown.implicit_deps = list(profile.implicit_deps) or None
    if plan.after or plan.condition is not None:
        shown.needs = _numbers(run, references(*plan.args.values(), plan.loop))
        shown.follows = _numbers(run, references(plan.condition) + plan.after)
    elif step.sources:
        shown.needs = _numbers(run, step.sources)

    if step.status is Status.WAITING and plan.number in run.graph.awaiting_approval:
        shown.waits_for = "approval"

    if plan.loop is not None:
        shown.children = items = [_call(run.calls.by_id[id], catalog) for id in step.calls]
        shown.output = run.output(step) if step.status in _HAS_OUTPUT else None
        shown.attempts = max((item.attempts for item in items), default=0)
        shown.started_at = min((item.started_at for item in items if item.started_at), default=None)
        shown.applied = any(item.applied for item in items) or None
        shown.fallback = next((item.fallback for item in items if item.fallback), None)
        shown.cached = "stale" if any(item.cached == "stale" for item in items) else None
        shown.decided_by = next((item.decided_by for item in items if item.decided_by), None)
        shown.waits_for = shown.waits_for or next((i.waits_for for i in items if i.waits_for), None)
    elif step.calls:
        call = run.calls.by_id[step.calls[0]]
        shown.args, shown.attempts, shown.applied = call.args, call.tries, call.applied or None
        shown.output, shown.started_at = call.output, _started_at(call)
        shown.ended_at = step.ended_at and (call.ended_at or step.ended_at)
        shown.queued_at = call.dispatched_at or None
        kind_of(catalog, call.tool).describe(call, shown)
        if call.decided is not None or call.waits_for is not None:
            _describe_people(call, shown)
    return shown


def _describe_people(call: CallState, shown: StepOutcome) -> None:
    if call.decided is not None:
        shown.decided_by, shown.original_args = call.decided.by, call.decided.original_args
    if call.waits_for is not None:
        shown.status, shown.waits_for, shown.call_id = Status.WAITING, call.waits_for, call.id
        shown.error = call.error


def _numbers(run: Run, ids: list[int]) -> list[int] | None:
    """The steps' numbers. A nested call has none, so it gives those of the steps that it reads."""
    numbers: dict[int, None] = {}
    for id in ids:
        plan = run.graph.steps[id].plan
        if plan.nested:
            numbers |= dict.fromkeys(_numbers(run, references(*plan.args.values())) or ())
        else:
            numbers[plan.number] = None
    return list(numbers) or None


def _started_at(call: CallState) -> int | None:
    return call.started_at or call.dispatched_at or None


def _call(call: CallState, catalog: Catalog) -> StepOutcome:
    shown = StepOutcome(call.tool, call.status, call.args, call.output, call.error, call.tries)
    shown.started_at, shown.ended_at = _started_at(call), call.ended_at
    shown.applied, shown.queued_at = call.applied or None, call.dispatched_at or None
    kind_of(catalog, call.tool).describe(call, shown)
    _describe_people(call, shown)
    return shown
