"""What a person tells a waiting step, checked against the run as it stands and made a record."""

from collections.abc import Mapping, Sequence
from typing import Any

from parl.request_options import value_of
from parl_schemas.catalog import Catalog
from parl_schemas.errors import ConfigError, Conflict
from parl_schemas.masking import MASK
from parl_schemas.outcomes import Outcome, Status, StepOutcome, WaitsFor
from parl_schemas.records import Decision, Response
from parl_schemas.values import printable

Changes = Mapping[str, Any] | Sequence[Mapping[str, Any]]

_UNMADE = (Status.NOT_STARTED, Status.WAITING)
WANTED: dict[WaitsFor, str] = {
    "approval": "approval",
    "answer": "an answer",
    "settlement": "a settlement",
    "message": "a message",
}


def names(view: Outcome, by: str | None) -> dict[str, Any]:
    """The fields that each of these records has."""
    return {"request_id": view.request_id, "tenant": view.tenant, "by": by and printable(by, 256)}


def waiting_step(view: Outcome, number: int, what: WaitsFor) -> StepOutcome:
    step = view.steps.get(number)
    if step is not None and step.waits_for == what:
        return step
    state = "does not exist" if step is None else f"is {step.status}"
    if step is not None and step.waits_for is not None:
        state = f"waits for {WANTED[step.waits_for]}"
    name = f"step {number} of run {view.request_id}"
    raise Conflict(f"{name} is not waiting for {WANTED[what]}: it {state}")


def approval(
    view: Outcome, number: int, changes: Changes | None, by: str | None, catalog: Catalog
) -> Decision:
    step = view.steps[number]
    decision = Decision(**names(view, by), step=number, approve=True, args_hash=step.args_hash)
    if not changes:
        return decision
    from parl_core.machine.approvals import misfits  # Slow to import, and seldom needed.

    count, given = len(step.items or [step]), value_of("args", changes)
    each = [given] * count if isinstance(given, dict) else given
    if not isinstance(each, list) or len(each) != count or {*map(type, each)} != {dict}:
        also = f", or a list of {count} dicts, one for each item" if step.items else ""
        raise ConfigError(f"args is a dict of the arguments to change{also}")
    for one in each:
        if masked := [name for name in step.secret or () if one.get(name) == MASK]:
            raise ConfigError(f"args: {masked[0]} is only its mask; leave it out to keep its value")
        if step.tool in catalog.tools and (problems := misfits(catalog.tools[step.tool], one)):
            raise ConfigError("args do not fit the tool" if step.secret else problems[0])
    pairs = zip(step.items or [step], each, strict=True)
    decision.args = [one if call.status in _UNMADE else {} for call, one in pairs]
    return decision


def has_taken(step: StepOutcome, decision: Decision) -> bool:
    """Whether the step's calls now have the decision's changes."""
    calls = zip(step.items or [step], decision.args or (), strict=False)
    return all(changes.items() <= (call.args or {}).items() for call, changes in calls)


def question_of(step: StepOutcome, number: int, item: int | None) -> StepOutcome:
    """In a `for`, the item must be named, or an answer that is sent twice would go to the next."""
    if not step.items and item in (None, 0):
        return step
    waiting = {index: call for index, call in enumerate(step.items) if call.waits_for}
    if item not in waiting:
        which = f"give item, one of {list(waiting)[:20]}" if waiting else "it has no items"
        raise Conflict(f"no such question of step {number} is waiting: {which}")
    return waiting[item]


def response(view: Outcome, call: StepOutcome, value: Any, by: str | None) -> Response:
    from parl_core.machine.kinds.question import misfits

    value = value_of("the answer", value)
    if problems := misfits(call.args or {}, value):
        raise ConfigError(f"the answer is refused, as {problems[0]}")
    return Response(**names(view, by), call=str(call.call_id), value=value)
