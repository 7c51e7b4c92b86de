"""The records that leave the orchestrator, for executors, planners, clients and operators."""

from hashlib import sha256
from typing import Annotated, Any, Literal

from pydantic import Field

from parl_schemas.agents import AppTurn
from parl_schemas.base import Model, PackableRecord, Record, Versioned, unchecked
from parl_schemas.outcomes import Event, Outcome, StepOutcome, WaitsFor
from parl_schemas.records import Cancel, Failure, RequestOptions, Result
from parl_schemas.tools import Safeguards, ToolSpec

LOOK_UP = ".verify."

_result = unchecked(Result)


def ledger_key(run: Record, created_at: int, call: str) -> str:
    return f"tenant:{run.tenant}:write:{run.request_id}:{created_at}:{call}"


class Call(PackableRecord):
    """One attempt at running a tool."""

    type: Literal["call"] = "call"
    call: str
    """The step's internal id, then `.ITEM` in a `for`, `.undo` for an undo, and `.verify.N` for a
    look-up of a write in doubt."""
    step: int
    """The plan's number, for people."""
    attempt: int
    app: str
    tool: str
    args: dict[str, Any]
    timeout_ms: int
    max_result_bytes: int
    created_at: int
    """When the run was created, which tells it from an expired run with the same request_id."""
    dispatched_at: int
    ledgered: bool = False
    repeatable: bool = True
    context: dict[str, Any] | None = None
    in_doubt: bool | None = None
    """An earlier attempt of this write may have been applied."""
    cleared: int | None = None
    """The attempts up to this one were in doubt, and have been found not to be applied."""
    alone: bool | None = None
    """Send this call outside any batch, as it may be the one that failed its batch."""
    fresh: bool | None = None
    """The call must see its run's latest write, so it takes no coalesced or cached result."""
    shared: bool | None = None
    """The tool coalesces identical calls, so they are sent to one partition."""
    traceparent: str | None = None
    """The run's span, if it is traced."""
    secrets: list[str] | None = None
    """The values in `args` that errors and log lines must not show."""
    care: Safeguards | None = None
    """The safeguards that the run applied, by its version of the tool. None for a plain read."""
    returns: int | None = None
    """How many attempts were returned untried, by an executor of another version."""
    max_run_bytes: int | None = None
    """The run's `max_run_bytes`, or None for the default."""
    offset: int | None = None
    """For the ledger: the run log offset of the record that dispatched this attempt."""
    partition: int | None = None
    """The partition of that record. None when embedded."""
    misfits: list[str] | None = None
    """The app versions that passed this call on, because they reject its arguments."""
    path_ms: int = 0
    """The expected time from this call's start to its run's end, by the longest path."""
    agent: str | None = None
    """The framework agent whose instance has this call's work. The call goes where its turns go."""
    turn: AppTurn | None = None
    """Only after `needs_turns`: the agent's latest turn and all before it."""

    @property
    def ledger_key(self) -> str:
        """The call's key in the write ledger, which is the same for every attempt."""
        return ledger_key(self, self.created_at, self.call)

    @property
    def idempotency_key(self) -> str:
        """A look-up has the key of its write."""
        key = self.ledger_key.rpartition(LOOK_UP)[0] if self.is_look_up else self.ledger_key
        return sha256(key.encode()).hexdigest()[:32]

    @property
    def is_look_up(self) -> bool:
        return LOOK_UP in self.call

    @property
    def is_undo(self) -> bool:
        return self.call.endswith(".undo")

    @property
    def acts_as_write(self) -> bool:
        """Whether the run must know if this call was applied."""
        return self.ledgered and (self.is_undo or self.care is None or bool(self.care.write))

    def has_safeguards_for(self, spec: ToolSpec) -> bool:
        """Whether the call was dispatched with every safeguard that this tool version needs."""
        if (spec.profile.ledgered > self.ledgered) or (self.repeatable > spec.repeatable):
            return False
        if spec.safeguards is None or self.is_undo:  # An undo is never held back.
            return True
        if self.care is None:  # Format 1 had no `care`, so the safeguards are inferred.
            return bool(self.ledgered or self.secrets) and not spec.safeguards.approval
        return self.care.covers(spec.safeguards)

    def result(self, **fields: Any) -> Result:
        fields["request_id"], fields["tenant"] = self.request_id, self.tenant
        fields["call"], fields["attempt"] = self.call, self.attempt
        return _result(fields)

    def failed(self, failure: Failure, error: str) -> Result:
        return self.result(failure=failure, error=error)

    def withdrawal(self) -> "Withdraw":
        return Withdraw(
            request_id=self.request_id,
            tenant=self.tenant,
            app=self.app,
            call=self.call,
            attempt=self.attempt,
        )


