"""A run's whole state. A snapshot is these dataclasses as JSON, so they are a stored format:
a new field needs a default, and a default never changes."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, Any

from pydantic import Field

from parl_core.plan import ParserState, PlanEnd, PlanStep
from parl_schemas.abi import Fault
from parl_schemas.base import run_key
from parl_schemas.messages import Rejected
from parl_schemas.outcomes import Attempt, Cached, JournalEntry, Parent, Status
from parl_schemas.records import RequestOptions

_SHARE_PAST_BYTES = 256_000

Pool = dict[str, dict[str, list[str]]]  # Ids of calls: by tool, then by arguments.


class Phase(StrEnum):
    ADMITTING = "admitting"  # Waits to hear that the store knows no earlier run of this name.
    PLANNING = "planning"  # The plan still streams. Steps already run.
    RUNNING = "running"
    JOINING = "joining"
    CLOSING = "closing"  # Has its verdict, and waits for writes in flight and for undos.
    DONE = "done"


@dataclass(slots=True)
class CallState:
    """One use of a tool, through all its attempts. It may outlive the step that made it."""

    id: str
    tool: str
    args: dict[str, Any]
    number: int
    step: int | None = None  # None for an undo, and once its plan has been replaced.
    undoes: str | None = None
    copy_of: str | None = None  # It was never made: a replan repeated that call.
    copies: tuple[str, ...] = ()
    changes: int = 0  # The run's count, when it started.
    status: Status = Status.NOT_STARTED
    attempt: int = 0
    dispatched_at: int = 0
    backing_off: bool = False
    in_doubt: bool = False  # An earlier attempt may have been applied.
    applied: bool = False  # It failed, but only after the tool had succeeded.
    revoking: str | None = None  # Why it is being taken back.
    output: Any = None
    error: str | None = None
    started_at: int | None = None
    ended_at: int | None = None
    fallbacks: tuple[str, ...] = ()  # The tools that it has gone on to, in order.
    spent: int = 0  # Attempts that don't count against the present tool's retries.
    alone: bool = False
    fresh: bool = False  # It replaces a guess from before a write.
    cached: Cached | None = None
    child: str | None = None  # The request_id of the run that makes it.
    reminders: int = 0  # Sent to that run, in case it has not heard.
    standing: int = 0  # That run's calls with effects that stand.
    within: str | None = None  # That call, for one of those that this run has taken over.
    history: tuple[Attempt, ...] = ()  # Empty until an attempt fails.
    ledgered: bool | None = None  # Its present attempt is. None in a snapshot of format 1.
    offset: int | None = None  # Of the record that dispatched that attempt, if it is ledgered.
    returns: int = 0  # Attempts that an executor sent back untried.
    ungated: bool = False  # Its tool has changed, and now asks for a wait that it never had.
    size: int = 0  # Of its output as JSON, once that is known.

    @property
    def tries(self) -> int:
        """Its attempts, as a user counts them."""
        return self.attempt - self.returns

    @property
    def server(self) -> str:
        """The tool that its attempts now go to."""
        return self.fallbacks[-1] if self.fallbacks else self.tool


@dataclass(slots=True)
class Step:
    plan: PlanStep
    planned_at: int
    depth: int = 1
    status: Status = Status.NOT_STARTED
    unmet: int = 0  # Sources that have not ended.
    sources: list[int] = field(default_factory=list)
    dependents: list[int] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)
    open_calls: int = 0
    error: str | None = None
    cause: int | None = None  # The failed step that made this one fail or be skipped.
    tolerated: bool = False  # It failed, and something took a default in its place.
    excused: bool = False  # Something took a default in place of this very step.
    undone: int = 0  # How many of its calls.
    ended_at: int | None = None
    unwanted: bool = False  # Its agent has cancelled it.
    unmet_inputs: int = 0  # Of a speculative step: open sources, besides its condition's.
    guesses: tuple[str, ...] = ()  # Calls made before its condition was known.
    inputs: Annotated[set[int] | None, Field(exclude=True)] = field(default=None, compare=False)
    items: Annotated[list[Any] | None, Field(exclude=True)] = None  # A cache of a loop's output.


@dataclass(slots=True)
class Stream:
    """The text that the run is now reading: a plan, or the joiner's answer."""

    round: int = 0
    attempt: int = 0
    id: str | None = None
    seq: int = 0
    silent_at: int | None = None
    joining: bool = False  # It was asked for the answer, whatever it has become.
    draft: bool = False  # An answer in it sets off an undo, and is then asked for again.
    retired: list[str] = field(default_factory=list)  # A client's earlier streams.


