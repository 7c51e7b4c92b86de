"""A run in brief, with no values, as lists of runs show it."""

from dataclasses import dataclass

from parl_schemas.base import Model, Versioned
from parl_schemas.outcomes import Outcome, Status, StepOutcome, WaitsFor
from parl_schemas.values import digest


@dataclass(slots=True)
class StepSummary:
    step: int
    tool: str
    status: Status
    args_hash: str | None = None
    output_digest: str | None = None
    waits_for: WaitsFor | None = None


Position = tuple[int, str]  # A run's sort key and request_id, in a tenant's list of runs.
CURSOR_PATTERN = r"^[0-9]{1,15}\.([0-9a-f]{2})+$"  # A position as text, its request_id in hex.


class Summary(Versioned):
    """A run in brief, with none of its values."""

    revision: int
    """The outcome's revision, or -1 while the run is unfinished. The store keeps the highest."""
    request_id: str
    tenant: str
    status: Status
    created_at: int
    ended_at: int | None = None
    error: str | None = None
    steps: list[StepSummary]
    depth: int = 0
    agent: str | None = None
    version: str | None = None
    parent: str | None = None
    """The request_id of the parent run."""
    thread: str | None = None


class Page(Model):
    runs: list[Summary]
    next: str | None = None
    """The next page's cursor, if there may be more runs. Even a short page can have one."""


def summarize(outcome: Outcome) -> Summary:
    return Summary(
        revision=-1 if outcome.ended_at is None else outcome.revision,
        request_id=outcome.request_id,
        tenant=outcome.tenant,
        status=outcome.status,
        created_at=outcome.created_at,
        ended_at=outcome.ended_at,
        error=outcome.error and outcome.error[:160],
        depth=outcome.depth,
        agent=outcome.agent.name if outcome.agent else None,
        version=outcome.agent.version if outcome.agent else None,
        parent=outcome.parent.request_id if outcome.parent else None,
        thread=outcome.thread,
        steps=[
            StepSummary(
                number,
                step.tool,
                _status_in_brief(step) if step.children else step.status,
                step.args_hash if step.args is not None or step.children else None,
                digest(step.output) if step.status is Status.SUCCESS else None,
                _wait_inside(step) if step.children else step.waits_for,
            )
            for number, step in outcome.steps.items()
        ],
    )


def _status_in_brief(step: StepOutcome) -> Status:
    """UNKNOWN if any call inside the step is, so that a summary shows what needs settling."""
    in_doubt = any(call.status is Status.UNKNOWN for call in step.calls)
    return Status.UNKNOWN if in_doubt else Status.WAITING if _wait_inside(step) else step.status


def _wait_inside(step: StepOutcome) -> WaitsFor | None:
    return step.waits_for or next((call.waits_for for call in step.calls if call.waits_for), None)
