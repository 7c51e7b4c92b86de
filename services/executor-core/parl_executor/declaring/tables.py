"""Tools that are declared in parl.toml: reading their tables, and the keys that all kinds share."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from hashlib import sha256
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from parl_executor.declaring.verify_tables import Verify, verifier_of
from parl_executor.tool import BadArguments, Tool
from parl_schemas.errors import BadOutput, ConfigError, PermanentError, Refused, explain, suggest
from parl_schemas.messages import Call
from parl_schemas.settings import Settings
from parl_schemas.tools import TOOL_NAME, ToolProfile, ToolSpec


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


T = TypeVar("T", bound=Table)


class Batch(Table):
    """The `batch` key: names another tool of the same kind that takes many calls at once."""

    tool: str
    argument: str  # That tool's parameter for the list of calls' arguments.
    results: str | None = None  # The field of that tool's result that holds the list, if any.
    error: str = "error"  # An item that has this field has failed.
    atomic: bool = False  # If that tool refuses a batch, it has applied none of the items.


class CommonKeys(Table):
    """The keys that any declared tool's table may have, besides its profile."""

    name: str | None = None
    description: str | None = None
    batch: Batch | None = None
    verify_with: Verify | None = None
    check: bool = False


@contextmanager
def located(where: str) -> Iterator[None]:
    """Prefixes a configuration error with its place: "parl.toml: http.price: max_qps: ..."."""
    try:
        yield
    except ValidationError as error:
        raise ConfigError(f"{where}: {explain(error)}") from None
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None


def check_keys(keys: Iterable[str], known: Collection[str]) -> None:
    for key in keys:
        if key not in known:
            hint = suggest(key, known)
            if key in Settings.model_fields:
                hint = "; a setting goes above the first [table]"
            raise ConfigError(f"{key} is not a key of this table{hint}")


def read_table(values: Mapping[str, Any], own: type[T]) -> tuple[T, dict[str, Any]]:
    """Splits a table into the keys of `own` and the profile keys. Call it inside `located`."""
    profile = {key: value for key, value in values.items() if key not in own.model_fields}
    check_keys(profile, [*own.model_fields, *ToolProfile.model_fields])
    return own.model_validate({k: v for k, v in values.items() if k not in profile}), profile


def make_spec(name: str, profile: Mapping[str, Any], **fields: Any) -> ToolSpec:
    """`fields` are the remaining fields of `ToolSpec`. Call it inside `located`."""
    if not re.fullmatch(TOOL_NAME, name):
        raise ConfigError("give it a name= of letters, digits, _, . and -, a letter first")
    for key in profile.keys() - ToolProfile.model_fields.keys():
        raise ConfigError(f"{key} is not a profile key{suggest(key, ToolProfile.model_fields)}")
    if "idempotent" not in profile:
        raise ConfigError("say whether it is safe to run twice: idempotent=True or False")
    check_booleans(profile)
    spec = ToolSpec(name=name, profile=ToolProfile(**profile), **fields)
    if isinstance(spec.profile.approval, str):
        from parl_core.plan.approval_conditions import condition_problem  # Few apps have one.

        if problem := condition_problem(spec.profile.approval, spec.parameters):
            raise ConfigError(f"approval: {problem}")
    return spec


def check_booleans(profile: Mapping[str, Any]) -> None:
    for key, value in profile.items():
        # Pydantic would read true as 1.
        if isinstance(value, bool) and "bool" not in str(ToolProfile.model_fields[key].annotation):
            raise ConfigError(f"{key} can't be true or false")


def assemble(declared: list[tuple[Tool, CommonKeys]]) -> list[Tool]:
    """The tools of one kind, with `check`, `verify_with` and `batch` applied."""
    tools: dict[str, Tool] = {}
    for tool, _ in declared:
        if (first := tools.setdefault(tool.spec.name, tool)) is not tool:
            raise ConfigError(
                f"{tool.where}: the name {tool.spec.name} is taken by {first.where}; "
                "give one of them a name, or its API or server a prefix"
            )
    verifiers: list[Tool] = []
    for tool, shared in declared:
        with located(tool.where):
            tool.is_check = shared.check
            if shared.verify_with is not None:
                verifiers.append(verifier_of(tool, shared.verify_with, tools))
            if (batch := shared.batch) is None:
                continue
            if batch.tool not in tools:
                hint = suggest(batch.tool, tools)
                raise ConfigError(f"batch.tool: no tool of this kind is named {batch.tool}{hint}")
            if batch.argument not in tools[batch.tool].spec.parameters["properties"]:
                raise ConfigError(f"batch.argument: {batch.tool} has no parameter {batch.argument}")
            tool.bulk = partial(_call_batch_tool, tools[batch.tool], batch, tool.spec.keyed)
    return [tool for tool, _ in declared] + verifiers


async def _call_batch_tool(bulk: Tool, batch: Batch, keyed: bool, calls: list[Call]) -> object:
    items = [
        call.args | {"idempotency_key": call.idempotency_key} if keyed else call.args
        for call in calls
    ]
    # The batch gets its own id, as one idempotency key must never stand for two requests.
    name = sha256(" ".join(call.idempotency_key for call in calls).encode()).hexdigest()
    whole = {"call": f"batch.{name}", "tool": batch.tool, "args": {batch.argument: items}}
    try:
        invoke = bulk.bind(calls[0].model_copy(update=whole))
    except BadArguments as error:
        raise Refused(f"{batch.tool} does not take this batch: {error}") from None
    try:
        results = await invoke()
    except Refused as error:
        if batch.atomic:
            raise
        # The tool may have applied the items before the one that it refused.
        raise PermanentError(*error.args) from None
    if batch.results is not None:
        if not isinstance(results, dict) or batch.results not in results:
            raise BadOutput(f"the result of {batch.tool} has no field {batch.results}")
        results = results[batch.results]
    if not isinstance(results, list):
        return results
    return [
        PermanentError(item[batch.error])
        if isinstance(item, dict) and item.get(batch.error)
        else item
        for item in results
    ]
