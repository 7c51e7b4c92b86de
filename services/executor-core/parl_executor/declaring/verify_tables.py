"""The `verify_with` key of a declared write, which names the read that can find it."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from parl_executor.tool import BadArguments, Tool
from parl_executor.verifiers import NotFound, Verifier, is_empty
from parl_schemas.errors import ConfigError, PermanentError, suggest
from parl_schemas.messages import Call

_KEY = "idempotency_key"


class Verify(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    tool: str
    args: dict[str, str] | None = None  # Each is `args.NAME` of the write, or `idempotency_key`.
    result: str | None = None  # The field of the reply that holds what was found; "" for all of it.

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, given: Any) -> Any:
        return {"tool": given} if isinstance(given, str) else given


def verifier_of(write: Tool, verify: Verify, tools: Mapping[str, Tool]) -> Verifier:
    if not write.spec.profile.acts_as_write:
        raise ConfigError("verify_with is for writes; an idempotent tool is never in doubt")
    if (read := tools.get(verify.tool)) is None:
        hint = suggest(verify.tool, tools)
        raise ConfigError(f"verify_with: no tool of this kind is named {verify.tool}{hint}")
    if read.spec.profile.ledgered:
        raise ConfigError(f"verify_with: {verify.tool} must be a read, with no effects")
    return Verifier(write, partial(_bind, read, _sources(write, read, verify), verify))


def _sources(write: Tool, read: Tool, verify: Verify) -> dict[str, str]:
    """By default, the read gets each of the write's arguments that it has a parameter for."""
    has = {f"args.{name}" for name in write.spec.parameters["properties"]} | {_KEY}
    takes = read.spec.parameters["properties"]
    sources = verify.args or {name: f"args.{name}" for name in takes if f"args.{name}" in has}
    for name, source in sources.items():
        if name not in takes:
            raise ConfigError(f"verify_with.args: {verify.tool} has no parameter {name}")
        if source not in has:
            hint = suggest(source, has)
            raise ConfigError(f"verify_with.args.{name}: give args.NAME, or {_KEY}{hint}")
    if lacking := set(read.spec.parameters.get("required", ())) - sources.keys():
        raise ConfigError(f"verify_with: {verify.tool} needs {min(lacking)}; give it in its args")
    if not sources:
        raise ConfigError(f"verify_with: {verify.tool} can't tell the calls apart; give args")
    return sources


def _bind(
    read: Tool, sources: dict[str, str], verify: Verify, call: Call
) -> Callable[[], Awaitable[object]]:
    async def find() -> object:
        return _found(await invoke(), verify)

    given = {f"args.{name}": value for name, value in call.args.items()}
    given[_KEY] = call.idempotency_key
    args = {name: given[source] for name, source in sources.items() if source in given}
    if not args:
        raise BadArguments(f"the call has none of the arguments that {verify.tool} looks for")
    invoke = read.bind_look_up(call.model_copy(update={"tool": verify.tool, "args": args}))
    return find


def _found(reply: Any, verify: Verify) -> Any:
    """The match in the reply. Raises `NotFound`, or an error if the reply is ambiguous."""
    if verify.result:
        if not isinstance(reply, dict) or verify.result not in reply:
            raise PermanentError(f"the result of {verify.tool} has no field {verify.result}")
        reply = reply[verify.result]
    if reply is None or reply is False or reply == []:
        raise NotFound
    if isinstance(reply, list):
        if len(reply) > 1:
            raise PermanentError(f"{verify.tool} found {len(reply):,} matches, and not one")
        return reply[0]
    if is_empty(reply):
        raise PermanentError(f"{verify.tool} gave {reply!r}, which may mean that nothing is there")
    if verify.result is None and _may_mean_none(reply):
        advice = 'name the field that holds the match in `result`, or give "" for the whole'
        raise PermanentError(
            f"the result of {verify.tool} may mean that nothing is there; {advice}"
        )
    return reply


def _may_mean_none(reply: Any) -> bool:
    """True of replies such as "no such refund" and {"ok": true, "refund": null}."""
    if isinstance(reply, dict):
        return any(key in ("error", "errors") or is_empty(part) for key, part in reply.items())
    return isinstance(reply, str)
