"""What a run shows the world: its outcome, its events and its summary."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Generic, Literal, cast

from pydantic import Field
from typing_extensions import TypeVar

from parl_schemas.abi import Fault
from parl_schemas.agents import ThreadMessages
from parl_schemas.base import Model, PackableRecord
from parl_schemas.field_docs import FieldDocs
from parl_schemas.plan_text import as_json
from parl_schemas.values import digest


class Status(StrEnum):
    """A step's status. A run is RUNNING or WAITING, and ends as SUCCESS, FAILED or CANCELLED."""

    NOT_STARTED = "NOT_STARTED"
    WAITING = "WAITING"
    RUNNING = "RUNNING"
    SUCCESS = "SUCCESS"
    FAILED = "FAILED"
    SKIPPED = "SKIPPED"
    CANCELLED = "CANCELLED"
    UNDONE = "UNDONE"
    UNKNOWN = "UNKNOWN"


class ErrorCode(StrEnum):
    """Why a run failed. Records hold it as text, so that a later release can add codes."""

    BAD_REQUEST = "bad_request"
    BAD_PLAN = "bad_plan"
    BAD_ANSWER = "bad_answer"
    STREAM_BROKEN = "stream_broken"
    MODEL_FAILED = "model_failed"
    TOO_MANY_REPLANS = "too_many_replans"
    STEP_FAILED = "step_failed"
    WRITE_IN_DOUBT = "write_in_doubt"
    AGENT_FAILED = "agent_failed"
    UNSERVED = "unserved"
    LIMIT = "limit"
    OUT_OF_TOKENS = "out_of_tokens"
    TIMED_OUT = "timed_out"
    KILLS_PROCESS = "kills_process"
    DATA_LOST = "data_lost"
    INTERNAL = "internal"


Cached = Literal["fresh", "stale"]
Language = Literal["python"]
WaitsFor = Literal["approval", "answer", "settlement", "message"]


# The parts of an outcome are plain dataclasses, which cost a fifth as much to make as models do.
# Pydantic still checks them whenever an outcome is read.
@dataclass(slots=True)
class Usage:
    model_calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0


@dataclass(slots=True)
class Attempt(FieldDocs):
    number: int
    queued_at: int
    started_at: int | None = None
    """None if the attempt never reached its tool, or its executor was lost."""
    ended_at: int | None = None
    error: str | None = None
    failure: str | None = None
    """How it failed. `unavailable` means that the tool was not tried, as with an open breaker."""
    tool: str | None = None
    """The fallback that took this attempt, if it did not go to the call's own tool."""
    last_failed_in: str | None = None
    """If a breaker turned it away: the request_id of the tenant's run that the tool last failed."""


@dataclass(slots=True)
class Undo(FieldDocs):
    """What becomes of a write if its run does not succeed."""

    tools: list[str]
    """The undo tool, or for a child run those of its writes. Empty if the write has no undo."""
    status: Status
    """NOT_STARTED until the run is undone, and SKIPPED if the write has no undo."""
    error: str | None = None
    settled: bool | None = None
    """It was in doubt, and `status` is what a person found."""


@dataclass(slots=True)
class Downtime(FieldDocs):
    """A time in which a run could not go on, because the engine was down."""

    since: int
    until: int
    tool: str | None = None
    """Only this tool's executors were down, and they still were at `until`."""


