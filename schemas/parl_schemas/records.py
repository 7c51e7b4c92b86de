"""The records of a run's log: everything that can change a run, or ask about it."""

from enum import StrEnum
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from parl_schemas.abi import MessageName
from parl_schemas.agents import AgentReply
from parl_schemas.base import Model, PackableRecord, Record, RequestId, ThreadId, Traceparent
from parl_schemas.limits import Limits
from parl_schemas.outcomes import (
    Cached,
    ErrorCode,
    Handover,
    Language,
    Outcome,
    Parent,
    RecordedCall,
    Status,
    Usage,
)
from parl_schemas.values import canonical_digest, digest

ParamName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=100)]


class Message(Model):
    """An earlier turn of the conversation."""

    role: Literal["system", "user", "assistant"]
    content: str


class RequestOptions(Model):
    """What a request tells the model, besides the question."""

    history: list[Message] | None = None
    instructions: str | None = None
    tools: list[str] | None = None
    """The only tools that the run's plans may call."""
    output_schema: dict[str, Any] | None = None
    """A JSON Schema that the answer must fit."""
    interactive: bool | None = None
    """Somebody is there to answer, so the model is offered `ask_user`."""
    model: str | None = Field(default=None, min_length=1, max_length=200)
    """One of the planners' `[models.NAME]` tables."""
    max_tokens: int | None = Field(default=None, ge=0, lt=1 << 53, strict=True)
    """The prompt and completion tokens that the run and its children may use."""


class Submit(PackableRecord):
    """Starts a run, or attaches to the one that has this request_id."""

    type: Literal["submit"] = "submit"
    question: str | None = None
    plan: str | None = None
    code: str | None = None
    """In place of `plan`, a plan in Python."""
    params: dict[ParamName, Any] | None = None
    """Values for the plan: `$name` in `plan`, and variables in `code`."""
    streamed: bool = False
    """The plan follows as `tokens` records of round 0."""
    by_model: bool | None = None
    """A model wrote `plan`, so the plan may call only the tools that a model is offered."""
    agent: str | None = None
    """Run this agent on `intent`, in place of a question or a plan."""
    intent: dict[str, Any] | None = None
    version: str | None = None
    """The agent's version. Without it, the deployment's weights pick one."""
    thread: ThreadId | None = None
    """The run is this thread's next turn. A child only reads the thread."""
    parent: Parent | None = None
    traceparent: Traceparent | None = None
    """The caller's span. If runs are traced, this run's spans go under it."""
    brief: RequestOptions | None = None
    context: dict[str, Any] | None = None
    """Values for the tools. The model never sees them."""
    catalog: str | None = None
    """The catalog version to pin. Give it only with a request_id that was never used: without
    it, the orchestrator first looks for an earlier run in the store."""
    pin: str | None = None
    """The catalog version to pin if the store has no earlier run. The default is the latest."""
    limits: dict[str, int] | None = None
    """Limits that differ from the orchestrator's."""
    reuse: list[RecordedCall] | None = None
    """A step with the same tool and arguments as one of these takes its output."""
    rerun_of: RequestId | None = None
    """The run that `reuse` is from."""
    seed: str | None = None
    """For a rerun: what a plan in Python drew its random numbers from in the first run."""
    answer_only: bool | None = None
    """`plan` has already run, and its results stand. Only the model's answer is wanted."""
    secrets: list[str] | None = None
    """Values that are secret in the parent run."""
    reply_to: str | None = None
    """The reply channel that gets the outcome."""
    receipt: bool = False
    """Tell `reply_to` whether the request was accepted."""

    @property
    def fingerprint(self) -> str:
        """A hash of the request. It leaves out `context`, since a retry may bring a newer token."""
        return self._fingerprint(None)

    @property
    def fingerprints(self) -> tuple[str, str]:
        """The fingerprints of a run that this request attaches to. Format 1 hashed `context`."""
        own = self.fingerprint
        return own, own if self.context is None else self._fingerprint(self.context)

    def _fingerprint(self, context: dict[str, Any] | None) -> str:
        request: list[Any] = [self.question, self.plan, self.streamed]
        if self.code is not None:
            request.append([self.code])
        if self.params:
            request.append([canonical_digest(self.params), None])
        if self.thread is not None:
            request.append(self.thread)
        if self.agent is not None:
            request += [self.agent, self.intent, self.version]
        elif self.brief is None and context is None:
            return digest(request)
        brief = self.brief and self.brief.model_dump(exclude_none=True)
        return canonical_digest([*request, brief, context])

    @model_validator(mode="after")
    def _has_one_request(self) -> Self:
        if self.code is not None and (self.plan is not None or self.streamed):
            raise ValueError("give plan or code, not both")
        has_plan = self.plan is not None or self.code is not None or self.streamed
        if self.params and not has_plan:
            raise ValueError("params are for a plan or code; an agent takes an intent")
        if self.agent is not None:
            if has_plan or self.question is not None:
                raise ValueError("an agent takes an intent, and no question or plan")
            if self.brief and (self.brief.history or self.brief.instructions):
                raise ValueError("history and instructions are for a model; use the intent")
        elif self.intent is not None or self.version is not None:
            raise ValueError("intent and version need an agent")
        elif not has_plan and not (self.question or "").strip():
            raise ValueError("give a question or a plan")
        if self.plan is not None and self.streamed:
            raise ValueError("a streamed plan comes in tokens records, not in plan")
        if self.limits:
            Limits.model_validate(self.limits)
        return self


