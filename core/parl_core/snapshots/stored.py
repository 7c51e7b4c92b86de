"""The format of a run's snapshot: these classes as JSON, with defaults left out.

Released snapshots must stay readable. So a name, a type or a default here never changes, and a new
field needs a default. Any other change is a new version, with a migration. `at` says where the
working class keeps a field, if not under the same name.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from parl_core.machine import call_state, state
from parl_core.model_text import call_mentions
from parl_core.plan import items
from parl_core.plan import state as parsing
from parl_core.snapshots.convert import at, stores
from parl_schemas.abi import Fault
from parl_schemas.agents import ThreadMessages
from parl_schemas.messages import Rejected
from parl_schemas.outcomes import Attempt, Cached, Downtime, JournalEntry, Parent, Status, WaitsFor
from parl_schemas.records import RequestOptions

_Producers = dict[str, list[tuple[int, int]]]
_CallIndex = dict[str, dict[str, list[str]]]


@stores(items.PlanStep)
class StoredPlanStep:
    id: int
    number: int
    line: int
    tool: str
    args: dict[str, list[Any]]
    condition: list[Any] | None = None
    loop: list[Any] | None = None
    after: list[int] = field(default_factory=list)
    nested: bool = False


@stores(items.PlanEnd)
class StoredPlanEnd:
    line: int
    value: list[Any] | None = None


@stores(call_mentions.Mention)
class StoredMention:
    tool: str
    values: list[str] = field(default_factory=list)
    certain: bool = at("is_certain", False)
    vague: bool = at("is_vague", False)
    line: int = 0
    in_comment: bool = False


@stores(parsing.Block)
class StoredBlock:
    kind: Literal["numbered", "unnumbered", "json", "call", "markup", "condition"]
    line: int
    label: str = ""
    parts: list[str] = field(default_factory=list)
    size: int = 0
    depth: int = 0
    quote: str = ""
    fault: str = ""
    is_call: bool = False


@stores(parsing.ParserState)
class StoredParser:
    next_id: int = 1
    rules: int = 1
    params: tuple[str, ...] = ()
    pending: str = at("partial_text", "")
    line: int = 1
    mid_line: bool = False
    block: StoredBlock | None = None
    think_line: int = at("reasoning_line", 0)
    think_start: str = at("reasoning_marker", "<think>")
    spoke: bool = at("has_prose", False)
    list_line: int = 0
    listed: bool = at("list_has_calls", False)
    damaged: bool = at("had_surrogate", False)
    halted: bool = False
    ids: dict[int, int | None] = field(default_factory=dict)
    last: int | None = None
    producers: _Producers = field(default_factory=dict)
    outputs: dict[int, str] = field(default_factory=dict)
    loop_outputs: dict[int, str] = field(default_factory=dict)
    labels: dict[str, tuple[int, str]] = field(default_factory=dict)
    guards: list[StoredBlock] = at("conditions", default_factory=list)
    ended: bool = False
    mentions: list[StoredMention] = field(default_factory=list)
    draft_line: int = 0
    before_aside: int = at("steps_before_tag", 0)
    kept: int = at("inherited_steps", 0)
    kept_producers: _Producers = at("inherited_producers", default_factory=dict)


@stores(call_state.Doubt)
class StoredDoubt:
    lands_until: int = 0
    look_ups: int = 0
    is_open: bool = False
    is_last_look_up: bool = False
    cleared: int = 0
    note: str | None = None


@stores(call_state.Decided)
class StoredDecided:
    by: str | None = None
    approved: bool = False
    original_args: dict[str, Any] | None = None


@stores(call_state.CallState)
class StoredCall:
    id: str
    tool: str
    args: dict[str, Any]
    number: int = at("step_number")
    step: int | None = at("step_id", None)
    undoes: str | None = None
    copy_of: str | None = None
    copies: tuple[str, ...] = ()
    changes: int = at("writes_applied_at_start", 0)
    status: Status = Status.NOT_STARTED
    attempt: int = 0
    dispatched_at: int = 0
    backing_off: bool = False
    in_doubt: bool = False
    applied: bool = False
    revoking: str | None = at("revoke_reason", None)
    output: Any = None
    error: str | None = None
    started_at: int | None = None
    ended_at: int | None = None
    fallbacks: tuple[str, ...] = ()
    spent: int = at("free_attempts", 0)
    alone: bool = at("unbatched", False)
    fresh: bool = at("needs_fresh_result", False)
    cached: Cached | None = None
    details: dict[str, Any] | None = None
    child: str | None = at("child_id", None)
    reminders: int = 0
    standing: int = at("child_writes_standing", 0)
    within: str | None = at("made_for", None)
    history: tuple[Attempt, ...] = ()
    ledgered: bool | None = None
    offset: int | None = at("dispatch_offset", None)
    returns: int = at("sent_back", 0)
    ungated: bool = at("lacks_safeguard", False)
    size: int = at("output_bytes", 0)
    needs_approval: bool = False
    waits_for: WaitsFor | None = None
    decided: StoredDecided | None = None
    doubt: StoredDoubt | None = None
    verifies: str | None = None
    child_tokens: int = 0
    is_child_counted: bool = False
    writes_before: int = 0


@stores(state.Step)
class StoredStep:
    plan: StoredPlanStep
    planned_at: int
    depth: int = 1
    status: Status = Status.NOT_STARTED
    unmet: int = at("open_sources", 0)
    sources: list[int] = field(default_factory=list)
    dependents: list[int] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)
    open_calls: int = 0
    error: str | None = None
    cause: int | None = at("root_failure", None)
    tolerated: bool = False
    excused: bool = at("defaulted", False)
    undone: int = at("undone_calls", 0)
    ended_at: int | None = None
    unwanted: bool = at("cancelled_by_agent", False)
    unmet_inputs: int = at("open_inputs", 0)
    guesses: tuple[str, ...] = at("speculative_calls", ())


@stores(state.Stream)
class StoredStream:
    round: int = 0
    attempt: int = 0
    id: str | None = None
    seq: int = at("next_seq", 0)
    silent_at: int | None = None
    joining: bool = at("asked_for_answer", False)
    draft: bool = at("is_draft", False)
    retired: tuple[str, ...] = at("earlier_ids", ())


@stores(state.Program)
class StoredProgram:
    number: int
    base_id: int
    base_line: int
    unsent: str | None = ""
    looks_ahead: bool = True
    size: int = 0
    is_whole: bool = False
    inputs: list[dict[str, Any]] = field(default_factory=list)
    reads: dict[str, bool] = field(default_factory=dict)
    writes: int = 0
    printed: str = ""
    has_answer: bool = False


@stores(state.AgentState)
class StoredAgent:
    name: str
    version: str
    intent: dict[str, Any]
    times: list[int] = at("turns.times", default_factory=list)
    told: list[list[int]] = at("turns.results", default_factory=list)
    digests: list[str] = at("reply_digests", default_factory=list)
    news: list[int] = at("undelivered", default_factory=list)
    over: bool = at("has_ended", False)
    output: Any = None
    fault: Fault | None = None
    memory_bytes: int = 0
    logged: int = at("logged_chars", 0)
    took_us: int = 0
    held_log: list[str] = field(default_factory=list)
    unread: dict[str, list[tuple[int, Any]]] = at("mailbox.unread", default_factory=dict)
    receivers: dict[str, list[str]] = at("mailbox.receivers", default_factory=dict)
    message_ids: dict[str, None] = at("mailbox.message_ids", default_factory=dict)
    step_counts: list[int] = field(default_factory=list)
    blocked: str | None = at("turns.blocked", None)
    program: StoredProgram | None = None
    messages: ThreadMessages | None = None


@stores(state.Run)
class StoredRun:
    request_id: str
    tenant: str
    created_at: int
    now: int
    offset: int
    phase: state.Phase = state.Phase.ADMITTING
    catalog: str = ""
    rules: int = 1
    agent: StoredAgent | None = None
    has_next_turn: bool = False

    submitted: int = at("request.submit_offset", 0)
    early: list[str] | None = at("request.early_records", None)
    pin: str | None = at("request.catalog_to_pin", None)
    fingerprint: str = at("request.fingerprint", "")
    question: str | None = at("request.question", None)
    brief: RequestOptions | None = at("request.options", None)
    context: dict[str, Any] | None = at("request.context", None)
    context_bytes: int = at("request.context_bytes", 0)
    limits: dict[str, int] | None = at("request.limits", None)
    parent: Parent | None = at("request.parent", None)
    by_model: bool = at("request.plan_by_model", False)
    answer_only: bool = at("request.answer_only", False)
    traceparent: str | None = at("request.traceparent", None)
    caller_span: str | None = at("request.caller_span", None)
    thread: str | None = at("request.thread", None)
    params: dict[str, Any] | None = at("request.params", None)
    seed: str | None = at("request.seed", None)
    turn_came_at: int | None = at("request.turn_came_at", None)
    rerun_of: str | None = at("request.rerun_of", None)

    stream: StoredStream = at("planner.stream", default_factory=StoredStream)
    answer_text: list[str] = at("planner.answer_pieces", default_factory=list)
    rejected: Rejected | None = at("planner.rejected", None)
    repairs: int = at("planner.repairs", 0)
    replans: int = at("planner.replans", 0)
    reason: str | None = at("planner.replan_reason", None)

    parser: StoredParser | None = at("plan.parser", None)
    plan: list[str] = at("plan.pieces", default_factory=list)
    end: StoredPlanEnd | None = at("plan.end", None)
    errors: tuple[str, ...] = at("plan.errors", ())
    first_id: int = at("plan.first_step_id", 0)
    plan_starts: tuple[int, ...] = at("plan.replan_starts", ())
    earlier_plan: str = at("plan.earlier_text", "")
    earlier_size: int = at("plan.earlier_size", 0)
    programs: int = at("plan.programs", 0)
    program_time: int = at("plan.program_time", 0)
    earlier_output: str = at("plan.earlier_output", "")
    failed_write: tuple[str, tuple[str, ...]] | None = at("plan.failed_write", None)

    steps: dict[int, StoredStep] = at("graph.steps", default_factory=dict)
    size: int = at("graph.size", 0)
    open_steps: int = at("graph.open_steps", 0)
    held: list[int] = at("graph.held", default_factory=list)
    waiting: dict[int, int] = at("graph.awaiting_approval", default_factory=dict)

    calls: dict[str, StoredCall] = at("calls.by_id", default_factory=dict)
    open_calls: int = at("calls.running", 0)
    open_writes: int = at("calls.running_writes", 0)
    open_sleeps: int = at("calls.running_pauses", 0)
    open_children: int = at("calls.running_children", 0)
    awaiting_person: int = at("calls.awaiting_person", 0)
    changes: int = at("calls.writes_applied", 0)
    undoable: list[str] = at("calls.undoable", default_factory=list)
    spare: _CallIndex = at("reusable.unmatched_calls", default_factory=dict)
    earlier: _CallIndex = at("reusable.earlier_calls", default_factory=dict)

    deadline: int = at("deadlines.timeout_at", 0)
    hurried: bool = at("deadlines.deadline_near", False)
    shed: bool = at("deadlines.skipped_for_deadline", False)
    paused_at: int | None = at("deadlines.paused_at", None)
    paused_ms: int = at("deadlines.paused_ms", 0)
    check_at: int | None = at("deadlines.check_served_at", None)
    timers: list[tuple[int, str, str]] = at("deadlines.timers", default_factory=list)
    wake_at: int | None = at("deadlines.host_timer_at", None)
    downtime: tuple[Downtime, ...] = at("deadlines.downtime", ())

    verdict: Status | None = at("verdict.status", None)
    answer: Any = at("verdict.answer", None)
    error: str | None = at("verdict.error", None)
    error_code: str | None = at("verdict.error_code", None)
    blamed_step: int | None = at("verdict.blamed_step", None)
    blamed_call: str | None = at("verdict.blamed_call", None)
    answer_missing: bool = at("verdict.answer_missing", False)
    explains: bool = at("verdict.needs_explanation", False)
    draft_answer: Any = at("verdict.draft_answer", None)
    is_cancelled: bool = at("verdict.is_cancelled", False)

    model_calls: int = at("usage.model_calls", 0)
    prompt_tokens: int = at("usage.prompt_tokens", 0)
    completion_tokens: int = at("usage.completion_tokens", 0)
    child_tokens: int = at("usage.child_tokens", 0)
    reported_tokens: int = at("usage.reported_tokens", 0)
    guessed: int = at("usage.speculative_calls", 0)
    spent_bytes: int = at("usage.total_bytes", 0)
    result_bytes: int = at("usage.result_bytes", 0)
    passed_bytes: int = at("usage.repeated_bytes", 0)

    journal: list[JournalEntry] = at("events.entries", default_factory=list)
    notes: tuple[str, ...] = at("events.notes", ())
    kept_notes: int = at("events.kept_notes", 0)
    progress_bytes: int = at("events.progress_bytes", 0)
    inboxes: tuple[str, ...] = at("events.outcome_channels", ())
    readers: tuple[str, ...] = at("events.event_channels", ())
    secrets: dict[str, None] = at("secrets.values", default_factory=dict)
    calls_agents: bool = at("secrets.calls_agents", False)


@dataclass(slots=True)
class Snapshot:
    v: Literal[1]
    run: StoredRun | None = None
    parts: list[str] = field(default_factory=list)  # In place of the run: where its bytes are.