@dataclass(slots=True)
class StepOutcome(FieldDocs):
    """A step, one item of a `for`, or a nested call. Times are milliseconds since 1970."""

    tool: str
    status: Status
    args: dict[str, Any] | None = None
    """None until the step's inputs exist. A `for` has none: its children have the arguments."""
    output: Any = None
    error: str | None = None
    """Why it failed or was skipped."""
    attempts: int = 0
    planned_at: int | None = None
    started_at: int | None = None
    ended_at: int | None = None
    needs: list[int] | None = None
    """Data edges: the steps whose outputs it takes."""
    follows: list[int] | None = None
    """Control edges: the steps named by its `if` and its `after`."""
    lock: str | None = None
    """A resource edge: the argument whose value it locks."""
    children: list["StepOutcome"] = field(default_factory=list)
    """The items of its `for`, then the calls that are nested in it, the innermost first."""
    nested: bool | None = None
    """True for a child that is a nested call."""
    applied: bool | None = None
    """True for a FAILED call whose tool succeeded, but gave a result that can't be carried.
    Also for a call of an agent that was undone only in part."""
    settled: str | None = None
    """Set once a person has settled an UNKNOWN call: their note."""
    resources: list[str] | None = None
    """Resource edges: the pools that it takes a place in."""
    implicit_deps: list[str] | None = None
    """Resource edges: the tools and checks that must be healthy."""
    cached: Cached | None = None
    """The output is from the cache: `stale` if it had expired, but the tool was down."""
    fallback: str | None = None
    """The tool that took the call, because its own was down."""
    run: str | None = None
    """The request_id of the run that made this call: an agent's, or a sub-question's."""
    secret: list[str] | None = None
    """The arguments that are masked wherever a person sees them."""
    hash: str | None = None
    """The `args_hash` of the real arguments. It is set when `args` is masked."""
    queued_at: int | None = None
    """When its latest attempt was sent to the executors."""
    history: list[Attempt] | None = None
    """The attempts that have ended, if any failed: the first 19, and the latest."""
    waits_for: WaitsFor | None = None
    """While it is WAITING: `approve`, `respond`, `settle` or `send` lets it go on."""
    call_id: str | None = None
    """While it waits for an answer or a settlement: the engine's name for the call."""
    decided_by: str | None = None
    """Who approved, denied, answered or settled it, if they gave a name."""
    original_args: dict[str, Any] | None = None
    """The arguments that were asked for, if an approver changed them to `args`."""
    line: int | None = None
    """In a plan in Python: the line of the outcome's `plan` that made the call, from 1."""
    undo: Undo | None = None
    """For a write that is in flight or was applied, unless the run has succeeded."""
    made_by: str | None = None
    """The child run that made this write. If the undo of one is in doubt, all those that have an
    undo are among the step's nested calls, so that each can be settled."""

    @property
    def duration_ms(self) -> int | None:
        if self.started_at is None or self.ended_at is None:
            return None
        return self.ended_at - self.started_at

    @property
    def awaits_approval(self) -> bool:
        return self.waits_for == "approval"

    @property
    def in_doubt(self) -> bool:
        """Whether a person must find out what it did, or what it gave."""
        return self.status is Status.UNKNOWN or (
            self.status is not Status.UNDONE and bool(self.applied)
        )

    @property
    def needs_settling(self) -> bool:
        """Once its run has ended. A read whose result was lost needs only another try."""
        is_write = self.undo is not None or self.run is not None
        return self.status is Status.UNKNOWN or (self.in_doubt and is_write)

    @property
    def undo_in_doubt(self) -> bool:
        """The write itself happened, and the doubt is whether it was undone."""
        is_unknown = self.undo is not None and self.undo.status is Status.UNKNOWN
        return is_unknown and self.status is Status.UNKNOWN

    @property
    def items(self) -> list["StepOutcome"]:
        return [child for child in self.children if not child.nested]

    @property
    def calls(self) -> list["StepOutcome"]:
        """Every tool call of this step: its `for` items or else itself, then its nested calls."""
        inner = [call for child in self.children if child.nested for call in child.calls]
        return (self.items or [self]) + inner

    @property
    def args_hash(self) -> str:
        if self.hash is not None:
            return self.hash
        if not self.children:
            return digest([self.args])
        return digest([item.args for item in self.items] or [self.args])


@dataclass(slots=True)
class AgentOutcome(FieldDocs):
    name: str
    version: str
    turns: int = 0
    memory_bytes: int = 0
    """The size of its linear memory after its last turn."""
    log: str = ""
    """What the agent printed."""
    fault: Fault | None = None
    intent: str | None = None
    """In a thread, or if runs are indexed: the start of its intent, as JSON."""
    is_busy: bool | None = None
    """It is taking a turn."""
    message_ids: list[str] | None = None
    """The messages that the run has taken, in order."""
    messages: ThreadMessages | None = field(default=None, repr=False)
    """What a framework agent has added to its thread."""


