"""A run's timers. The host times only the earliest, and its `Timer` record sets off those due."""

from heapq import heappop

from parl_core.machine import agents, calls, graph, inner, planning
from parl_core.machine.commands import SetTimer
from parl_core.machine.state import Phase, Run
from parl_core.machine.transition import Transition
from parl_schemas.limits import FOREVER_MS

_DUE = {
    "retry": calls.on_retry_due,
    "approval": graph.on_approval_expired,
    "sleep": inner.on_slept,
    "child": inner.on_reminder_due,
}


def _deadline(run: Run) -> int | None:
    """A child has the time that was left, and only it knows whether its clock has stopped."""
    is_over = run.verdict is not None and not (run.explains and run.phase is Phase.JOINING)
    stopped = is_over or run.paused_at is not None or run.open_children
    return None if stopped else run.deadline


def check_hurry(tx: Transition) -> None:
    if tx.is_late and not tx.run.hurried:
        graph.hurry(tx)


def on_timer(tx: Transition, at: int) -> None:
    run = tx.run
    if run.wake_at is not None and run.wake_at <= at:
        run.wake_at = None
    if (deadline := _deadline(run)) is not None and deadline <= at:
        limit = tx.limits.business_timeout_ms
        tx.fail(f"the run timed out after {limit} ms (business_timeout_ms)")
        return
    due = []
    while run.timers and run.timers[0][0] <= at:
        due.append(heappop(run.timers))
    for _, kind, id in due:
        _DUE[kind](tx, id)
    if run.check_at is not None and run.check_at <= at:
        calls.on_check_due(tx)
        agents.on_check_due(tx)
    if run.stream.silent_at is not None and run.stream.silent_at <= at:
        graph.advance(tx)  # Steps that just expired must end before their plan is discarded.
        if planning.is_reading(tx):
            planning.on_silence(tx)


def arm(tx: Transition) -> None:
    """A timer that moves later is left to fire early, which costs less than moving it each time.

    Not so for a run that only waits for a person, which that would cost a record and a snapshot.
    """
    run = tx.run
    parked = bool(run.waiting) and not run.open_calls and run.agent is None
    if parked:
        run.check_at = None
    first = run.timers[0][0] if run.timers else None
    hurry = tx.hurry_at if tx.catalog.has_noncritical and not run.hurried else None
    times = (first, run.check_at, run.stream.silent_at, _deadline(run), hurry)
    at = min(*filter(None, times), run.now + FOREVER_MS)
    if run.wake_at is None or at < run.wake_at or (parked and at > run.wake_at):
        run.wake_at = at
        tx.commands.append(SetTimer(run.tenant, run.request_id, at, max(at - run.now, 0)))