class Admit(Record):
    """The orchestrator's decision on a submit that named no catalog: a new run, or a duplicate."""

    type: Literal["admit"] = "admit"
    submit: int
    """The offset of that submit."""
    catalog: str | None = None
    """The version to pin, or nothing when the store knows a finished run of this name."""


class Tokens(Record):
    """A piece of a plan or of the joiner's answer. With no text, it is a heartbeat."""

    type: Literal["tokens"] = "tokens"
    round: int = 0
    """The plan request that this answers; 0 for a plan that the client streams."""
    stream: str
    """A random id. A request may be answered twice, and the first stream logged wins."""
    seq: int
    switch: Literal["plan", "answer"] | None = None
    """From here the stream is a further plan, or the answer. Any answer before it is void."""
    reason: str | None = None
    """Why the joiner wants a further plan."""
    text: str = ""
    language: Language | None = None
    """Set if a plan in this stream is in Python."""
    fault: str | None = None
    """An error that the planner found in a tool call, which sends the reply back for repair."""
    end: Literal["stop", "length", "broken", "error"] | None = None
    """Ended normally; hit the token limit; broke and is worth another try; failed for good."""
    error: str | None = None
    usage: Usage | None = None
    note: str | None = None
    """A remark to add to the outcome's notes."""
    out_of_tokens: bool | None = None
    """With the end `error`: the reply did not fit in what was left of the run's `max_tokens`."""


class Failure(StrEnum):
    """How an attempt failed."""

    ERROR = "error"  # The tool raised.
    TIMEOUT = "timeout"
    LOST = "lost"  # The executor died or froze.
    NOT_APPLIED = "not_applied"
    PERMANENT = "permanent"
    ARGUMENTS = "arguments"  # The arguments did not fit the schema, so the tool was not called.
    OUTPUT = "output"  # The tool succeeded, but its result can't be carried.
    REVOKED = "revoked"  # The attempt never began, and now never will.
    FORGOTTEN = "forgotten"  # The ledger was emptied after the attempt was dispatched.
    UNAVAILABLE = "unavailable"  # Not tried: its breaker is open, or a dependency is unhealthy.
    BATCH = "batch"  # The whole batch failed. The call may run alone, which is not a retry.


AMBIGUOUS = frozenset({Failure.ERROR, Failure.TIMEOUT, Failure.LOST})
_HARMLESS = frozenset({Failure.NOT_APPLIED, Failure.UNAVAILABLE, Failure.BATCH})


def may_retry(failure: Failure | None, repeatable: bool) -> bool:
    return failure in _HARMLESS or (repeatable and failure in AMBIGUOUS)


class Result(Record):
    """How one attempt of a call ended."""

    type: Literal["result"] = "result"
    call: str
    attempt: int
    output: Any = None
    size: int = 0
    """The output's size as JSON, in bytes."""
    failure: Failure | None = None
    error: str | None = None
    started_at: int | None = None
    ended_at: int | None = None
    retry_after_ms: int | None = None
    """Another attempt at this tool should wait at least so long."""
    cached: Cached | None = None
    entry: str | None = None
    """With UNAVAILABLE: the catalog entry of an executor whose version differs from the call's."""
    needs_approval: bool | None = None
    """With `entry`: the tool's condition holds for the values that the tool would get."""
    last_failed_in: str | None = None
    """With UNAVAILABLE from a breaker: the tenant's run that the tool last failed."""
    overran: bool | None = None
    """With TIMEOUT: the tool's thread is still running."""
    needs_turns: bool | None = None
    """With UNAVAILABLE: the executor lacks the agent's instance, which has this call's work."""
    usage: Usage | None = None
    """The model requests that a framework agent's step made."""
    details: dict[str, Any] | None = None
    """What a framework agent needs besides the output or the error. It counts in `size`."""


class ChildEnded(PackableRecord):
    """How a child run ended. `call` is the parent's call that started it."""

    type: Literal["child_ended"] = "child_ended"
    call: str
    child: str
    status: Status
    answer: Any = None
    error: str | None = None
    error_code: str | None = None
    usage: Usage = Field(default_factory=Usage)
    handover: Handover = Field(default_factory=Handover)

    @classmethod
    def of(cls, outcome: Outcome, parent: Parent) -> "ChildEnded":
        return cls(
            request_id=parent.request_id,
            tenant=outcome.tenant,
            call=parent.call,
            child=outcome.request_id,
            status=outcome.status,
            answer=outcome.answer,
            error=outcome.error,
            error_code=outcome.error_code,
            usage=outcome.usage,
            shares_values=outcome.shares_values,
            # An outcome with no handover is a stand-in for one that the store has lost.
            handover=outcome.handover or Handover(in_doubt=True),
        )


