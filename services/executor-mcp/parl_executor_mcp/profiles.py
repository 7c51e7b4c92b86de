"""A tool's profile: the server's hints, then the keys of the server's table, then its own."""

from collections.abc import Collection
from typing import Any

from mcp import types
from pydantic import ValidationError

from parl_schemas.errors import ConfigError
from parl_schemas.tools import ToolProfile

_FOR_READS = ("coalesce", "cache_ttl_ms", "speculative")
_FOR_UNDOING = ("undo", "undo_args", "transactional")


def check_defaults(defaults: dict[str, Any]) -> None:
    """Each value alone, so that a fault is not blamed on the first tool that inherits it."""
    for key, value in defaults.items():
        if isinstance(value, bool) and "bool" not in str(ToolProfile.model_fields[key].annotation):
            raise ConfigError(f"{key} can't be true or false")
        try:
            ToolProfile.model_validate({"idempotent": True, key: value})
        except ValidationError as error:
            if any(item["loc"] for item in error.errors()):
                raise


def check_defaults_fit(defaults: dict[str, Any], profiles: list[ToolProfile]) -> None:
    """A parameter that no tool has is misspelt."""
    used = {name for profile in profiles for name in (profile.lock, *profile.optional)}
    for key, names in (("lock", [defaults.get("lock")]), ("optional", defaults.get("optional"))):
        for name in names or ():
            if name is not None and name not in used:
                raise ConfigError(f"{key} names {name}, which fits none of the server's tools")


def hinted(hints: types.ToolAnnotations | None) -> dict[str, Any]:
    if hints is None:
        return {"idempotent": False}
    if hints.read_only_hint:  # The other hints are then void, by the specification.
        return {"idempotent": True}
    if hints.read_only_hint is False or hints.idempotent_hint or hints.destructive_hint:
        return {"idempotent": bool(hints.idempotent_hint), "effects": True}
    return {"idempotent": False}


def merge(
    name: str,
    parameters: dict[str, Any],
    hints: dict[str, Any],
    defaults: dict[str, Any],
    own: dict[str, Any],
) -> dict[str, Any]:
    """A default is left out where it can't apply. The tool's own keys never are."""
    fitting = dict(defaults)

    def drop(keys: Collection[str]) -> None:
        for key in keys:
            fitting.pop(key, None)

    fields, required = parameters["properties"], parameters.get("required", ())
    if fitting.get("lock") not in fields:
        drop(["lock"])
    if "optional" in fitting:
        fitting["optional"] = [p for p in fitting["optional"] if p in fields and p not in required]
    if "implicit_deps" in fitting:
        fitting["implicit_deps"] = [other for other in fitting["implicit_deps"] if other != name]
    if fitting.get("fallback") == name:
        drop(["fallback"])

    keys = hints | fitting | own
    is_read = keys["idempotent"] and not keys.get("effects")
    if "undo" not in own and (is_read or fitting.get("undo") == name):
        drop(_FOR_UNDOING)
    keys = hints | fitting | own
    if not is_read or keys.get("approval") or keys.get("undo"):
        drop(_FOR_READS)
    return hints | fitting | own
