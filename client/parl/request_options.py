"""A request's options: their types, their checks, and their conversion to what a run stores."""

import time
from collections.abc import AsyncIterable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from secrets import token_hex
from typing import Any, Generic, Literal, TypedDict, TypeVar

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_json
from typing_extensions import TypeForm

from parl_executor_python.agents.values import with_secrets
from parl_schemas.base import DEFAULT_TENANT, Record
from parl_schemas.errors import ConfigError, ParlError, explain
from parl_schemas.limits import MIB
from parl_schemas.outcomes import AnswerT, Outcome, Status
from parl_schemas.records import RequestOptions, Send
from parl_schemas.threads import Turn
from parl_schemas.values import BadValue, escape_surrogates, plain

_MAX_CONTEXT_BYTES = MIB  # The context is sent with every call.
_MAX_INTENT_BYTES = 16 * MIB
_NOTHING = (None,) * 6

Plan = str | AsyncIterable[str]
BlockingPlan = Plan | Iterable[str]
PlanKind = Literal["plan", "code"]
PlanT = TypeVar("PlanT")
# The default `output_type`. As `Any`, it makes type checkers see `answer` as `Any`, not as None.
UNTYPED: Any = None


class SubmitKeywords(TypedDict, Generic[AnswerT], total=False):
    """The keywords of `Client.submit`, but `plan` and `code`, whose type depends on the client."""

    params: Mapping[str, Any] | None
    agent: str | None
    intent: Mapping[str, Any] | BaseModel | None
    version: str | None
    request_id: str | None
    tenant: str | None
    thread: str | None
    interactive: bool
    model: str | None
    max_tokens: int | None
    history: Iterable[Mapping[str, Any]] | None
    instructions: str | None
    tools: Iterable[str] | None
    output_type: TypeForm[AnswerT]
    context: Mapping[str, Any] | None
    traceparent: str | None


def one_plan(plan: PlanT | None, code: PlanT | None) -> tuple[PlanKind, PlanT | None]:
    if plan is not None and code is not None:
        raise ConfigError("give plan or code, not both")
    return ("plan", plan) if code is None else ("code", code)


def new_request_id() -> str:
    # Sorts by time, which keeps SQLite's index and any list of runs in order too.
    return f"{time.time_ns() // 1_000_000:011x}{token_hex(8)}"


def checked_tenant(name: str | None) -> str:
    return checked_name("any", name).tenant


def checked_thread(thread: str) -> str:
    try:
        return Turn(request_id="any", thread=thread).thread
    except ValidationError as error:
        raise ConfigError(explain(error)) from None


def checked_name(request_id: str, tenant: str | None) -> Record:
    try:
        return Record(request_id=request_id, tenant=tenant or DEFAULT_TENANT)
    except ValidationError as error:
        raise ConfigError(explain(error)) from None


def request_options_of(
    history: Iterable[Mapping[str, Any]] | None,
    instructions: str | None,
    tools: Iterable[str] | None,
    output_type: Any,
    interactive: bool,
    model: str | None,
    max_tokens: int | None,
) -> RequestOptions | None:
    given = (history, instructions, tools, output_type, model, max_tokens)
    if given == _NOTHING and not interactive:
        return None
    if isinstance(max_tokens, int) and max_tokens < 1:
        raise ConfigError(f"max_tokens is 1 or more, not {max_tokens}")
    fields: dict[str, Any] = {"model": model, "max_tokens": max_tokens, "tools": tools}
    fields |= {"history": history, "instructions": instructions, "interactive": interactive or None}
    try:
        options = RequestOptions.model_validate(fields, from_attributes=True)
    except ValidationError as error:
        raise ConfigError(explain(error)) from None
    for turn in options.history or ():
        turn.content = escape_surrogates(turn.content)
    options.instructions = options.instructions and escape_surrogates(options.instructions)
    options.tools = options.tools and sorted(set(map(escape_surrogates, options.tools)))
    options.output_schema = None if output_type is None else _checked_adapter(output_type)[1]
    return options


def context_of(context: Mapping[str, Any] | None) -> dict[str, Any] | None:
    return None if context is None else _object("context", context, _MAX_CONTEXT_BYTES)


def params_of(params: Mapping[str, Any] | None) -> dict[str, Any] | None:
    return None if params is None else _object("params", params, _MAX_INTENT_BYTES)


def intent_of(intent: Mapping[str, Any] | BaseModel | None) -> dict[str, Any] | None:
    if intent is None:
        return None
    with suppress(TypeError, ValueError):  # `_object` says what is wrong with it.
        intent = with_secrets(intent)
    if isinstance(intent, BaseModel):
        intent = intent.model_dump(mode="json")
    return _object("intent", intent, _MAX_INTENT_BYTES)


def message_of(request_id: str, tenant: str, name: str, value: Any, message_id: str | None) -> Send:
    """A message with no id gets one, so that the client can send it again."""
    try:
        return Send(
            request_id=request_id,
            tenant=tenant,
            name=name,
            value=value_of("the message", value),
            message_id=token_hex(8) if message_id is None else message_id,
        )
    except ValidationError as error:
        raise ConfigError(explain(error)) from None


def value_of(name: str, value: Any) -> Any:
    """What a person gives a run, as JSON."""
    try:
        copy, _ = plain(value, _MAX_INTENT_BYTES)
    except BadValue as error:
        raise ConfigError(f"{name} {error}".removesuffix(" (max_result_bytes)")) from None
    if (real := with_secrets(value)) is not value and plain(real, 2 * _MAX_INTENT_BYTES)[0] != copy:
        raise ConfigError(f"{name} holds a secret, which the run would show; give its plain value")
    return copy


def _object(name: str, value: Mapping[str, Any], max_bytes: int) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ConfigError(f"{name} is a dict, not {type(value).__name__}")
    try:
        return dict(plain(dict(value), max_bytes)[0])
    except BadValue as error:
        raise ConfigError(f"{name} {error}".removesuffix(" (max_result_bytes)")) from None


def with_typed_answer(outcome: Outcome, output_type: Any) -> Outcome:
    """Converts the answer. The engine checked its schema, but the type's validators run here."""
    if outcome.forgotten or (outcome.status is not Status.SUCCESS and outcome.answer is None):
        return outcome
    try:
        answer = _checked_adapter(output_type)[0].validate_json(to_json(outcome.answer))
    except ValidationError as error:
        if outcome.status is not Status.SUCCESS:
            return outcome
        raise ParlError(
            f"run {outcome.request_id} succeeded, but output_type refuses its answer: "
            f"{explain(error)}; run.status() has it as JSON"
        ) from None
    return outcome.model_copy(update={"answer": answer})


def _checked_adapter(output_type: Any) -> tuple[TypeAdapter[Any], dict[str, Any]]:
    try:
        return _adapter(output_type)
    except (PydanticUserError, TypeError):
        raise ConfigError(
            f"output_type is a Pydantic model, or another type with a JSON Schema: {output_type!r}"
        ) from None


@lru_cache(256)
def _adapter(output_type: Any) -> tuple[TypeAdapter[Any], dict[str, Any]]:
    adapter: TypeAdapter[Any] = TypeAdapter(output_type)
    return adapter, adapter.json_schema()