class Withdraw(Record):
    """The run no longer wants this attempt. An executor drops it, unless it has started."""

    type: Literal["withdraw"] = "withdraw"
    app: str
    call: str
    attempt: int


class Warm(Versioned):
    """Tells executors to pre-warm a tool, because a call to it is about to come."""

    type: Literal["warm"] = "warm"
    app: str
    tool: str


class Rejected(Model):
    """A plan or an answer that the model is to correct."""

    text: str
    problems: list[str]


class ProgramResult(Model):
    """What a plan in Python left for the model to answer from."""

    printed: str
    value: Any = None


class PlanRequest(PackableRecord):
    """Asks a planner for a plan or for the answer. Every request cancels the run's earlier
    requests, and the kind `stop` does nothing else."""

    type: Literal["plan_request"] = "plan_request"
    round: int
    kind: Literal["plan", "repair", "join", "replan", "stop"]
    question: str = ""
    brief: RequestOptions | None = None
    catalog: str
    steps: dict[int, StepOutcome] = Field(default_factory=dict)
    """The steps that have ended. A further plan may refer to them."""
    may_replan: bool = False
    undo: Literal["next", "done"] | None = None
    """A write failed. The others will be undone if the model answers (`next`), or were (`done`)."""
    reason: str | None = None
    """Why the joiner wanted a further plan."""
    rejected: Rejected | None = None
    made: list[StepOutcome] | None = None
    """With `rejected`: the calls that were made before the error."""
    program: ProgramResult | None = None
    traceparent: str | None = None
    """The run's span, if it is traced."""
    thread: str | None = None
    turn: str | None = None
    """With `thread`: the model is shown the turns before the one with this request_id."""
    tokens_left: int | None = None
    """Of the run's `max_tokens`."""
    heartbeat_ms: int = 1000
    """The planner must send a record at least this often, or another planner is asked."""

    @property
    def next_step(self) -> int:
        return max(self.steps, default=0) + 1


class Notice(Record):
    """A run needs a person. It may be sent more than once, with the same `id`."""

    type: Literal["notice"] = "notice"
    id: str = Field(pattern=r"^[0-9a-f]{1,64}$")
    kind: Literal["failed", "approval", "unknown"]
    """The run failed; a step waits for a decision or an answer; a write is in doubt."""
    at: int = Field(ge=0, lt=1 << 47)
    to: list[str] | None = None
    """The webhooks configured at the time, so that a new webhook gets no old notices."""
    step: int | None = None
    tool: str | None = None
    args_hash: str | None = None
    waits_for: WaitsFor | None = None
    error: str | None = None


class Events(Record):
    type: Literal["events"] = "events"
    events: list[Event]


class Receipt(Record):
    """Tells a client whether its submit was accepted, or that the run it watches does not exist."""

    type: Literal["receipt"] = "receipt"
    fingerprint: str | None = None
    """The fingerprint of the request that holds this request_id, or None if no request does."""


class SendReceipt(Record):
    """Tells a client whether a live run took its message."""

    type: Literal["send_receipt"] = "send_receipt"
    message_id: str
    refusal: str | None = None


class Blob(Record):
    """A pointer to a record that is too large for the log, and is kept in the blob store."""

    type: Literal["blob"] = "blob"
    digest: str
    size: int
    parts: list[str | tuple[str, int]] | None = None
    """If the record shares large values with other records: its text in pieces, with each shared
    value's digest and size in place of the value."""
    bucket: str | None = None
    """The record's location, as `s3://bucket/prefix`. None means Redis."""
    instead: Annotated[Outcome | Cancel, Field(discriminator="type")]
    """The record to use instead if the blob store has lost the real one."""


class DeadLetter(Versioned):
    """A record that could not be read, and where to find it."""

    type: Literal["dead"] = "dead"
    reason: str
    topic: str
    partition: int
    offset: int
    value: str
    """The record's first 64 kB, with escapes for bytes that are not UTF-8."""


Reply = Annotated[Outcome | Events | Receipt | SendReceipt, Field(discriminator="type")]
