"""Checks a run's counters and cross-references. Its cost grows with the run, so it is for tests."""

from collections.abc import Iterator

from parl_core.machine.calls import running as running_calls
from parl_core.machine.doubt import LOOK_UP_TIMER
from parl_core.machine.kinds import BUILT_IN_KINDS
from parl_core.machine.reuse import ids_in
from parl_core.machine.state import Phase, Run, Step
from parl_core.machine.transition import InvalidRun, describe
from parl_schemas.built_ins import RECEIVE
from parl_schemas.outcomes import Status

_OPEN = (Status.NOT_STARTED, Status.WAITING, Status.RUNNING)

_Rules = Iterator[tuple[str, bool]]  # What should be true, and whether it is.


def validate(run: Run) -> None:
    """Raises `InvalidRun`. It holds between records, not in the middle of one."""
    rules = [*_phase(run), *_graph(run), *_calls(run), *_deadlines(run)]
    for step in run.graph.steps.values():
        rules += [(f"{describe(step)} {rule}", holds) for rule, holds in _step(run, step)]
    if broken := [rule for rule, holds in rules if not holds]:
        raise InvalidRun(f"at offset {run.offset} it is not true that {'; '.join(broken)}")


def _phase(run: Run) -> _Rules:
    phase, verdict = run.phase, run.verdict
    yield "only an admitted run has a catalog", bool(run.catalog) == (phase is not Phase.ADMITTING)
    explains = phase is Phase.JOINING and verdict.needs_explanation
    is_closing = phase in (Phase.CLOSING, Phase.DONE) or explains
    yield "a run closes once it has a verdict", is_closing == (verdict.status is not None)
    yield "a run ends with no write running", not (phase is Phase.DONE and run.calls.running_writes)
    if (agent := run.agent) is not None:
        turns = len(agent.turns.times)
        yield "each turn has its results", len(agent.turns.results) == turns
        yield "at most one turn is out", turns - len(agent.reply_digests) in (0, 1)
        yield "only a turn that is out is blocked", agent.is_taking_turn or not agent.turns.blocked
        receives = [c.id for c in running_calls(run) if c.tool == RECEIVE]
        listed = [id for ids in agent.mailbox.receivers.values() for id in ids]
        yield "the mailbox knows who waits", sorted(listed) == sorted(receives)


def _graph(run: Run) -> _Rules:
    graph, steps = run.graph, run.graph.steps.values()
    yield "open_steps is right", graph.open_steps == sum(step.status in _OPEN for step in steps)
    yield "size counts every step", graph.size >= len(steps)
    plans = [
        step.plan
        for step in steps
        if step.status is Status.WAITING and not any(c.waits_for for c in run.calls_of(step))
    ]
    waiting = {plan.number: plan.id for plan in plans if plan.tool != RECEIVE}
    yield (
        "the WAITING steps await approval, or their calls wait",
        graph.awaiting_approval == waiting,
    )
    held = [graph.steps[id].status for id in graph.held]
    yield "held steps have not started", set(held) <= {Status.NOT_STARTED}


def _step(run: Run, step: Step) -> _Rules:
    own, steps = run.calls_of(step), run.graph.steps
    yield "has ended_at once it has ended", (step.ended_at is None) == (step.status in _OPEN)
    yield "owns its calls", all(call.step_id == step.plan.id for call in own)
    # An item of a `for` that was put back counts again only once the other items have ended.
    has_begun = step.status is Status.RUNNING or any(call.waits_for for call in own)
    counted = (Status.RUNNING,) if has_begun else _OPEN
    yield "counts its open calls", step.open_calls == sum(call.status in counted for call in own)
    sources = [steps[id] for id in step.sources if steps[id].ended_at is None]
    yield "counts its open sources", step.open_sources == len(sources)
    yield "is known to its sources", all(step.plan.id in source.dependents for source in sources)
    yield "has no call before its sources end", not (sources and own)


def _calls(run: Run) -> _Rules:
    calls = run.calls
    running = running_calls(run)
    yield "calls.running is right", calls.running == len(running)
    if all(call.ledgered is not None for call in running):
        yield (
            "running_writes is right",
            calls.running_writes == sum(c.ledgered is True for c in running),
        )
    # At most, since a user's tool may have taken a built-in's name.
    kinds = filter(None, (BUILT_IN_KINDS.get(call.tool) for call in running))
    yield "running_pauses is right", 0 <= calls.running_pauses <= sum(k.stops_clock for k in kinds)
    children = sum(call.child_id is not None for call in running)
    yield "running_children is right", calls.running_children == children
    waiting = sum(call.waits_for is not None for call in calls.by_id.values())
    yield "awaiting_person is right", calls.awaiting_person == waiting
    timed = {id for _, kind, id in run.deadlines.timers if kind == LOOK_UP_TIMER}
    watched = timed | {call.verifies for call in running}
    doubted = [call for call in calls.by_id.values() if call.doubt and call.doubt.is_open]
    yield "each open doubt is being settled", all(c.waits_for or c.id in watched for c in doubted)
    retries = {id for _, _, id in run.deadlines.timers}
    yield "each back-off has a timer", all(c.id in retries for c in running if c.backing_off)
    for call in calls.by_id.values():
        if call.step_id is not None:
            step = run.graph.steps.get(call.step_id)
            yield f"call {call.id} is among its step's", step is not None and call.id in step.calls
    unmatched = [calls.by_id[id] for id in ids_in(run.reusable.unmatched_calls)]
    yield "unmatched calls have no step", all(call.step_id is None for call in unmatched)
    listed = {*ids_in(run.reusable.earlier_calls), *calls.undoable}
    yield "earlier and undoable calls exist", listed <= calls.by_id.keys()
    yield "no write is to be undone twice", len(set(calls.undoable)) == len(calls.undoable)


def _deadlines(run: Run) -> _Rules:
    deadlines = run.deadlines
    waits = bool(run.is_waiting or run.calls.running_pauses)
    yield "the clock stops for waits and sleeps", (deadlines.paused_at is not None) == waits
    if run.phase is not Phase.DONE:
        at = deadlines.host_timer_at
        yield "a live run has a timer", at is not None
        if at is not None and deadlines.timers:
            yield "the host's timer is not late", at <= max(min(deadlines.timers)[0], run.now)
