"""A write that may have been applied, and is not to end UNKNOWN yet.

The call stays RUNNING with no attempt out. If its tool has a verifier, that looks it up. Failing
that, with `on_unknown="wait"`, it waits for a person. `settling` acts on what they find.
"""

from parl_core.machine import calls, deadlines, events, notifications
from parl_core.machine.call_state import CallState, Doubt
from parl_core.machine.state import Run
from parl_core.machine.transition import Transition
from parl_schemas.limits import FOREVER_MS
from parl_schemas.masking import masked_args
from parl_schemas.outcomes import Status
from parl_schemas.records import Failure, Result

LOOK_UP_TIMER = "look up"


def note_attempt(tx: Transition, call: CallState, result: Result) -> None:
    """An attempt has ended in doubt. This works out until when it could still take effect."""
    profile = tx.catalog.tools[call.current_tool].profile
    timeout_ms = profile.timeout_ms or tx.limits.tool_timeout_ms
    wait_ms = timeout_ms if profile.verify_after_ms is None else profile.verify_after_ms
    if result.failure in (Failure.LOST, Failure.FORGOTTEN):
        wait_ms += timeout_ms  # Its executor may only be cut off, and still running it.
    doubt = call.doubt = call.doubt or Doubt()
    lands_until = FOREVER_MS if result.overran else tx.run.now + wait_ms
    doubt.lands_until = max(doubt.lands_until, lands_until)


def begin(tx: Transition, call: CallState, error: str) -> bool:
    """False if there is no way to find out."""
    if call.doubt is None:  # It was in doubt before an upgrade.
        return False
    call.error = error
    if tx.catalog.tools[call.current_tool].verifier is not None:
        deadlines.set_timer(tx.run, 0, LOOK_UP_TIMER, call.id)
    elif not wait_for_person(tx, call):
        return False
    call.doubt.is_open, call.backing_off, call.ended_at = True, False, None
    return True


def is_unwanted(run: Run, call: CallState) -> bool:
    """Whether a person or the run's agent has called it off."""
    step = None if call.step_id is None else run.graph.steps[call.step_id]
    return run.verdict.is_cancelled or (step is not None and step.cancelled_by_agent)


def may_wait(tx: Transition, call: CallState) -> bool:
    """Even in a run that has failed, so that nothing is undone before the write is settled."""
    if call.undoes is not None or is_unwanted(tx.run, call):
        return False
    profiles = (tx.catalog.tools[tool].profile for tool in (call.tool, call.current_tool))
    return any(profile.on_unknown == "wait" for profile in profiles)


def wait_for_person(tx: Transition, call: CallState) -> bool:
    if not may_wait(tx, call):
        return False
    calls.wait_for_person(tx.run, call, "settlement")
    if call.step_id is not None:
        args = masked_args(call.args, tx.catalog.tools[call.tool].secret)
        detail = {"args": args, "waits_for": "settlement"}
        events.mark_step(tx, tx.run.graph.steps[call.step_id], Status.WAITING, call.tries, detail)
    notifications.notify_wait(tx, call, "settlement")
    return True


def close(tx: Transition, call: CallState) -> None:
    """Its fate is known, or will never be."""
    assert call.doubt is not None
    call.doubt.is_open = False
    calls.stop_waiting(tx.run, call)
    step = None if call.step_id is None else tx.run.graph.steps[call.step_id]
    if step is None or step.status is not Status.WAITING:
        return
    if not any(other.waits_for for other in tx.run.calls_of(step)):
        events.mark_step(tx, step, Status.RUNNING, call.tries)
