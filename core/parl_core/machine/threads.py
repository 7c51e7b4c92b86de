"""A turn for which a later turn of its thread waits.

Work is left to finish. But a turn that has nothing to do except wait for a person is cancelled,
since the person has moved on. One that needs an operator is given `approval_timeout_ms` first.
"""

from parl_core.machine import calls, deadlines, verdict
from parl_core.machine.commands import CloseTurn, Forward
from parl_core.machine.state import Phase, Run
from parl_core.machine.transition import Transition
from parl_schemas.records import NextTurn

PATIENCE_TIMER = "next turn"
_MOVED_ON = "a new message came in its thread while it waited for a person"


def on_next_turn(tx: Transition, record: NextTurn) -> None:
    """The record comes again now and then, so a child that starts later hears of it too."""
    run = tx.run
    if record.thread != run.request.thread:  # A client has reused this run's request_id.
        tx.commands.append(CloseTurn(run.tenant, run.request_id, record.thread))
        return
    if not run.has_next_turn:
        run.has_next_turn = True
        deadlines.set_timer(run, tx.limits.approval_timeout_ms, PATIENCE_TIMER, "")
    for call in calls.running(run) if run.calls.running_children else ():
        if call.child_id is not None:
            tx.commands.append(Forward(record.model_copy(update={"request_id": call.child_id})))


def make_way(run: Run) -> None:
    """After each record of a run that `has_next_turn`."""
    if run.phase is not Phase.RUNNING or not run.is_waiting or run.calls.with_executors:
        return
    if not (run.agent is not None and run.agent.is_taking_turn) and not _needs_operator(run):
        verdict.interrupt(run, _MOVED_ON)


def on_child_cancelled(run: Run) -> None:
    """The child has made way. Its parent must not take that for a failure, and go on."""
    if run.has_next_turn:
        verdict.interrupt(run, _MOVED_ON)


def on_patience_over(tx: Transition) -> None:
    limit = tx.limits.approval_timeout_ms
    if _needs_operator(tx.run):
        cause = f"the next turn of its thread has waited for {limit} ms (approval_timeout_ms)"
        verdict.interrupt(tx.run, cause)
    else:
        deadlines.set_timer(tx.run, limit, PATIENCE_TIMER, "")


def _needs_operator(run: Run) -> bool:
    if run.agent is not None and run.agent.turns.blocked is not None:
        return True
    return any(call.waits_for == "settlement" for call in calls.running(run))
