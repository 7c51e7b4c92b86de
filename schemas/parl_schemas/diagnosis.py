"""Why a run failed, waits or took so long. `parl_core.diagnosis` works it out."""

from dataclasses import dataclass, field
from typing import Literal

from parl_schemas.field_docs import FieldDocs
from parl_schemas.outcomes import Status

Activity = Literal[
    "thread",
    "plan",
    "inputs",
    "held",
    "approval",
    "question",
    "settlement",
    "message",
    "blocked",
    "queue",
    "run",
    "open",
    "failed",
    "lost",
    "backoff",
    "answer",
    "undo",
    "outage",
    "engine",
]

FindingCode = Literal[
    "undo_failed",
    "undo_in_doubt",
    "write_in_doubt",
    "result_lost",
    "settlement",
    "blocked",
    "approval",
    "answer",
    "message",
    "ending",
    "settled",
    "failure",
    "time",
    "outage",
    "stands",
]

Server = Literal["kafka", "redis"]


@dataclass(slots=True)
class ServerOutage:
    """A time in which a service waited for this server."""

    server: Server
    since: int
    until: int


@dataclass(slots=True)
class Phase(FieldDocs):
    """What a step, or the run itself, was doing for a while."""

    kind: Activity
    start: int
    end: int
    tool: str | None = None
    step: int | None = None


@dataclass(slots=True)
class StepTiming(FieldDocs):
    step: int
    phases: list[Phase]
    """In order and with no overlap, from the step's planning to its end."""
    took_ms: int | None
    """Since it had its inputs. None if it never began."""
    prompt: int | None = None
    """The step whose result made an agent or a replan ask for this one."""


@dataclass(slots=True)
class Finding(FieldDocs):
    code: FindingCode
    status: Status
    """The status that it resembles, for its colour."""
    text: str
    step: int | None = None
    item: int | None = None
    """The call's index among the step's `calls`, as `settle` and `respond` take it."""
    superseded: bool | None = None
    """`step` is an index into the outcome's `superseded`."""


@dataclass(slots=True)
class Diagnosis(FieldDocs):
    until: int
    """The run's end, or the present."""
    findings: list[Finding] = field(default_factory=list)
    """The most urgent first. There is always one."""
    steps: list[StepTiming] = field(default_factory=list)
    """Each comes after the steps that it waits for."""
    path: list[int] = field(default_factory=list)
    """The critical path: the step that ended last, and back through what each waited for."""
    spent: list[Phase] = field(default_factory=list)
    """All of the run's time, along that path."""
    turns: list[int] = field(default_factory=list)
    """When its agent took each turn."""
    replans: list[int] = field(default_factory=list)
