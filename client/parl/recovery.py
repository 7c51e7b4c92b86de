"""After a run has failed: settling a write that is in doubt, and running the rest again."""

from typing import Any

from parl_schemas.catalog import Catalog
from parl_schemas.errors import ConfigError, Conflict
from parl_schemas.limits import Limits
from parl_schemas.outcomes import Outcome, RecordedCall, Status, StepOutcome
from parl_schemas.records import Submit
from parl_schemas.values import BadValue, digest, plain, printable


def settled(
    outcome: Outcome,
    number: int,
    applied: bool,
    output: Any,
    item: int | None,
    superseded: bool,
    note: str,
) -> Outcome:
    """The outcome's next revision, with one call that was in doubt marked as settled."""
    _check_ended(outcome)
    amended = outcome.model_copy(update={"revision": outcome.revision + 1}, deep=True)
    step = (dict(enumerate(amended.superseded)) if superseded else amended.steps).get(number)
    if step is None:
        raise Conflict(f"run {outcome.request_id} has no such step as {number}")
    doubtful = {i: call for i, call in enumerate(step.calls) if _in_doubt(call)}
    if item is None and len(doubtful) > 1:
        raise Conflict(f"items {list(doubtful)} of step {number} are UNKNOWN; name one")
    call = doubtful.get(next(iter(doubtful), 0) if item is None else item)
    if call is None:
        raise Conflict(f"step {number} of run {outcome.request_id} has nothing UNKNOWN to settle")
    try:
        output, _ = plain(output, Limits().max_result_bytes)
    except BadValue as error:
        raise ConfigError(f"the output {error}") from None

    call.settled, call.applied = printable(note), None
    if applied:
        call.status, call.error = Status.SUCCESS, None
        call.output = call.output if output is None else output
    else:
        call.status, call.error, call.output = Status.FAILED, "settled: it did not happen", None
    for part in (*step.children, step):
        _recount(part)
    return amended


def _recount(step: StepOutcome) -> None:
    """A `for` that was in doubt takes its status from its items."""
    items = step.items
    if not items or not (_in_doubt(step) or step.applied) or any(map(_in_doubt, items)):
        return
    step.applied = None
    if all(item.status is Status.SUCCESS for item in items):
        step.status, step.error = Status.SUCCESS, None
        step.output = [item.output for item in items]
    else:
        step.status = Status.FAILED


def may_write(outcome: Outcome, catalog: Catalog) -> bool:
    """Whether a rerun could make a write. A model or an agent may go on to call any tool."""
    calls = [call for step in outcome.steps.values() for call in step.calls]
    if outcome.question or outcome.agent:
        return True
    # A plan's text counts too: a run that failed early has no step for its later lines.
    named = [call.tool for call in calls] + [name for name in catalog.tools if name in outcome.plan]
    return any(catalog.tools[name].profile.ledgered for name in named)


def rerun_id(outcome: Outcome) -> str:
    return f"{outcome.request_id[:200]}.rerun-{digest([outcome.key, outcome.created_at])[:8]}"


def rerun_request(
    outcome: Outcome, first: Submit, from_step: int | None, catalog: Catalog
) -> dict[str, Any]:
    """The fields of the new run's `Submit`, besides its name and its plan."""
    _check_ended(outcome)
    # The line after the last call is the plan's `finish` or `join`, written or not.
    numbers = [*outcome.steps, max(outcome.steps, default=0) + 1]
    if from_step is None:
        unmade = (n for n, step in outcome.steps.items() if step.status is not Status.SUCCESS)
        from_step = numbers[-1] if outcome.answer_missing else next(unmade, numbers[-1])
    if from_step not in numbers:
        raise Conflict(f"run {outcome.request_id} has no step {from_step}")
    answer_only = bool(outcome.answer_missing) and from_step == numbers[-1]
    kept = ("question", "brief", "context", "agent", "intent", "version", "by_model")
    return {name: getattr(first, name) for name in kept} | {
        "reuse": _reusable(outcome, set(numbers[: numbers.index(from_step)]), catalog, answer_only),
        "answer_only": answer_only or None,
        "shares_values": outcome.shares_values,
    }


def _reusable(
    outcome: Outcome, earlier: set[int], catalog: Catalog, failures_too: bool
) -> list[RecordedCall]:
    """The results to reuse: those of the `earlier` steps, and of every write that stands.

    With `failures_too`, failures are reused as well. A replan has worked around them, so trying
    them again could do the work twice.
    """
    steps = [(f"step {n}", step, n in earlier) for n, step in outcome.steps.items()]
    steps += [(f"superseded call {i}", call, False) for i, call in enumerate(outcome.superseded)]
    reused = []
    for name, step, is_earlier in steps:
        for call in step.calls:
            is_write = catalog.tools[call.tool].profile.acts_as_write
            if is_write and _in_doubt(call):
                raise Conflict(f"{name} ({call.tool}) may have happened; `parl settle` it first")
            if call.args is None:
                continue
            if call.status is Status.SUCCESS and (is_write or (is_earlier and not call.error)):
                reused.append(RecordedCall(tool=call.tool, args=call.args, output=call.output))
            elif call.status is Status.FAILED and is_earlier and failures_too:
                reused.append(
                    RecordedCall(tool=call.tool, args=call.args, error=call.error or "failed")
                )
    return reused


def _in_doubt(call: StepOutcome) -> bool:
    return call.status is Status.UNKNOWN or (
        call.status is not Status.UNDONE and bool(call.applied)
    )


def _check_ended(outcome: Outcome) -> None:
    if outcome.ended_at is None:
        raise Conflict(f"run {outcome.request_id} has not ended")
