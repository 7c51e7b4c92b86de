"""A run's whole state, in parts. Each part names the one module that may change its fields.

`parl_core.snapshots` says how the state is stored, and a new field needs a line there. A
`_cache()` is not stored.
"""

# ruff: noqa: RUF009
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from parl_core.machine.call_state import CallState
from parl_core.plan import ParserState, PlanEnd, PlanStep
from parl_schemas.abi import Fault
from parl_schemas.agents import ThreadMessages
from parl_schemas.base import run_key
from parl_schemas.masking import Scrubber
from parl_schemas.messages import Rejected
from parl_schemas.outcomes import Downtime, JournalEntry, Parent, Status
from parl_schemas.records import RequestOptions
from parl_schemas.tools import ToolSpec

_SHARE_PAST_BYTES = 256_000
_BYTES_PER_STEP = 300

CallIndex = dict[str, dict[str, list[str]]]  # Ids of calls: by tool, then by a digest of arguments.


def _cache() -> Any:
    return field(default=None, compare=False, kw_only=True)


class Phase(StrEnum):
    ADMITTING = "admitting"  # Waits to hear that the store knows no earlier run of this name.
    QUEUED = "queued"  # Waits for the earlier turns of its thread.
    PLANNING = "planning"  # The plan still streams. Steps already run.
    RUNNING = "running"
    JOINING = "joining"  # The model has been asked for the answer.
    CLOSING = "closing"  # Has its verdict, and waits for writes in flight and for undos.
    DONE = "done"


@dataclass(slots=True)
class Step:
    plan: PlanStep
    planned_at: int
    depth: int = 1
    status: Status = Status.NOT_STARTED
    sources: list[int] = field(default_factory=list)  # The ids of the steps that it waits for.
    open_sources: int = 0
    dependents: list[int] = field(default_factory=list)  # Emptied when this step ends.
    calls: list[str] = field(default_factory=list)  # One, or one for each item of a `for`.
    open_calls: int = 0
    undone_calls: int = 0
    error: str | None = None
    ended_at: int | None = None
    root_failure: int | None = None  # The id of the step whose failure failed or skipped this one.
    tolerated: bool = False  # It failed, and a default stood in for it or for a step after it.
    defaulted: bool = False  # A default stood in for this very step.
    cancelled_by_agent: bool = False
    speculative_calls: tuple[str, ...] = ()  # Made before the step's condition was known.
    open_inputs: int = 0  # Of a speculative step: open sources, apart from its condition's.
    inputs: set[int] | None = _cache()
    loop_output: list[Any] | None = _cache()


@dataclass(slots=True)
class Request:
    """What was asked for. Owner: `admission`."""

    submit_offset: int = 0
    early_records: list[str] | None = None  # Those that came before it could begin, encoded.
    catalog_to_pin: str | None = None
    fingerprint: str = ""
    question: str | None = None
    options: RequestOptions | None = None
    context: dict[str, Any] | None = None
    context_bytes: int = 0
    limits: dict[str, int] | None = None  # Those that differ from the catalog's.
    parent: Parent | None = None
    plan_by_model: bool = False  # A model wrote the plan that was submitted.
    answer_only: bool = False  # That plan was run before, and its work stands.
    traceparent: str | None = None
    caller_span: str | None = None
    thread: str | None = None
    params: dict[str, Any] | None = None
    seed: str | None = None
    turn_came_at: int | None = None
    rerun_of: str | None = None

    @property
    def max_tokens(self) -> int | None:
        return self.options.max_tokens if self.options else None

    @property
    def output_schema(self) -> dict[str, Any] | None:
        return self.options.output_schema if self.options else None


@dataclass(slots=True)
class Stream:
    """The text that the run is now reading: a plan, or the answer."""

    round: int = 0  # Counts the requests to the model. A client's own stream is round 0.
    attempt: int = 0
    id: str | None = None
    next_seq: int = 0
    silent_at: int | None = None  # When the stream counts as broken, unless more of it comes.
    asked_for_answer: bool = False  # Though it may have turned into a further plan.
    is_draft: bool = False  # An answer in it sets off an undo, and is then asked for again.
    earlier_ids: tuple[str, ...] = ()  # Of the streams that a client has abandoned.


@dataclass(slots=True)
class Planner:
    """The run's exchange with the model, or with a client that streams a plan. Owner: `planner`."""

    stream: Stream = field(default_factory=Stream)
    answer_pieces: list[str] = field(default_factory=list)
    rejected: Rejected | None = None  # What the model has been asked to repair.
    repairs: int = 0  # Of the current plan or answer.
    replans: int = 0
    replan_reason: str | None = None