class TokensUsed(Record):
    """All the tokens that a child run has used so far. It is sent only under `max_tokens`."""

    type: Literal["tokens_used"] = "tokens_used"
    call: str
    child: str
    tokens: int


class ThreadReady(Record):
    """Every earlier turn of the run's thread has ended."""

    type: Literal["thread_ready"] = "thread_ready"


class NextTurn(Record):
    """A later turn of this thread waits for the run."""

    type: Literal["next_turn"] = "next_turn"
    thread: ThreadId


class Timer(Record):
    """Fires every timer that the run set for `at` or earlier."""

    type: Literal["timer"] = "timer"
    at: int
    rules: int = 1
    """The `RULES` of the host that logged this record. An older run follows them from here on."""


class Unserved(Record):
    """No executor has served this tool for a while."""

    type: Literal["unserved"] = "unserved"
    tool: str


class Outage(Record):
    """The run has been held up until now. This decides nothing, and only explains the delay."""

    type: Literal["outage"] = "outage"
    since: int | None = None
    """It had work for an orchestrator from this time on, and there was none."""
    tool: str | None = None
    """Or this tool has no executor."""


class Cancel(Record):
    type: Literal["cancel"] = "cancel"
    error: str | None = None
    """If set, the run ends FAILED with this error instead of CANCELLED."""
    error_code: str | None = None
    parent_failed: bool | None = None
    """Nobody asked for this, so a write that waits to be settled goes on waiting."""

    @classmethod
    def failing(cls, about: Record, code: ErrorCode, error: str) -> "Cancel":
        """Fails the run that `about` belongs to."""
        return cls(request_id=about.request_id, tenant=about.tenant, error=error, error_code=code)


class Decision(Record):
    """Approves or denies a step. It counts only while the step waits."""

    type: Literal["decision"] = "decision"
    step: int
    approve: bool
    args_hash: str | None = None
    """The hash of the arguments that the person saw. The decision applies only to those."""
    reason: str | None = None
    args: list[dict[str, Any]] | None = None
    """For each of the step's calls, the arguments to change."""
    by: str | None = None


class Response(Record):
    """A person's answer to an `ask_user` call, or with `refusal` their refusal to give one."""

    type: Literal["response"] = "response"
    call: str
    value: Any = None
    refusal: str | None = None
    by: str | None = None


class Settlement(Record):
    """What a person found out about a write in doubt, for which the run waits."""

    type: Literal["settlement"] = "settlement"
    call: str
    attempts: int
    """As the step showed them. A later attempt may be in doubt too, and is not settled by this."""
    applied: bool
    output: Any = None
    note: str = ""
    by: str | None = None


class Send(Record):
    """A message for the run's agent. The run keeps it until the agent receives it."""

    type: Literal["send"] = "send"
    name: MessageName
    value: Any = None
    message_id: RequestId
    """A later message with the same id is ignored."""
    reply_to: str | None = None
    """The reply channel that is told whether the run took the message."""


class Progress(Record):
    """A value that a running tool has emitted."""

    type: Literal["progress"] = "progress"
    call: str
    attempt: int
    value: Any = None
    size: int = 0
    """The value's size as JSON, in bytes."""
    piece: int | None = None
    """Set if the value is a model's text: which piece of the reply it is, from 0."""


class Watch(Record):
    """Subscribes to a run, without changing it."""

    type: Literal["watch"] = "watch"
    reply_to: str
    want: Literal["status", "events"]
    """The run's current status, or its past and future events. Both also bring the outcome."""


class Resume(Record):
    """Embedded only: a new process took the run over, and what was in flight is gone."""

    type: Literal["resume"] = "resume"
    rules: int = 1
    """The new process's `RULES`. An older run follows them from here on."""


RunRecord = Annotated[
    Submit
    | Admit
    | Tokens
    | Result
    | AgentReply
    | ChildEnded
    | TokensUsed
    | ThreadReady
    | NextTurn
    | Timer
    | Unserved
    | Outage
    | Cancel
    | Decision
    | Response
    | Settlement
    | Send
    | Progress
    | Watch
    | Resume,
    Field(discriminator="type"),
]


def catalog_named_by(record: Record) -> str | None:
    """The catalog version that the machine must have before it is given this record."""
    if type(record) is Result:
        return record.entry
    if type(record) is Submit or type(record) is Admit or type(record) is AgentReply:
        return record.catalog
    return None


class Logged(NamedTuple):
    """A record with its place in the log, and the time at which it was logged."""

    offset: int
    at: int
    record: RunRecord
