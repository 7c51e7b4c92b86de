"""A run's clock and timers. The host times only the earliest, and `timers` acts on what is due."""

from heapq import heappop, heappush

from parl_core.machine.commands import SetTimer
from parl_core.machine.state import Phase, Run
from parl_core.machine.transition import Transition
from parl_schemas.limits import FOREVER_MS
from parl_schemas.outcomes import Downtime

OUTAGE_MS = 1000
"""On Kafka, a shorter gap is an ordinary change of owner."""

_NEAR_MS = 500
_MAX_DOWNTIMES = 20


def start_clock(tx: Transition) -> None:
    tx.run.deadlines.timeout_at = tx.run.now + tx.limits.business_timeout_ms


def hold_clock(run: Run) -> None:
    """Until `start_clock`."""
    run.deadlines.timeout_at = run.now + FOREVER_MS


def timeout_at(run: Run) -> int | None:
    """None while the run can't time out. A child has the time that was left, and only the child
    knows whether its clock has stopped."""
    verdict = run.verdict
    explains = verdict.needs_explanation and run.phase is Phase.JOINING
    is_over = verdict.status is not None and not explains
    stopped = is_over or run.deadlines.paused_at is not None or run.calls.running_children
    return None if stopped else run.deadlines.timeout_at


def time_left(run: Run) -> int:
    return run.deadlines.timeout_at - (run.deadlines.paused_at or run.now)


def pause(run: Run) -> None:
    if run.deadlines.paused_at is None:
        run.deadlines.paused_at = run.now


def unpause(run: Run) -> None:
    """Unless the run still waits, or sleeps."""
    deadlines = run.deadlines
    if deadlines.paused_at is not None and not (run.calls.running_pauses or run.is_waiting):
        add_pause(run, run.now - deadlines.paused_at)
        deadlines.paused_at = None


def add_pause(run: Run, paused_ms: int) -> None:
    run.deadlines.timeout_at += paused_ms
    run.deadlines.paused_ms += paused_ms


def resume(run: Run, unowned_ms: int) -> None:
    """While no process owns a run its clock stops, and the last owner's timer is gone."""
    if run.deadlines.paused_at is None:
        run.deadlines.timeout_at += unowned_ms
    forget_host_timer(run)
    if unowned_ms:
        add_downtime(run, run.now - unowned_ms)


def add_downtime(run: Run, since: int, tool: str | None = None) -> None:
    kept = [old for old in run.deadlines.downtime if old.since < since or old.tool != tool]
    run.deadlines.downtime = (*kept, Downtime(since, run.now, tool))[-_MAX_DOWNTIMES:]


def near_at(tx: Transition) -> int | None:
    """When the soft deadline is near, if the run's clock is going. It is counted back from the
    time-out, since the two stop together."""
    run, limits = tx.run, tx.limits
    if limits.deadline_ms is None or run.verdict.status or run.deadlines.paused_at is not None:
        return None
    return run.deadlines.timeout_at - limits.business_timeout_ms + limits.deadline_ms - _NEAR_MS


def is_near(tx: Transition) -> bool:
    return tx.run.deadlines.deadline_near or ((at := near_at(tx)) is not None and at <= tx.run.now)


def mark_near(run: Run) -> None:
    run.deadlines.deadline_near = True


def mark_step_skipped(run: Run) -> None:
    run.deadlines.skipped_for_deadline = True


def schedule_served_check(tx: Transition) -> None:
    """Work has gone to executors. If it stays out for a while, the host looks for them."""
    if tx.run.deadlines.check_served_at is None:
        tx.run.deadlines.check_served_at = tx.run.now + max(tx.limits.unserved_timeout_ms // 2, 1)


def take_served_check(run: Run, at: int) -> bool:
    deadlines = run.deadlines
    if is_due := deadlines.check_served_at is not None and deadlines.check_served_at <= at:
        deadlines.check_served_at = None
    return is_due


def set_timer(run: Run, delay_ms: int, kind: str, id: str) -> None:
    heappush(run.deadlines.timers, (run.now + int(delay_ms), kind, id))


def drop_timers(run: Run, kind: str) -> None:
    run.deadlines.timers = sorted(timer for timer in run.deadlines.timers if timer[1] != kind)


def take_timers(run: Run, at: int) -> list[tuple[str, str]]:
    """The kind and id of each that is due."""
    due = []
    while run.deadlines.timers and run.deadlines.timers[0][0] <= at:
        due.append(heappop(run.deadlines.timers)[1:])
    return due


def set_host_timer(run: Run, at: int, now: int) -> SetTimer:
    run.deadlines.host_timer_at = at
    return SetTimer(run.tenant, run.request_id, at, max(at - now, 0))


def forget_host_timer(run: Run) -> None:
    run.deadlines.host_timer_at = None


def update_host_timer(tx: Transition) -> None:
    """A timer that moves later is left to fire early, which costs less than moving it each time.

    The exception is a run that only waits for a person. An early timer would cost it a record and
    a snapshot.
    """
    run, deadlines = tx.run, tx.run.deadlines
    current = deadlines.host_timer_at
    if (  # After most records nothing is due sooner, and this is the quick way to tell.
        current is not None
        and not (deadlines.timers or run.graph.awaiting_approval or tx.catalog.has_noncritical)
        and run.planner.stream.silent_at is None
        and current <= (deadlines.check_served_at or current) <= deadlines.timeout_at
    ):
        return
    people = run.calls.awaiting_person
    waits = run.graph.awaiting_approval or people
    if parked := bool(waits) and run.calls.running == people and run.agent is None:
        deadlines.check_served_at = None
    first = deadlines.timers[0][0] if deadlines.timers else None
    near = near_at(tx) if tx.catalog.has_noncritical and not deadlines.deadline_near else None
    times = (first, deadlines.check_served_at, run.planner.stream.silent_at, timeout_at(run), near)
    at = min(filter(None, (*times, run.now + FOREVER_MS)))
    if current is None or at < current or (parked and at > current):
        tx.commands.append(set_host_timer(run, at, run.now))
