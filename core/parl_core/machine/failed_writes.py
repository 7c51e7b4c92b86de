"""Whether a run with a question is undone. Its steps decide that, and not the model's health.

A write has *failed* if a step with effects failed, or was skipped because its input did. It is
*made good* if `optional` took a default in its place, or if a later plan took it over. A later step
of the same tool takes over one failure, and is then judged itself. A later step with effects of
another tool is another way to the goal, and takes over all of them.
"""

from bisect import bisect_right

from parl_core.machine.state import Phase, Run, Step
from parl_core.machine.transition import Transition
from parl_schemas.outcomes import Status


def failed_writes(tx: Transition) -> list[Step]:
    """The steps that were not made good, in the plans that have been run to their end."""
    run, starts = tx.run, tx.run.plan.replan_starts
    if run.rules < 2 or not run.request.question:
        return []
    plans: list[list[Step]] = [[] for _ in range(len(starts) + 1)]
    for id, step in run.graph.steps.items():
        is_copy = step.calls and all(call.copy_of for call in run.calls_of(step))
        if tx.catalog.tools[step.plan.tool].profile.ledgered and not is_copy:
            plans[bisect_right(starts, id)].append(step)
    defaulted, failed = _defaulted(run), list[Step]()
    for plan in plans[run.request.answer_only : -1 if run.phase is Phase.PLANNING else None]:
        tried = [step for step in plan if step.status is not Status.SKIPPED or step.root_failure]
        failed = _not_taken_over(failed, tried)
        failed += [step for step in tried if step.root_failure and step.plan.id not in defaulted]
    return failed


def _defaulted(run: Run) -> set[int]:
    """A default for a step also stands in for the failures that kept the step from running."""
    found = set[int]()
    for id, step in reversed(run.graph.steps.items()):
        if step.root_failure and (step.defaulted or id in found):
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
