"""A turn of a thread: what is kept of its run, for longer than the run itself."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from parl_schemas.agents import ThreadMessages, model_tool
from parl_schemas.base import DEFAULT_TENANT, RequestId, Tenant, ThreadId, Versioned
from parl_schemas.catalog import Catalog
from parl_schemas.field_docs import FieldDocs
from parl_schemas.masking import MASK, Scrubber, hides_intent, masked
from parl_schemas.outcomes import Outcome, Status, StepOutcome
from parl_schemas.plan_text import as_json, shorten

FORGOTTEN_REVISION = 1 << 30  # No settling can outrank it.

# With these, a turn always fits in one record of Kafka.
TEXT_CHARS = 32_000
MESSAGES_BYTES = 400_000
_VALUE_CHARS, _SMALL_VALUE_CHARS = 8000, 200
_CALLS_CHARS = 64_000
_CALL_OVERHEAD_CHARS = 80


@dataclass(slots=True)
class TurnCall(FieldDocs):
    """A call of a turn. A long value is cut, and is then text."""

    step: int
    tool: str
    status: Status
    args: dict[str, Any] | str
    output: Any = None
    error: str | None = None
    write: bool = False
    """The tool has effects."""
    applied: bool | None = None
    """The call is FAILED, but only after its tool had succeeded."""
    original_args: dict[str, Any] | str | None = None
    """What was asked for, if an approver changed it."""


class Turn(Versioned):
    """One run of a thread. The values of its secret arguments are masked."""

    revision: int = Field(default=-1, repr=False)
    """That of its outcome, or -1 until the run has ended. The store keeps the highest."""
    type: Literal["turn"] = Field(default="turn", repr=False)
    request_id: RequestId
    tenant: Tenant = DEFAULT_TENANT
    thread: ThreadId
    status: Status = Status.RUNNING
    question: str | None = None
    """For an agent's run, its intent as JSON."""
    agent: str | None = None
    answer: Any = None
    error: str | None = None
    calls: list[TurnCall] = Field(default_factory=list)
    calls_left_out: int = Field(default=0, repr=False)
    """For want of room. Reads go first."""
    messages: ThreadMessages | None = Field(default=None, repr=False)
    """Those of a framework agent's run that succeeded."""
    created_at: int | None = Field(default=None, repr=False)
    ended_at: int | None = Field(default=None, repr=False)
    sensitive: bool | None = Field(default=None, repr=False)
    """Its question may hold a secret argument."""
    forgotten: bool | None = Field(default=None, repr=False)
    """Nothing is left but its request_id, and the thread does not list it."""

    @classmethod
    def of(cls, outcome: Outcome, catalog: Catalog) -> "Turn":
        assert outcome.thread is not None
        if outcome.forgotten:
            return cls.erased(outcome.tenant, outcome.thread, outcome.request_id, outcome.ended_at)
        shown, agent = masked(outcome), outcome.agent
        question = outcome.question or (agent and agent.intent)
        question = question and Scrubber(outcome.secrets or ()).text(question)
        calls, left_out = _calls(shown, catalog)
        return cls(
            revision=-1 if outcome.ended_at is None else outcome.revision,
            request_id=outcome.request_id,
            tenant=outcome.tenant,
            thread=outcome.thread,
            status=outcome.status,
            question=_cut(question, TEXT_CHARS),
            agent=agent.name if agent else None,
            answer=_cut(shown.answer, TEXT_CHARS),
            error=_cut(shown.error, _VALUE_CHARS),
            calls=calls,
            calls_left_out=left_out,
            messages=_messages(outcome),
            created_at=outcome.created_at,
            ended_at=outcome.ended_at,
            sensitive=outcome.sensitive or hides_intent(outcome) or None,
        )

    @classmethod
    def erased(
        cls,
        tenant: str,
        thread: str,
        request_id: str,
        ended_at: int | None,
        revision: int = FORGOTTEN_REVISION,
    ) -> "Turn":
        """With `revision` 0, it only fills the place of a run that can't be found."""
        names = {"tenant": tenant, "thread": thread, "request_id": request_id}
        return cls.model_validate(
            names | {"revision": revision, "ended_at": ended_at, "forgotten": True}
        )

    def masked(self) -> "Turn":
        """For a reader other than the one who asked."""
        hides = self.sensitive and self.question
        return self.model_copy(update={"question": MASK, "messages": None}) if hides else self


def _messages(outcome: Outcome) -> ThreadMessages | None:
    """Those of a run that was undone would tell the next turn of writes that no longer stand."""
    messages = outcome.agent.messages if outcome.agent else None
    if messages is None or outcome.status is not Status.SUCCESS:
        return None
    return messages.model_copy(
        update={"items": Scrubber(outcome.secrets or ()).value(messages.items)}
    )


def _calls(outcome: Outcome, catalog: Catalog) -> tuple[list[TurnCall], int]:
    """Writes get their room first, and a call that would not fit whole is cut shorter."""

    def is_write(call: StepOutcome) -> bool:
        return call.tool not in catalog.tools or catalog.tools[call.tool].profile.ledgered

    def is_reused(call: StepOutcome) -> bool:
        """A replan or a rerun took an earlier write's result. It must not read as a second."""
        is_untried = call.status is Status.SUCCESS and not call.attempts and call.run is None
        return is_untried and is_write(call)

    steps = [*outcome.steps.items(), *((0, call) for call in outcome.superseded)]
    made = [(n, call) for n, step in steps for call in step.calls if call.args is not None]
    model = model_tool(outcome.agent.name) if outcome.agent else None
    made = [(n, call) for n, call in made if not is_reused(call) and call.tool != model]
    made = [(n, call) for n, call in made if call.made_by is None]  # `child_writes` has those.
    made += [(0, call) for call in outcome.child_writes or ()]
    kept: dict[int, TurnCall] = {}
    room = _CALLS_CHARS
    for index in sorted(range(len(made)), key=lambda index: not is_write(made[index][1])):
        if room <= 0:
            break
        number, call = made[index]
        chars = _VALUE_CHARS if room > _CALLS_CHARS // 2 else _SMALL_VALUE_CHARS
        values = [_cut(v, chars) for v in (call.args, call.output, call.error, call.original_args)]
        args, output, error, original = values
        kept[index] = TurnCall(
            number, call.tool, call.status, args, output, error, is_write(call), call.applied
        )
        kept[index].original_args = original
        room -= len(as_json([call.tool, *values])) + _CALL_OVERHEAD_CHARS
    return [kept[index] for index in sorted(kept)], len(made) - len(kept)


def _cut(value: Any, chars: int) -> Any:
    text = value if isinstance(value, str) else as_json(value)
    return value if len(text) <= chars else shorten(text, chars)
