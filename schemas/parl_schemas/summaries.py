"""A run in brief, with no values, as lists of runs show it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from parl_schemas.base import Model, Versioned
from parl_schemas.masking import masked
from parl_schemas.outcomes import Outcome, Status, StepOutcome, WaitsFor
from parl_schemas.tool_errors import failed_call, own_error, run_with_tools_error, turned_away_tool
from parl_schemas.values import digest


@dataclass(slots=True)
class StepSummary:
    step: int
    tool: str
    status: Status
    args_hash: str | None = None
    output_digest: str | None = None
    waits_for: WaitsFor | None = None


Need = Literal["approval", "answer", "settlement", "code"]
_ERROR_CHARS = 160
_BAD = (Status.FAILED, Status.UNKNOWN)

Position = tuple[int, str]  # A run's sort key and request_id, in a tenant's list of runs.
CURSOR_PATTERN = r"^[0-9]{1,15}\.([0-9a-f]{2})+$"  # A position as text, its request_id in hex.


class Selection(NamedTuple):
    """The part of a list of runs that the store can go straight to."""

    tenant: str
    until: int | None = None
    may_wait: bool = False  # It may leave out any run that neither waits nor needs a person.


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
    """The start of the run's error. If a breaker caused that, the tool's own error comes first."""
    steps: list[StepSummary]
    depth: int = 0
    agent: str | None = None
    version: str | None = None
    parent: str | None = None
    """The request_id of the parent run."""
    thread: str | None = None
    ending: Status | None = None
    """For a live run that is being stopped and undone: FAILED or CANCELLED."""
    needs: list[Need] | None = None
    """What it needs from a person. `code` is for an agent whose code does not fit the run."""
    undo_failed: bool | None = None
    inner_tools: list[str] | None = None
    """The tools that it called in other ways than as a step: nested, as a fallback, and so on."""
    failed_tools: list[str] | None = None
    tool_error_in: tuple[str, str] | None = None
    """If a breaker kept the run from a tool: that tool, and a run that has its error. The error is
    read for each list and never stored here, so that it goes when that run is erased."""

    def lead_with(self, tool: str, error: str) -> None:
        line = error.strip().partition("\n")[0]
        self.error = f"{tool}: {line}; then {self.error}"[:_ERROR_CHARS]

    def has_called(self, tool: str) -> bool:
        return tool in (self.inner_tools or ()) or any(step.tool == tool for step in self.steps)

    def has_failed(self, tool: str) -> bool:
        if self.failed_tools is None:  # As in a summary of format 1.
            return any(step.tool == tool and step.status in _BAD for step in self.steps)
        return tool in self.failed_tools


class Page(Model):
    runs: list[Summary]
    next: str | None = None
    """The next page's cursor, if there may be more runs. Even a short page can have one."""


def summarize(outcome: Outcome) -> Summary:
    summary = Summary(
        revision=-1 if outcome.ended_at is None else outcome.revision,
        request_id=outcome.request_id,
        tenant=outcome.tenant,
        status=outcome.status,
        created_at=outcome.created_at,
        ended_at=outcome.ended_at,
        error=outcome.error and outcome.error[:_ERROR_CHARS],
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
    # Most runs succeed with nothing but plain steps, and have no more to tell.
    odd = [
        step
        for step in outcome.steps.values()
        if step.status is not Status.SUCCESS or step.children or step.fallback or step.undo
    ]
    if odd or outcome.superseded or outcome.error:
        _add_details(summary, outcome, [*odd, *outcome.superseded])
    return summary


def has_doubt(ended: Outcome, encoded: bytes) -> bool:
    """Whether the run needs a person. For most runs, the encoded outcome shows that sooner."""
    may_have = ended.status is not Status.SUCCESS or b'"UNKNOWN"' in encoded
    return may_have and bool(summarize(ended).needs)


def _add_details(summary: Summary, outcome: Outcome, steps: list[StepOutcome]) -> None:
    calls = [call for step in steps for call in step.calls]
    tools = {pair for call in calls for pair in _tools_of(call)}
    needs: set[Need] = {"code"} if outcome.is_blocked else set()
    for call in (*steps, *calls):
        if call.waits_for is not None and call.waits_for != "message":
            needs.add(call.waits_for)
        elif outcome.ended_at is not None and call.needs_settling:
            needs.add("settlement")
    summary.ending, summary.needs = outcome.ending, sorted(needs) or None
    summary.undo_failed = any(c.undo and c.undo.status is Status.FAILED for c in calls) or None
    inner = {tool for tool, _ in tools} - {step.tool for step in summary.steps}
    summary.inner_tools = sorted(inner) or None
    if outcome.status is Status.FAILED:
        summary.failed_tools = sorted(tool for tool, has_failed in tools if has_failed)
        if any(call.history for call in calls):
            _add_tools_error(summary, outcome)


def _add_tools_error(summary: Summary, outcome: Outcome) -> None:
    if (call := failed_call(outcome)) is None or turned_away_tool(call) is None:
        return
    call = failed_call(shown := masked(outcome)) or call
    if outcome.failed_step is None and str(call.error) not in str(shown.error):
        return  # An agent or a program went on from that failure, or the run timed out.
    tool = str(turned_away_tool(call))
    if error := own_error(call, None):
        summary.lead_with(tool, error)
    elif other := run_with_tools_error(outcome):
        summary.tool_error_in = (tool, other)


def _tools_of(call: StepOutcome) -> Iterator[tuple[str, bool]]:
    """Each tool that had a part in the call, and whether it failed."""
    last = call.fallback or call.tool
    yield last, call.status in _BAD and not call.undo_in_doubt
    for tool in {call.tool, *(attempt.tool or call.tool for attempt in call.history or ())} - {
        last
    }:
        yield tool, True
    if call.undo is not None and call.undo.status is not Status.NOT_STARTED:
        yield from ((tool, call.undo.status in _BAD) for tool in call.undo.tools)


def _status_in_brief(step: StepOutcome) -> Status:
    """UNKNOWN if any call inside the step is, so that a summary shows what needs settling."""
    in_doubt = any(call.status is Status.UNKNOWN for call in step.calls)
    return Status.UNKNOWN if in_doubt else Status.WAITING if _wait_inside(step) else step.status


def _wait_inside(step: StepOutcome) -> WaitsFor | None:
    return step.waits_for or next((call.waits_for for call in step.calls if call.waits_for), None)
