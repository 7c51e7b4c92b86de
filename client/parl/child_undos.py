"""What a settled undo of a child run's write means for the call that started that child."""

from parl_schemas.outcomes import Outcome, Status, StepOutcome


def recount_child(outcome: Outcome, step: StepOutcome, write: StepOutcome) -> None:
    """As the machine would have left the call, had it known what became of `write`."""
    for copy in outcome.child_writes or ():
        if (copy.tool, copy.args, copy.status) == (write.tool, write.args, Status.UNKNOWN):
            copy.status = write.status
            break
    if write.status is not Status.UNDONE:
        return
    writes = [call for call in step.calls if call.made_by == write.made_by]
    call = next(call for call in step.calls if call.run == write.made_by)
    if call.undo is None and all(one.status is Status.UNDONE for one in writes):
        call.status, call.applied = Status.UNDONE, None
    else:
        call.applied = True  # Undone in part, so a rerun must neither reuse nor repeat it.
    if step.items and all(item.status is Status.UNDONE for item in step.items):
        step.status = Status.UNDONE
