"""The legal changes of a run's phase, a step's status and a call's status.

Every such change goes through `Transition.set_phase`, `events.mark_step` or
`Transition.set_call_status`. In tests and in the simulator, those check this table.
"""

from parl_core.machine.state import Phase
from parl_schemas.outcomes import Status

_ENDS = {Status.SUCCESS, Status.FAILED, Status.SKIPPED, Status.CANCELLED, Status.UNKNOWN}
_AFTER_UNDO = {Status.UNDONE, Status.UNKNOWN}  # UNKNOWN if the undo is in doubt.

PHASES: dict[Phase, set[Phase]] = {
    Phase.ADMITTING: {Phase.QUEUED, Phase.PLANNING, Phase.RUNNING, Phase.CLOSING},
    Phase.QUEUED: {Phase.PLANNING, Phase.RUNNING, Phase.CLOSING},  # An agent has no plan.
    Phase.PLANNING: {Phase.RUNNING, Phase.JOINING, Phase.CLOSING},  # A model may just answer.
    Phase.RUNNING: {Phase.PLANNING, Phase.JOINING, Phase.CLOSING},  # PLANNING to repair Python.
    Phase.JOINING: {Phase.PLANNING, Phase.CLOSING},  # PLANNING for a replan.
    Phase.CLOSING: {Phase.JOINING, Phase.DONE},  # JOINING to explain what was undone.
}

STEPS: dict[Status, set[Status]] = {
    # A step ends without running if it is skipped or refused, or finds its calls already made.
    Status.NOT_STARTED: {Status.WAITING, Status.RUNNING, *_ENDS},
    # It goes back to NOT_STARTED if a deploy has given its tool a safeguard that it lacked.
    Status.WAITING: {Status.RUNNING, Status.NOT_STARTED, *_ENDS},
    Status.RUNNING: {Status.NOT_STARTED, Status.WAITING, *_ENDS},  # WAITING as its call does.
    Status.SUCCESS: _AFTER_UNDO,
    Status.FAILED: _AFTER_UNDO,  # Its tool succeeded, but the result could not be carried.
    Status.CANCELLED: {Status.UNKNOWN},  # The undo of one item of a `for` is in doubt.
    Status.SKIPPED: {Status.UNKNOWN},
}

CALLS: dict[Status, set[Status]] = {
    Status.NOT_STARTED: {Status.RUNNING, Status.FAILED, Status.SKIPPED, Status.CANCELLED},
    Status.RUNNING: {Status.NOT_STARTED, *_ENDS},  # Retries and fallbacks stay RUNNING.
    Status.SUCCESS: _AFTER_UNDO,
    Status.FAILED: _AFTER_UNDO,
}