@dataclass(slots=True)
class Plan:
    """The plan's text and its parser. Owner: `planning`."""

    parser: ParserState | None = None
    pieces: list[str] = field(default_factory=list)
    end: PlanEnd | None = None
    errors: tuple[str, ...] = ()  # In the text that is streaming.
    # What came before the last replan, and so stays if the streaming plan is replaced.
    first_step_id: int = 0
    replan_starts: tuple[int, ...] = ()  # Each replan's `first_step_id`.
    earlier_text: str = ""
    earlier_size: int = 0
    programs: int = 0  # How many plans in Python the run has begun.
    program_time: int = 0  # When the first try at this plan began, which its repairs also see.
    earlier_output: str = ""  # What the programs before the last replan printed and gave.
    # A write that a program neither caught nor made good: its error, and the program's other tools.
    failed_write: tuple[str, tuple[str, ...]] | None = None
    # The tools that it may call, with the catalog version and whether a model writes the plan.
    tools: tuple[tuple[str, bool], dict[str, ToolSpec]] | None = _cache()


@dataclass(slots=True)
class Graph:
    """The steps, by id. Owner: `graph`."""

    steps: dict[int, Step] = field(default_factory=dict)
    size: int = 0  # Steps and loop items.
    open_steps: int = 0
    held: list[int] = field(default_factory=list)  # Steps with effects, until the plan has ended.
    awaiting_approval: dict[int, int] = field(default_factory=dict)  # Ids, by step number.


@dataclass(slots=True)
class Calls:
    """The calls, and counts of those that are running. Owner: `calls`."""

    by_id: dict[str, CallState] = field(default_factory=dict)
    running: int = 0
    running_writes: int = 0
    running_pauses: int = 0  # Such as sleeps, which stop the run's clock.
    running_children: int = 0
    awaiting_person: int = 0
    writes_applied: int = 0
    undoable: list[str] = field(default_factory=list)  # Ids, in order of completion.

    @property
    def with_executors(self) -> int:
        return self.running - self.running_pauses - self.running_children - self.awaiting_person


@dataclass(slots=True)
class Reusable:
    """Calls that a later plan may find already made. Owner: `reuse`."""

    unmatched_calls: CallIndex = field(default_factory=dict)  # Of a plan that was replaced.
    earlier_calls: CallIndex = field(default_factory=dict)  # Of steps from before a replan.


@dataclass(slots=True)
class Deadlines:
    """The run's clock and timers. Owner: `deadlines`."""

    timeout_at: int = 0
    deadline_near: bool = False  # Of the soft deadline, `deadline_ms`.
    skipped_for_deadline: bool = False
    paused_at: int | None = None
    paused_ms: int = 0  # Before `paused_at`.
    check_served_at: int | None = None
    timers: list[tuple[int, str, str]] = field(default_factory=list)  # A heap of time, kind, id.
    host_timer_at: int | None = None  # The time that the host was last asked to log.
    downtime: tuple[Downtime, ...] = ()


@dataclass(slots=True)
class Verdict:
    """How the run is to end, once `status` is set. Owner: `verdict`."""

    status: Status | None = None
    answer: Any = None
    error: str | None = None
    error_code: str | None = None
    blamed_step: int | None = None  # The id of the step that `error` begins with.
    blamed_call: str | None = None  # Or of the call in doubt.
    answer_missing: bool = False  # The run failed for want of the answer alone.
    needs_explanation: bool = False  # The model is to answer once the failed run is undone.
    draft_answer: Any = None  # What the model said before the undo.
    is_cancelled: bool = False  # Even if it had failed before, so it waits for nobody.


@dataclass(slots=True)
class Usage:
    """What the run has used, for its outcome and its limits. Owner: `usage`."""

    model_calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    child_tokens: int = 0  # Of the children whose final usage has not come.
    reported_tokens: int = 0  # To the parent.
    speculative_calls: int = 0
    total_bytes: int = 0  # Toward `max_run_bytes`.
    result_bytes: int = 0
    repeated_bytes: int = 0  # In large values that the run holds more than once.

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens + self.child_tokens

    @property
    def shares_values(self) -> bool:
        return self.repeated_bytes > _SHARE_PAST_BYTES


@dataclass(slots=True)
class Events:
    """What the run tells its clients, and their reply channels. Owner: `events`."""

    entries: list[JournalEntry] = field(default_factory=list)
    notes: tuple[str, ...] = ()
    kept_notes: int = 0  # How many of the notes stay if the streaming plan is replaced.
    progress_bytes: int = 0
    outcome_channels: tuple[str, ...] = ()
    event_channels: tuple[str, ...] = ()


@dataclass(slots=True)
class Secrets:
    """The values of the run's secret arguments. Owner: `masking`."""

    values: dict[str, None] = field(default_factory=dict)  # An ordered set.
    calls_agents: bool = False  # A child run may yet show any value to be secret.
    cached_scrubber: Scrubber | None = _cache()

    @property
    def scrubber(self) -> Scrubber:
        if self.cached_scrubber is None:
            self.cached_scrubber = Scrubber(self.values)
        return self.cached_scrubber


