"""Settling a write that is in doubt, and running the rest of a failed run again."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from parl.child_undos import recount_child
from parl.decisions import names
from parl.request_options import PlanKind, one_plan
from parl_schemas.catalog import Catalog
from parl_schemas.errors import ConfigError, Conflict
from parl_schemas.limits import Limits
from parl_schemas.outcomes import Outcome, RecordedCall, Status, StepOutcome
from parl_schemas.records import Settlement, Submit
from parl_schemas.values import BadValue, digest, plain

NOT_GIVEN: Any = object()
"""An output that was left out, as opposed to one that is None."""

if TYPE_CHECKING:
    from parl_core.replay import Replay


class Finding(NamedTuple):
    """What a person has found out about a write in doubt, and which one that is."""

    number: int
    item: int | None
    superseded: bool
    applied: bool
    output: Any
    note: str
    by: str | None
    attempts: int | None


def settlement_for(view: Outcome, finding: Finding) -> Settlement:
    """For a live run that waits."""
    step, index = _locate(view, finding, _awaits_settlement)
    call, output = step.calls[index], _output(view, step, index, finding)
    fields = names(view, finding.by)
    fields |= {"call": call.call_id, "attempts": call.attempts}
    return Settlement(**fields, applied=finding.applied, output=output, note=finding.note)


def is_settled_as(view: Outcome, before: Outcome, finding: Finding) -> bool:
    """Whether the run has taken this finding, and not the opposite from somebody else."""
    step, index = _locate(before, finding, _awaits_settlement)
    if finding.superseded:  # Its index may have changed.
        return True
    old, new = step.calls[index], view.steps[finding.number].calls[index]
    was_applied = new.attempts == old.attempts and new.status in (Status.SUCCESS, Status.UNDONE)
    return new.settled == finding.note and was_applied == finding.applied


def settled(outcome: Outcome, finding: Finding) -> Outcome:
    """An ended run's next revision, with one call that was in doubt marked as settled."""
    amended = outcome.model_copy(update={"revision": outcome.revision + 1}, deep=True)
    step, index = _locate(amended, finding, lambda call: call.in_doubt)
    call = step.calls[index]
    is_about_undo = call.undo_in_doubt
    output = None if is_about_undo else _output(outcome, step, index, finding)
    call.settled, call.applied = finding.note, None
    call.decided_by = names(outcome, finding.by)["by"] or call.decided_by
    if is_about_undo and call.undo is not None:
        call.error = call.undo.error = "settled: it was not undone" if finding.applied else None
        call.status = Status.SUCCESS if finding.applied else Status.UNDONE
        call.undo.status = Status.FAILED if finding.applied else Status.SUCCESS
        call.undo.settled = True
        if call.made_by is not None:
            recount_child(amended, step, call)
    elif finding.applied:
        call.status, call.error = Status.SUCCESS, None
        call.output = call.output if output is None else output
    else:
        call.status, call.error, call.output = Status.FAILED, "settled: it did not happen", None
        call.undo = None
    for part in (*step.children, step):
        _recount(part)
    return amended


def _locate(
    outcome: Outcome, finding: Finding, is_open: Callable[[StepOutcome], bool]
) -> tuple[StepOutcome, int]:
    """The step, and the call's index among its `calls`."""
    number, name = finding.number, f"run {outcome.request_id}"
    steps = dict(enumerate(outcome.superseded)) if finding.superseded else outcome.steps
    if (step := steps.get(number)) is None:
        raise Conflict(f"{name} has no such step as {number}")
    doubtful = [index for index, call in enumerate(step.calls) if is_open(call)]
    if finding.item is None and len(doubtful) > 1:
        raise Conflict(f"items {doubtful} of step {number} are UNKNOWN; name one")
    index = next(iter(doubtful), 0) if finding.item is None else finding.item
    if index in doubtful:
        if finding.attempts not in (None, step.calls[index].attempts):
            raise Conflict(f"step {number} of {name} has been tried again since; look at it again")
        return step, index
    if outcome.ended_at is None:
        raise Conflict(f"{name} has not ended, and its step {number} does not wait to be settled")
    raise Conflict(f"step {number} of {name} has nothing UNKNOWN to settle")


def _awaits_settlement(call: StepOutcome) -> bool:
    return call.waits_for == "settlement"


def _output(outcome: Outcome, step: StepOutcome, index: int, finding: Finding) -> Any:
    if finding.output is NOT_GIVEN:
        users = [n for n, other in outcome.steps.items() if finding.number in (other.needs or ())]
        users += [finding.number] * (index >= len(step.items or [step]))  # A nested call's.
        is_missing = finding.applied and step.calls[index].output is None
        if users and is_missing and not finding.superseded:
            what = f"step {users[0]} takes the result of that call"
            raise ConfigError(f"{what}, so give its output: null, if the tool returns nothing")
        return None
    try:
        return plain(finding.output, Limits().max_result_bytes)[0]
    except BadValue as error:
        raise ConfigError(f"the output {error}") from None


def _recount(step: StepOutcome) -> None:
    """A `for` that was in doubt takes its status from its items."""
    items = step.items
    if not items or not (step.in_doubt or step.applied) or any(item.in_doubt for item in items):
        return
    step.applied = None
    if (statuses := {item.status for item in items}) <= {Status.SUCCESS, Status.UNDONE}:
        step.status = Status.SUCCESS if Status.SUCCESS in statuses else Status.UNDONE
        step.error = next((item.error for item in items if item.error), None)
        step.output = [item.output for item in items]
    else:
        step.status = Status.FAILED


