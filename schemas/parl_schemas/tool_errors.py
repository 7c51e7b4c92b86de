"""A tool's own error, for a call whose last attempt was turned away without being tried."""

from parl_schemas.outcomes import Attempt, Outcome, Status, StepOutcome
from parl_schemas.records import Failure


def failed_call(run: Outcome) -> StepOutcome | None:
    """The call that failed the run or, if none did, the first that failed at all."""
    blamed = None if run.failed_step is None else run.steps.get(run.failed_step)
    calls = (call for step in ([blamed] if blamed else run.steps.values()) for call in step.calls)
    return next((call for call in calls if call.status is Status.FAILED), blamed)


def run_with_tools_error(run: Outcome) -> str | None:
    """If an open breaker kept that call from its tool: a run that did reach the tool."""
    call = failed_call(run)
    if call is None or (last := _turned_away(call)) is None or _tried(call):
        return None
    return last.last_failed_in


def turned_away_tool(call: StepOutcome) -> str | None:
    last = _turned_away(call)
    return None if last is None else last.tool or call.tool


def own_error(call: StepOutcome, other: Outcome | None) -> str | None:
    """None if the call's error is the tool's own already, or if no other is known."""
    if (tool := turned_away_tool(call)) is None:
        return None
    if tried := _tried(call):
        return tried[-1].error
    return None if other is None else last_error_in(other, tool)


def last_error_in(other: Outcome, tool: str) -> str | None:
    errors = [
        f"{attempt.error} (in run {other.request_id})"
        for step in other.steps.values()
        for one in step.calls
        for attempt in _tried(one)
        if (attempt.tool or one.tool) == tool
    ]
    return errors[-1] if errors else None


def _turned_away(call: StepOutcome) -> Attempt | None:
    last = call.history[-1] if call.history else None
    return last if last and last.failure == Failure.UNAVAILABLE else None


def _tried(call: StepOutcome) -> list[Attempt]:
    return [one for one in call.history or () if one.error and one.failure != Failure.UNAVAILABLE]