@dataclass(slots=True)
class AgentState:
    """All that it takes to make each of the agent's turns again."""

    name: str
    version: str
    intent: dict[str, Any]
    times: list[int] = field(default_factory=list)  # Of each turn that has been sent.
    told: list[list[int]] = field(default_factory=list)  # The steps whose results each brought.
    digests: list[str] = field(default_factory=list)  # Of each reply so far.
    news: list[int] = field(default_factory=list)  # Steps that have ended since the last was sent.
    over: bool = False  # It has finished or failed, so its instance is gone.
    output: Any = None
    fault: Fault | None = None
    memory_bytes: int = 0
    logged: int = 0  # Characters.
    took_us: int = 0
    held_log: list[str] = field(default_factory=list)  # It may show what is later a secret.

    @property
    def thinking(self) -> bool:
        return len(self.digests) < len(self.times)


@dataclass(slots=True)
class Run:
    request_id: str
    tenant: str
    created_at: int
    now: int
    offset: int  # Of the last record applied.
    phase: Phase = Phase.ADMITTING
    submitted: int = 0  # The offset of the submit.
    early: list[str] = field(default_factory=list)  # The records that came before admission.
    pin: str | None = None  # The catalog that it is to be admitted with.

    fingerprint: str = ""
    question: str | None = None
    agent: AgentState | None = None
    parent: Parent | None = None
    traceparent: str | None = None
    caller_span: str | None = None
    secrets: dict[str, None] = field(default_factory=dict)  # Its calls' secret values, in order.
    scrubber: Annotated[Any, Field(exclude=True)] = None  # A cache of those.
    brief: RequestOptions | None = None
    context: dict[str, Any] | None = None
    offered: Annotated[Any, Field(exclude=True)] = None  # A cache of the brief's tools.
    paths: Annotated[Any, Field(exclude=True)] = None  # A cache of the host's forecast.
    catalog: str = ""
    rules: int = 1
    by_model: bool = False  # A model wrote the plan that was submitted.
    answer_only: bool = False  # That plan was run before, and its work stands.
    calls_agents: bool = False  # It has a step that is a run of its own.
    limits: dict[str, int] = field(default_factory=dict)
    inboxes: list[str] = field(default_factory=list)
    readers: list[str] = field(default_factory=list)  # The inboxes that also get events.
    journal: list[JournalEntry] = field(default_factory=list)

    stream: Stream = field(default_factory=Stream)
    parser: ParserState | None = None
    plan: list[str] = field(default_factory=list)
    end: PlanEnd | None = None
    errors: list[str] = field(default_factory=list)  # In the plan that is streaming.
    notes: list[str] = field(default_factory=list)
    kept_notes: int = 0  # How many of them are from before this plan.
    rejected: Rejected | None = None
    repairs: int = 0  # Of this plan, or this answer.
    replans: int = 0
    reason: str | None = None  # For the last of them.
    # What came before the last replan, and so stays if the plan that is streaming is replaced.
    first_id: int = 0
    plan_starts: list[int] = field(default_factory=list)  # Each replan's `first_id`.
    earlier_plan: str = ""
    earlier_size: int = 0
    model_calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0

    steps: dict[int, Step] = field(default_factory=dict)
    size: int = 0  # Steps and loop items.
    guessed: int = 0  # Speculative calls, which have the same limit.
    open_steps: int = 0
    held: list[int] = field(default_factory=list)  # Steps with effects, until the plan ends.
    waiting: dict[int, int] = field(default_factory=dict)  # For approval: ids, by number.

    calls: dict[str, CallState] = field(default_factory=dict)
    open_calls: int = 0
    open_writes: int = 0
    open_sleeps: int = 0
    open_children: int = 0
    result_bytes: int = 0
    spent_bytes: int = 0  # Toward `max_run_bytes`.
    passed_bytes: int = 0  # Of those, in large values that it holds elsewhere too.
    context_bytes: int = 0
    changes: int = 0  # Calls with effects that have been applied.
    spare: Pool = field(default_factory=dict)
    earlier: Pool = field(default_factory=dict)
    undoable: list[str] = field(default_factory=list)  # In order of completion.

    deadline: int = 0
    hurried: bool = False  # The soft deadline is near.
    shed: bool = False  # And a step was skipped for it.
    paused_at: int | None = None
    paused_ms: int = 0  # Before that.
    check_at: int | None = None
    timers: list[tuple[int, str, str]] = field(default_factory=list)  # A heap: due, kind, id.
    wake_at: int | None = None  # What the host was last asked to time.

    verdict: Status | None = None
    error: str | None = None
    answer: Any = None
    answer_missing: bool = False  # It failed for want of that alone.
    explains: bool = False  # It has failed, and the model is to answer once it is undone.
    draft_answer: Any = None  # What the model said before that.
    answer_text: list[str] = field(default_factory=list)

    @property
    def key(self) -> str:
        return run_key(self.tenant, self.request_id)

    @property
    def shares_values(self) -> bool:
        return self.passed_bytes > _SHARE_PAST_BYTES

    @property
    def output_schema(self) -> dict[str, Any] | None:
        return self.brief.output_schema if self.brief else None

    def output(self, step: Step) -> Any:
        if step.plan.loop is None:
            return self.calls[step.calls[0]].output
        if step.items is None:
            step.items = [self.calls[id].output for id in step.calls]
        return step.items
