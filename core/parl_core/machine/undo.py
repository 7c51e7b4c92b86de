"""Undoing a failed run's writes: one at a time, and the last to complete first."""

from parl_core.machine import calls, events
from parl_core.machine.call_state import CallState
from parl_core.machine.kinds.tool import TOOL
from parl_core.machine.transition import Transition
from parl_core.machine.values import BadExpression, pick
from parl_schemas.outcomes import Status


def advance(tx: Transition) -> bool:
    """For a run with no write in flight. True if an undo has now been started."""
    run = tx.run
    while run.calls.undoable:
        write = run.calls.by_id[run.calls.undoable[-1]]
        undo = run.calls.by_id.get(f"{write.id}.undo") or _start(tx, write)
        if undo.status is Status.RUNNING:
            return True
        calls.pop_undoable(run)
        _record(tx, write, undo)
    return False


def _start(tx: Transition, write: CallState) -> CallState:
    profile = tx.catalog.tools[write.current_tool].profile
    assert profile.undo is not None
    args = {"args": write.args, "output": write.output}
    undo = CallState(f"{write.id}.undo", profile.undo, args, write.step_number, undoes=write.id)
    calls.add(tx.run, undo)
    try:
        if profile.undo_args is not None:
            undo.args = {name: pick(args, path) for name, path in profile.undo_args.items()}
    except BadExpression as error:
        tx.set_call_status(undo, Status.FAILED)
        undo.error = f"undo_args: {error}"
    else:
        TOOL.begin(tx, undo)
    return undo


def _record(tx: Transition, write: CallState, undo: CallState) -> None:
    by_id = tx.run.calls.by_id
    if undo.status is not Status.SUCCESS and not undo.applied:  # Nothing needs an undo's output.
        _record_failure(tx, write, undo)
        return
    _mark_undone(tx, write)
    if write.made_for is not None:
        events.add_note_once(
            tx.run, f"step {write.step_number}: its call to {write.tool} was undone"
        )
        write = by_id[write.made_for]
        write.child_writes_standing -= 1
        # A child that is undone in part has no true answer, and yet a rerun must not repeat it.
        write.applied = write.child_writes_standing > 0
        if write.child_writes_standing:
            return
        _mark_undone(tx, write)
    for copy in filter(None, map(by_id.get, write.copies)):
        _mark_undone(tx, copy)


def _mark_undone(tx: Transition, call: CallState) -> None:
    tx.set_call_status(call, Status.UNDONE)
    if call.step_id is not None:
        step = tx.run.graph.steps[call.step_id]
        step.undone_calls += 1
        if step.undone_calls == len(step.calls):
            events.mark_step(tx, step, Status.UNDONE, call.tries)


def _record_failure(tx: Transition, write: CallState, undo: CallState) -> None:
    in_doubt = undo.status is Status.UNKNOWN
    what = "may or may not have been undone" if in_doubt else "could not be undone"
    write.error = f"it {what}: {undo.tool}: {undo.error}"
    if in_doubt:
        tx.set_call_status(write, Status.UNKNOWN)
    if write.step_id is not None:
        step = tx.run.graph.steps[write.step_id]
        step.error = write.error
        events.mark_step(
            tx, step, Status.UNKNOWN if in_doubt else step.status, write.tries, write.error
        )
