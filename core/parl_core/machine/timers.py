"""What a `Timer` record sets off: the time-out, the run's timers, and checks for silence."""

from parl_core.machine import (
    agent_turns,
    deadlines,
    doubt,
    graph,
    planner,
    settling,
    threads,
    verdict,
)
from parl_core.machine.kinds import kind_of, tool
from parl_core.machine.transition import Transition
from parl_schemas.outcomes import ErrorCode, Status


def on_timer(tx: Transition, at: int) -> None:
    run = tx.run
    if (asked := run.deadlines.host_timer_at) is not None and asked <= at:
        deadlines.forget_host_timer(run)
    if (timeout_at := deadlines.timeout_at(run)) is not None and timeout_at <= at:
        error = f"the run timed out after {tx.limits.business_timeout_ms} ms (business_timeout_ms)"
        verdict.fail(run, ErrorCode.TIMED_OUT, error)
        return
    for kind, id in deadlines.take_timers(run, at):
        if kind == graph.APPROVAL_TIMER:
            graph.on_approval_expired(tx, id)
        elif kind == agent_turns.RETRY_TIMER:
            agent_turns.on_retry_timer(tx)
        elif kind == doubt.LOOK_UP_TIMER:
            settling.look_up(tx, id)
        elif kind == threads.PATIENCE_TIMER:
            threads.on_patience_over(tx)
        elif (call := run.calls.by_id[id]).status is Status.RUNNING:
            kind_of(tx.catalog, call.tool).on_timer(tx, call)
    if deadlines.take_served_check(run, at):
        tool.check_served(tx)
        agent_turns.check_served(tx)
    if (silent_at := run.planner.stream.silent_at) is not None and silent_at <= at:
        graph.advance(tx)  # Steps that just expired must end before their plan is discarded.
        planner.on_silence(tx)
