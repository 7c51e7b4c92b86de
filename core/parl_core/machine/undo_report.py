"""What becomes of each write of a run that has not succeeded, for its outcome."""

from collections import defaultdict
from itertools import repeat

from parl_core.machine.call_state import CallState
from parl_core.machine.state import Run
from parl_schemas.catalog import Catalog
from parl_schemas.outcomes import Outcome, Status, StepOutcome, Undo

# When a child run's undos differ, the first of these that any has stands for them all.
_WORST_FIRST = (Status.FAILED, Status.RUNNING, Status.NOT_STARTED, Status.SUCCESS)


def add_undos(run: Run, catalog: Catalog, outcome: Outcome, superseded: list[str]) -> None:
    """`superseded` has the ids of the outcome's superseded calls."""
    by_id, undoable = run.calls.by_id, set(run.calls.undoable)
    made_by_child: dict[str, list[CallState]] = defaultdict(list)
    for call in by_id.values():
        if call.made_for is not None:
            made_by_child[call.made_for].append(call)

    def undo_of(write: CallState) -> Undo | None:
        if (undo := by_id.get(f"{write.id}.undo")) is not None:
            status = Status.SUCCESS if undo.applied else undo.status
            error = write.error and run.secrets.scrubber.text(write.error)
            return Undo([undo.tool], status, None if status is Status.SUCCESS else error)
        profile = catalog.tools[write.current_tool].profile
        is_in_flight = write.status is Status.RUNNING and profile.has_effects
        if profile.undo is not None and (write.id in undoable or is_in_flight):
            return Undo([profile.undo], Status.NOT_STARTED)
        stands = profile.has_effects and write.status is Status.SUCCESS
        stands |= profile.ledgered and write.applied
        return Undo([], Status.SKIPPED) if stands or is_in_flight else None

    replaced = zip(superseded, outcome.superseded, outcome.superseded, strict=True)
    for id, shown, step in [*_calls(run, outcome), *replaced]:
        call = by_id[id]
        if call.child_id is not None:
            made = [(write, undo) for write in made_by_child[id] if (undo := undo_of(write))]
            undos, standing = [undo for _, undo in made], call.child_writes_standing
            if any(undo.status is Status.UNKNOWN for undo in undos):
                listed = [_listed(call, write, undo) for write, undo in made if undo.tools]
                step.children += listed
                undos, standing = [], standing - sum(w.status is not Status.UNDONE for w in listed)
            shown.undo = _merged(undos, standing > 0)
        elif call.copy_of is None:
            shown.undo = undo_of(call)


def _calls(run: Run, outcome: Outcome) -> list[tuple[str, StepOutcome, StepOutcome]]:
    """Each call's id, with its place in the outcome, and its step's."""
    found: list[tuple[str, StepOutcome, StepOutcome]] = []
    nested: list[list[str]] = []
    for step in run.graph.steps.values():
        if step.plan.nested:  # Those of one step come right before it.
            nested.append(step.calls)
            continue
        shown = outcome.steps[step.plan.number]
        parts = [*(child for child in shown.children if child.nested), shown]
        for ids, part in zip([*nested, step.calls], parts, strict=True):
            found += zip(ids, part.items or [part], repeat(shown), strict=False)
        nested = []
    return found


def _listed(child: CallState, write: CallState, undo: Undo) -> StepOutcome:
    shown = StepOutcome(write.tool, write.status, write.args, write.output, write.error)
    shown.nested, shown.made_by, shown.undo = True, child.child_id, undo
    return shown


def _merged(undos: list[Undo], has_writes: bool) -> Undo | None:
    if not (real := [undo for undo in undos if undo.tools]):
        return Undo([], Status.SKIPPED) if has_writes else None
    worst = min(real, key=lambda undo: _WORST_FIRST.index(undo.status))
    return Undo(sorted({tool for undo in real for tool in undo.tools}), worst.status, worst.error)