class RecordedCall(Model):
    """A call that another run made."""

    tool: str
    args: dict[str, Any]
    output: Any = None
    error: str | None = None
    """Why it failed, if it did."""
    original_args: dict[str, Any] | None = None
    """What its plan asked for, if an approver changed that."""
    details: dict[str, Any] | None = None
    """As its result had them, for a framework agent."""


class Parent(Model):
    """The run, in the same tenant, and the call of it that started a child run."""

    request_id: str
    call: str
    depth: int = 1
    turn: str | None = None
    """In a thread: the request_id of the turn that the child is part of."""


class Handover(Model):
    """What a child run passes to its parent, besides the answer."""

    paused_ms: int = 0
    """The time that the child spent asleep or waiting for approval."""
    in_doubt: bool = False
    changes: int = 0
    """The number of the child's calls whose effects were applied and not undone."""
    undoable: list[RecordedCall] = Field(default_factory=list)
    """The child's calls that the parent undoes if it fails, in order of completion."""
    other_writes: list[RecordedCall] | None = None
    """In a thread: the rest of its writes that stand, for later turns to see."""
    secrets: list[str] | None = None
    """The values that turned out to be secret arguments."""


# One change in a run: (ms since it began, what, step number, tool, attempt, detail). `what` is a
# step's status or an event's kind. A run keeps these, so every reader sees the same events.
JournalEntry = tuple[int, str, int | None, str | None, int, Any]


# The `output_type` of a request.
AnswerT = TypeVar("AnswerT", default=Any)


class Outcome(PackableRecord, Generic[AnswerT]):
    """How a run ended or, from `Run.status()`, how it stands."""

    type: Literal["outcome"] = Field(default="outcome", repr=False)
    status: Status
    answer: AnswerT = cast(Any, None)
    error: str | None = None
    error_code: str | None = Field(default=None, repr=False)
    """For a run that FAILED, an `ErrorCode`: what a program should test, instead of `error`."""
    failed_step: int | None = Field(default=None, repr=False)
    """With the code `step_failed`: the step that failed the run."""
    ending: Status | None = Field(default=None, repr=False)
    """For a live run that is being stopped and undone: FAILED or CANCELLED."""
    answer_missing: bool | None = Field(default=None, repr=False)
    """The run failed only because the model gave no answer, so nothing was undone."""
    rerun: str | None = Field(default=None, repr=False)
    """The request_id of the rerun of this run, if there is one."""
    rerun_of: str | None = Field(default=None, repr=False)
    """The request_id of the run that this one is a rerun of."""
    read_reruns: list[str] | None = Field(default=None, repr=False)
    """The reruns of a run that can't write, and so may have any number."""
    child_writes: list[StepOutcome] | None = Field(default=None, repr=False)
    """In a thread: the writes that its child runs made."""
    thread: str | None = Field(default=None, repr=False)
    """The thread of which this run is a turn."""
    turn_came_at: int | None = Field(default=None, repr=False)
    """In a thread: when the earlier turns had ended."""
    downtime: list[Downtime] | None = Field(default=None, repr=False)
    """The latest 20 outages that held the run up."""
    forgotten: bool | None = Field(default=None, repr=False)
    """`client.forget` has erased the run's text and values."""
    example: str | None = Field(default=None, repr=False)
    """For a forgotten run: the name under which an index of similar runs may have its plan."""
    usage: Usage = Field(default_factory=Usage)
    steps: dict[int, StepOutcome] = Field(default_factory=dict)
    """By the plan's numbers. An agent's calls count from 1."""
    depth: int = Field(default=0, repr=False)
    """The run's longest chain of steps. For an agent or a program, its turns with results."""
    sensitive: bool | None = Field(default=None, repr=False)
    """Whether the run names a tool with secret arguments. None if the catalog has no such tool."""
    secrets: list[str] | None = Field(default=None, repr=False)
    """The values that are masked wherever a person sees them."""
    traceparent: str | None = Field(default=None, repr=False)
    """If it was traced: the run's own span, in W3C's form."""
    caller_span: str | None = Field(default=None, repr=False)
    """The id of the span that submitted it, in the same trace."""
    agent: AgentOutcome | None = Field(default=None, repr=False)
    parent: Parent | None = Field(default=None, repr=False)
    handover: Handover | None = Field(default=None, repr=False)
    superseded: list[StepOutcome] = Field(default_factory=list, repr=False)
    """Writes that a broken plan started and the plan that replaced it did not ask for."""
    notes: list[str] = Field(default_factory=list, repr=False)
    question: str | None = Field(default=None, repr=False)
    plan: str = Field(default="", repr=False)
    language: Language | None = Field(default=None, repr=False)
    """Set if `plan` is in Python."""
    created_at: int = Field(repr=False)
    ended_at: int | None = Field(default=None, repr=False)
    revision: int = Field(default=0, repr=False)
    """Goes up each time a person settles an UNKNOWN step, and when `rerun` is set."""
    fingerprint: str = Field(default="", repr=False)
    """A hash of the request, to tell a resubmission from a different request."""
    journal: list[JournalEntry] = Field(default_factory=list, repr=False)
    """Its events. While the run is live, only those that its diagnosis needs."""

    @property
    def code(self) -> str | None:
        return self.plan if self.language else None

    @property
    def printed(self) -> str:
        """What an ended run's plan in Python, or its agent, printed."""
        return "".join(entry[5] for entry in self.journal if entry[1] == "log")

    @property
    def is_blocked(self) -> bool:
        """Its agent waits for code that fits the run. `error` says what is wrong."""
        return self.status is Status.WAITING and self.error is not None and self.ending is None