def may_write(outcome: Outcome, catalog: Catalog) -> bool:
    """Whether a rerun could make a write. A model, agent or program may go on to call any tool."""
    calls = [call for step in outcome.steps.values() for call in step.calls]
    if outcome.question or outcome.agent or outcome.language:
        return True
    # A plan's text counts too: a run that failed early has no step for its later lines.
    named = [call.tool for call in calls] + [name for name in catalog.tools if name in outcome.plan]
    return any(catalog.tools[name].profile.ledgered for name in named)


def rerun_id(outcome: Outcome) -> str:
    return f"{outcome.request_id[:200]}.rerun-{digest([outcome.key, outcome.created_at])[:8]}"


def with_read_rerun(outcome: Outcome, request_id: str) -> Outcome | None:
    """The next revision, by which `forget` finds that rerun. None if there is no need of one."""
    if outcome.forgotten or request_id in (known := outcome.read_reruns or []):
        return None
    update = {"read_reruns": [*known, request_id], "revision": outcome.revision + 1}
    return outcome.model_copy(update=update)


def rerun_plan(outcome: Outcome, first: Submit) -> tuple[PlanKind, str | None]:
    if first.agent is not None:
        return "plan", None
    if first.thread is not None and not outcome.plan:  # It may never have left the queue.
        return one_plan(first.plan, first.code)
    if outcome.language is None:
        return "plan", outcome.plan
    # A later program may repeat an earlier one's write, so the two can't be run as one. With no
    # code, the model is asked again.
    has_replans = any(entry[1] == "replan" for entry in outcome.journal)
    return "code", first.code if has_replans else outcome.plan


def rerun_request(outcome: Outcome, replay: "Replay", from_step: int | None) -> dict[str, Any]:
    """The fields of the new run's `Submit`, besides its name and its plan."""
    _check_ended(outcome)
    first = replay.submit
    assert first is not None
    # The line after the last call is the plan's `finish` or `join`, written or not.
    numbers = [*outcome.steps, max(outcome.steps, default=0) + 1]
    if from_step is None:
        unmade = (n for n in outcome.steps if _is_to_be_made_again(outcome, n))
        from_step = numbers[-1] if outcome.answer_missing else next(unmade, numbers[-1])
    if from_step not in numbers:
        raise Conflict(f"run {outcome.request_id} has no step {from_step}")
    answer_only = bool(outcome.answer_missing) and from_step == numbers[-1]
    kept = ("question", "brief", "context", "agent", "intent", "version", "by_model", "thread")
    return {name: getattr(first, name) for name in kept} | {
        "params": first.params,
        "seed": outcome.language and (first.seed or digest([outcome.key, outcome.created_at])),
        "reuse": _reusable(outcome, set(numbers[: numbers.index(from_step)]), replay, answer_only),
        "rerun_of": outcome.request_id,
        "answer_only": answer_only or None,
        "shares_values": outcome.shares_values,
    }


def _is_to_be_made_again(outcome: Outcome, number: int) -> bool:
    """A program has dealt with every failure but the one that ended it."""
    status = outcome.steps[number].status
    if outcome.language is None:
        return status is not Status.SUCCESS
    return status is Status.UNDONE or number == outcome.failed_step


def _reusable(
    outcome: Outcome, earlier: set[int], replay: "Replay", failures_too: bool
) -> list[RecordedCall]:
    """The results to reuse: those of the `earlier` steps, and of every write that stands.

    With `failures_too`, failures are reused as well. A replan has worked around them, so trying
    them again could do the work twice. The same goes for those that a program has caught.
    """
    failed = outcome.steps.get(outcome.failed_step or 0)
    catalog, made = replay.catalog(), replay.run.calls.by_id.values() if replay.run else ()
    details = {call.step_number: call.details for call in made if call.step_id is not None}
    steps = [(f"step {n}", step, n) for n, step in outcome.steps.items()]
    steps += [(f"superseded call {i}", call, -1) for i, call in enumerate(outcome.superseded)]
    reused = []
    for name, step, number in steps:
        is_earlier = number in earlier
        for call in step.calls:
            is_write = catalog.tools[call.tool].profile.acts_as_write
            if is_write and call.in_doubt:
                raise Conflict(f"{name} ({call.tool}) may have happened; `parl settle` it first")
            if call.args is None or call.made_by is not None:
                continue
            if call.status is Status.SUCCESS and (is_write or (is_earlier and not call.error)):
                reused.append(RecordedCall(tool=call.tool, args=call.args, output=call.output))
                reused[-1].original_args = call.original_args
                reused[-1].details = details.get(number)
            elif call.status is Status.FAILED and (
                (is_earlier and failures_too)
                or (outcome.language and step is not failed and (is_earlier or is_write))
            ):
                reused.append(
                    RecordedCall(tool=call.tool, args=call.args, error=call.error or "failed")
                )
    return reused


def _check_ended(outcome: Outcome) -> None:
    if outcome.ended_at is None:
        raise Conflict(f"run {outcome.request_id} has not ended")
