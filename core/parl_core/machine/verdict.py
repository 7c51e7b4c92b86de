"""Deciding how a run is to end. The first verdict stands, and `ending` then carries it out."""

from typing import Any

from parl_core.machine import events
from parl_core.machine.call_state import CallState
from parl_core.machine.state import Phase, Run, Step
from parl_core.machine.transition import describe, describe_call
from parl_schemas.outcomes import ErrorCode, Status


def _decide(run: Run, status: Status, code: str | None = None, error: str | None = None) -> bool:
    verdict = run.verdict
    if is_first := verdict.status is None:
        verdict.status, verdict.error_code, verdict.error = status, code, error
    elif run.phase is Phase.JOINING:  # The model's explanation has come, or it never will.
        verdict.needs_explanation = False
    return is_first


def answer(run: Run, value: Any) -> None:
    """The run succeeds, unless this is the model's explanation of its failure."""
    run.verdict.answer = value
    _decide(run, Status.SUCCESS)


def fail(run: Run, code: ErrorCode, error: str) -> None:
    _decide(run, Status.FAILED, code, error)


def cancel(run: Run, code: str | None, error: str | None, ends_waits: bool = True) -> None:
    run.verdict.needs_explanation = False
    run.verdict.is_cancelled |= ends_waits
    _decide(run, Status.FAILED if error else Status.CANCELLED, code, error)


def interrupt(run: Run, cause: str) -> None:
    """A cancel that says why."""
    _decide(run, Status.CANCELLED, None, cause)
    cancel(run, None, None)


def fail_for_step(run: Run, step: Step) -> None:
    if _decide(run, Status.FAILED, ErrorCode.STEP_FAILED, _blame(step)):
        run.verdict.blamed_step = step.plan.id


def fail_for_doubt(run: Run, call: CallState) -> None:
    error = f"{describe_call(call)} may or may not have happened: {call.error}"
    if _decide(run, Status.FAILED, ErrorCode.WRITE_IN_DOUBT, error):
        run.verdict.blamed_call = call.id


def fail_for_write(run: Run, step: Step, draft_answer: Any = None) -> None:
    """For a run with a question. If anything is to be undone, the model answers after that. A
    child's model doesn't, since its parent reads only the error."""
    verdict = run.verdict
    fail_for_step(run, step)
    verdict.needs_explanation = bool(run.calls.undoable) and run.request.parent is None
    if verdict.needs_explanation:
        verdict.draft_answer = draft_answer


def blame_first(run: Run, step: Step) -> None:
    """The run has failed for another cause, but this step's failure is why it is undone."""
    verdict = run.verdict
    if verdict.blamed_step != step.plan.id:
        verdict.error, verdict.error_code = (
            f"{_blame(step)}; {verdict.error}",
            ErrorCode.STEP_FAILED,
        )
        verdict.blamed_step, verdict.blamed_call = step.plan.id, None


def let_work_stand(run: Run) -> None:
    """The run has failed, but only its answer is missing, so nothing is undone."""
    verdict = run.verdict
    verdict.answer_missing = True
    if run.calls.writes_applied:
        advice = "the work stands, and only the answer is missing; a rerun asks again"
        verdict.error = f"{verdict.error}; {advice}"


def fall_back_on_draft(run: Run) -> None:
    """The model wrote its draft knowing what would be undone, so it holds if all of that was."""
    undos = (call for call in run.calls.by_id.values() if call.undoes is not None)
    if all(undo.status is Status.SUCCESS or undo.applied for undo in undos):
        if run.planner.answer_pieces:
            events.add(run, "restart", ["the model's answer broke off", []])
        run.verdict.answer = run.verdict.draft_answer
        events.add_answer(run)


def _blame(step: Step) -> str:
    what = "was skipped" if step.status is Status.SKIPPED else "failed"
    return f"line {step.plan.line}: {describe(step)} {what}: {step.error}"