class Event(Model):
    seq: int
    """Counts from 0 with no gaps, and is the same for every reader."""
    at: int
    kind: Literal["step", "progress", "text", "restart", "replan", "turn", "log", "blocked", "end"]
    """A step changed; its tool emitted `value`; a piece of the answer; the answer so far and the
    steps in `withdrawn` are void; the joiner wants more calls; an agent took a turn; it printed
    `text`; it can't take its turn, for the cause in `text`; the run ended."""
    step: int | None = None
    tool: str | None = None
    status: Status | None = None
    attempt: int = 0
    args: Any = None
    """For a WAITING step: its arguments, or a list of them for a `for`."""
    text: str | None = None
    """The piece of the answer, or the cause of a failure, skip, retry, restart or replan."""
    args_hash: str | None = None
    """The hash of the real arguments of a step that awaits approval, since `args` has the secret
    ones masked."""
    waits_for: WaitsFor | None = None
    value: Any = None
    withdrawn: list[int] | None = None
    turn: int | None = None
    memory_bytes: int | None = None
    took_us: int | None = None
    restored: str | None = None
    """`snapshot` or `replay`, if the agent's instance had to be rebuilt for this turn."""


def as_text(answer: Any) -> str:
    return answer if isinstance(answer, str) else as_json(answer)


def read_events(
    journal: list[JournalEntry], created_at: int, start: int = 0, answer: Any = None
) -> list[Event]:
    """Turns journal entries into events. A `text` entry with no text stands for all of `answer`."""
    events = []
    for seq, (ms, what, step, tool, attempt, detail) in enumerate(journal[start:], start):
        fields: dict[str, Any]
        if what == "progress":
            fields = {"kind": what, "step": step, "tool": tool, "attempt": attempt, "value": detail}
        elif what == "blocked":
            fields = {"kind": what, "status": Status.WAITING, "text": detail}
        elif step is not None and what == "text":
            fields = {"kind": what, "step": step, "tool": tool, "attempt": attempt, "text": detail}
        elif step is not None:
            fields = {"kind": "step", "step": step, "tool": tool, "status": what}
            more = {"waits_for": "approval"} | detail if what == Status.WAITING else None
            fields |= {"attempt": attempt} | (more or {"text": detail})
        elif what == "restart":
            fields = {"kind": what, "text": detail[0], "withdrawn": detail[1]}
        elif what == "turn":
            fields = dict(zip(("turn", "memory_bytes", "took_us", "restored"), detail, strict=True))
            fields["kind"] = what
        elif what == "text" and detail is None:
            fields = {"kind": what, "text": as_text(answer)}
        else:
            fields = {"kind": what, "status" if what == "end" else "text": detail}
        events.append(Event(seq=seq, at=created_at + ms, **fields))
    return events
