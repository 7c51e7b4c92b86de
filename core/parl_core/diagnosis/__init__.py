"""Reads an outcome, and says why its run failed, waits or took so long.

`history` reads the run's events. `phases` divides each step's time, and `critical_path` the run's.
`findings` puts the result into sentences, from statuses and codes and never from an error's text.
"""

from collections.abc import Iterable
from dataclasses import replace

from parl_core.diagnosis import critical_path, findings
from parl_core.diagnosis.history import History
from parl_schemas.diagnosis import Diagnosis, ServerOutage
from parl_schemas.masking import masked
from parl_schemas.outcomes import Outcome
from parl_schemas.tool_errors import run_with_tools_error

__all__ = ["diagnose", "run_with_tools_error"]


def diagnose(
    outcome: Outcome, now: int, other: Outcome | None = None, outages: Iterable[ServerOutage] = ()
) -> Diagnosis:
    """The result has no secret. `other` is the run that `run_with_tools_error` names."""
    shown = masked(outcome)
    timing = critical_path.time_run(shown, History.of(outcome, outages), now)
    return replace(timing, findings=findings.find(shown, timing, other and masked(other)))
