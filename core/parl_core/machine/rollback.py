"""Whether a run with a question is undone. Its steps decide that, and not the model's health.

A change has *failed* if a step with effects failed, or was skipped because its input did. It is
*made good* if `optional` took a default in its place, or if a later plan took it over. A later step
of the same tool takes over one failure, and is then judged itself. A later step with effects of
another tool is another way to the goal, and takes over all of them.
"""

from bisect import bisect_right

from parl_core.machine.state import Phase, Step
from parl_core.machine.transition import Transition, describe
from parl_schemas.outcomes import Status


def failed_changes(tx: Transition) -> list[Step]:
    """Those that were not made good, in the plans that have been run to their end."""
    run = tx.run
    if run.rules < 2 or not run.question:
        return []
    plans: list[list[Step]] = [[] for _ in range(len(run.plan_starts) + 1)]
    for id, step in run.steps.items():
        is_copy = step.calls and all(run.calls[call].copy_of for call in step.calls)
        if tx.catalog.tools[step.plan.tool].profile.ledgered and not is_copy:
            plans[bisect_right(run.plan_starts, id)].append(step)
    excused, failed = _excused(tx), list[Step]()
    for plan in plans[run.answer_only : -1 if run.phase is Phase.PLANNING else None]:
        tried = [step for step in plan if step.status is not Status.SKIPPED or step.cause]
        failed = _not_taken_over(failed, tried)
        failed += [step for step in tried if step.cause and step.plan.id not in excused]
    return failed


def _excused(tx: Transition) -> set[int]:
    """A default for a step stands in for the failures that kept it from running, too."""
    steps, found = tx.run.steps, set[int]()
    for id, step in reversed(steps.items()):
        if step.cause and (step.excused or id in found):
            found.update([id], step.sources if step.status is Status.SKIPPED else ())
    return found


def _not_taken_over(failed: list[Step], later: list[Step]) -> list[Step]:
    by_tool: dict[str, list[Step]] = {}
    for step in failed:
        by_tool.setdefault(step.plan.tool, []).append(step)
    for step in later:
        if (same := by_tool.get(step.plan.tool)) is None:
            return []
        del same[-1:]
    return sorted((s for same in by_tool.values() for s in same), key=lambda s: s.plan.id)


def blame(step: Step) -> str:
    what = "was skipped" if step.status is Status.SKIPPED else "failed"
    return f"line {step.plan.line}: {describe(step)} {what}: {step.error}"


def fail(tx: Transition, step: Step) -> None:
    """If anything is to be undone, the model is asked for the answer after that."""
    run = tx.run
    tx.fail(blame(step))
    run.explains = bool(run.undoable) and run.parent is None  # A parent reads only the error.


def waits_for_model(tx: Transition) -> bool:
    """A plan has been run to its end, and no further one has begun to."""
    run = tx.run
    if run.rules < 2 or not run.question or not run.steps:
        return False
    if run.phase is Phase.PLANNING:
        return run.earlier_size > 0
    return not run.open_steps
