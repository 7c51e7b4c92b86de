"""The records of a run's log: everything that can change a run, or ask about it."""

from enum import StrEnum
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from parl_schemas.abi import MessageName
from parl_schemas.agents import AgentReply
from parl_schemas.base import Model, PackableRecord, Record, RequestId, Traceparent
from parl_schemas.limits import Limits
from parl_schemas.outcomes import (
    Cached,
    ErrorCode,
    Handover,
    Outcome,
    Parent,
    RecordedCall,
    Status,
    Usage,
)
from parl_schemas.values import canonical_digest, digest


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


class Submit(PackableRecord):
    """Starts a run, or attaches to the one that has this request_id."""

    type: Literal["submit"] = "submit"
    question: str | None = None
    plan: str | None = None
    streamed: bool = False
    """The plan follows as `tokens` records of round 0."""
    by_model: bool | None = None
    """A model wrote `plan`, so the plan may call only the tools that a model is offered."""
    agent: str | None = None
    """Run this agent on `intent`, in place of a question or a plan."""
    intent: dict[str, Any] | None = None
    version: str | None = None
    """The agent's version. Without it, the deployment's weights pick one."""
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
        if self.agent is not None:
            request += [self.agent, self.intent, self.version]
        elif self.brief is None and context is None:
            return digest(request)
        brief = self.brief and self.brief.model_dump(exclude_none=True)
        return canonical_digest([*request, brief, context])

    @model_validator(mode="after")
    def _has_one_request(self) -> Self:
        if self.agent is not None:
            if self.plan is not None or self.streamed or self.question is not None:
                raise ValueError("an agent takes an intent, and no question or plan")
            if self.brief and (self.brief.history or self.brief.instructions):
                raise ValueError("history and instructions are for a model; use the intent")
        elif self.intent is not None or self.version is not None:
            raise ValueError("intent and version need an agent")
        elif self.plan is None and not self.streamed and not (self.question or "").strip():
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
    fault: str | None = None
    """An error that the planner found in a tool call, which sends the reply back for repair."""
    end: Literal["stop", "length", "broken", "error"] | None = None
    """Ended normally; hit the token limit; broke and is worth another try; failed for good."""
    error: str | None = None
    usage: Usage | None = None
    note: str | None = None
    """A remark to add to the outcome's notes."""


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


class ChildEnded(PackableRecord):
    """How a child run ended. `call` is the parent's call that started it."""

    type: Literal["child_ended"] = "child_ended"
    call: str
    child: str
    status: Status
    answer: Any = None
    error: str | None = None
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
            usage=outcome.usage,
            shares_values=outcome.shares_values,
            # An outcome with no handover is a stand-in for one that the store has lost.
            handover=outcome.handover or Handover(in_doubt=True),
        )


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


class Cancel(Record):
    type: Literal["cancel"] = "cancel"
    error: str | None = None
    """If set, the run ends FAILED with this error instead of CANCELLED."""
    error_code: str | None = None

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
    | Timer
    | Unserved
    | Cancel
    | Decision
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