@dataclass(slots=True)
class Turns:
    """The turns that an agent has been sent. Owner: `agent_turns`."""

    times: list[int] = field(default_factory=list)
    results: list[list[int]] = field(default_factory=list)  # The steps that each turn reported.
    blocked: str | None = None  # Why the turn that is out can't be taken.


@dataclass(slots=True)
class Mailbox:
    """An agent's messages. Owner: `receive`."""

    # By name, oldest first: each message's number among all of them, and its value.
    unread: dict[str, list[tuple[int, Any]]] = field(default_factory=dict)
    receivers: dict[str, list[str]] = field(default_factory=dict)  # Ids of calls, the same way.
    message_ids: dict[str, None] = field(default_factory=dict)  # An ordered set.


@dataclass(slots=True)
class Program:
    """A plan in Python, which takes turns as an agent does."""

    number: int
    base_id: int  # A step's id is its command's, plus this.
    base_line: int  # The lines of the plans before it.

    # What it is sent. Owner: `program_turns`.
    unsent: str | None = ""  # Text that no turn has had. None once one has had the end.
    looks_ahead: bool = True
    size: int = 0
    is_whole: bool = False
    inputs: list[dict[str, Any]] = field(default_factory=list)  # Each turn's text, tools and end.
    reads: dict[str, bool] = field(default_factory=dict)  # By each tool named: whether it is one.

    # What it has done. Owner: `programs`.
    writes: int = 0  # And waits, that it has asked for.
    printed: str = ""
    has_answer: bool = False  # It has called `finish`.


@dataclass(slots=True)
class AgentState:
    """All that it takes to send each of the agent's turns again. Owner: `agents`."""

    name: str
    version: str
    intent: dict[str, Any]
    turns: Turns = field(default_factory=Turns)
    undelivered: list[int] = field(default_factory=list)  # Steps that have ended since.
    reply_digests: list[str] = field(default_factory=list)
    has_ended: bool = False  # The agent has finished or failed, so its instance is gone.
    output: Any = None
    fault: Fault | None = None
    memory_bytes: int = 0
    took_us: int = 0
    logged_chars: int = 0
    held_log: list[str] = field(default_factory=list)  # It may show what is later a secret.
    mailbox: Mailbox = field(default_factory=Mailbox)
    step_counts: list[int] = field(default_factory=list)  # Added by each turn of an app agent.
    program: Program | None = None
    messages: ThreadMessages | None = None

    @property
    def is_taking_turn(self) -> bool:
        return len(self.reply_digests) < len(self.turns.times)


@dataclass(slots=True)
class Run:
    request_id: str
    tenant: str
    created_at: int
    now: int
    offset: int  # Of the last record applied.
    phase: Phase = Phase.ADMITTING
    catalog: str = ""  # The version that the run has pinned. Empty until it is admitted.
    rules: int = 1
    request: Request = field(default_factory=Request)
    planner: Planner = field(default_factory=Planner)
    plan: Plan = field(default_factory=Plan)
    graph: Graph = field(default_factory=Graph)
    calls: Calls = field(default_factory=Calls)
    reusable: Reusable = field(default_factory=Reusable)
    deadlines: Deadlines = field(default_factory=Deadlines)
    verdict: Verdict = field(default_factory=Verdict)
    usage: Usage = field(default_factory=Usage)
    events: Events = field(default_factory=Events)
    secrets: Secrets = field(default_factory=Secrets)
    agent: AgentState | None = None
    has_next_turn: bool = False  # A later turn of its thread waits for it.
    path_lengths: Any = _cache()  # The host's, for its forecast.

    @property
    def key(self) -> str:
        return run_key(self.tenant, self.request_id)

    @property
    def program(self) -> Program | None:
        return self.agent.program if self.agent else None

    @property
    def turn(self) -> str | None:
        """In a thread: the request_id of the turn that this run is, or is part of."""
        parent = self.request.parent
        return self.request.thread and (parent.turn if parent else self.request_id)

    @property
    def is_waiting(self) -> bool:
        """For a person, for a message, or for code that can take the agent's turn."""
        if (agent := self.agent) is not None and (agent.turns.blocked or agent.mailbox.receivers):
            return True
        return bool(self.graph.awaiting_approval or self.calls.awaiting_person)

    @property
    def estimated_bytes(self) -> int:
        """Of its snapshot."""
        return self.graph.size * _BYTES_PER_STEP + self.usage.result_bytes

    def output(self, step: Step) -> Any:
        if step.plan.loop is None:
            return self.calls.by_id[step.calls[0]].output
        if step.loop_output is None:
            step.loop_output = [call.output for call in self.calls_of(step)]
        return step.loop_output

    def calls_of(self, step: Step) -> list[CallState]:
        by_id = self.calls.by_id
        return [by_id[id] for id in step.calls]
