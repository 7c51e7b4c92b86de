"""The few questions that the parser asks of a JSON Schema.

The executor does the full check. Anything unclear is accepted here, so the parser never refuses a
value that the schema accepts.
"""

import json
from typing import Any

from parl_schemas.shapes import JSON_TYPES
from parl_schemas.tools import follow_ref

from .faults import clip
from .items import Expr

_MAX_HOPS = 4  # Through `$ref` and `anyOf`, which may form a cycle.
_CHOICES = frozenset({"$ref", "const", "enum", "anyOf", "oneOf"})
_KIND_TYPES = {"text": "string", "list": "array", "dict": "object"}


def json_type(expr: Expr) -> str | None:
    """The type that an expression is sure to have."""
    return JSON_TYPES[type(expr[1])] if expr[0] == "lit" else _KIND_TYPES.get(expr[0])


def surely_fitting(schema: Any) -> set[type | str]:
    """The literals' types and the kinds of expression that need no closer look. The usual
    parameter has a type and no choices."""
    if type(schema) is not dict or not _CHOICES.isdisjoint(schema):
        return {"ref"}
    declared = ["number", "integer"] if schema.get("type") == "number" else [schema.get("type")]
    kinds: list[tuple[type | str, str]] = [*JSON_TYPES.items(), *_KIND_TYPES.items()]
    return {"ref", *(kind for kind, actual in kinds if actual in declared)}


def mismatch(schema: Any, root: dict[str, Any], expr: Expr, hops: int = _MAX_HOPS) -> str | None:
    """What the schema wants instead, if it plainly refuses the expression."""
    actual = json_type(expr)
    if actual is None or not isinstance(schema, dict) or not hops or "$id" in schema:
        return None
    if "$ref" in schema:
        return mismatch(follow_ref(schema["$ref"], root), root, expr, hops - 1)
    declared = schema.get("type")
    if declared != actual and declared and isinstance(declared, str | list):
        types = [declared] if isinstance(declared, str) else declared
        whole = actual == "integer" or (actual == "number" and expr[1].is_integer())
        if actual not in types and not (whole and ("integer" in types or "number" in types)):
            return " or ".join(map(str, types))
    choices = [schema["const"]] if "const" in schema else schema.get("enum")
    if expr[0] == "lit" and isinstance(choices, list) and not _among(expr[1], choices):
        listed = json.dumps(choices, ensure_ascii=False, default=str)[1:-1]
        return clip(listed if len(choices) == 1 else f"one of {listed}")
    if branches := _branches(schema):
        wants = [mismatch(branch, root, expr, hops - 1) for branch in branches]
        if all(wants):
            return " or ".join(dict.fromkeys(filter(None, wants)))
    return None


def has_field(returns: dict[str, Any] | None, name: str) -> bool:
    """Whether an output schema has a field of this name at its top level."""
    return returns is not None and _has_field(returns, returns, name, _MAX_HOPS)


def names_whole_output(returns: dict[str, Any] | None, name: str | int) -> bool:
    """Whether `result` in "$label.result$" means the whole output, because it can't be a field."""
    if name not in ("result", "output") or has_field(returns, str(name)):
        return False
    return returns is None or returns.get("type") != "object" or "properties" in returns


def _has_field(schema: Any, root: dict[str, Any], name: str, hops: int) -> bool:
    if not isinstance(schema, dict) or not hops:
        return False
    if isinstance(fields := schema.get("properties"), dict) and name in fields:
        return True
    others = [follow_ref(schema["$ref"], root)] if "$ref" in schema else _branches(schema)
    return any(_has_field(other, root, name, hops - 1) for other in others)


def _among(value: Any, choices: list[Any]) -> bool:
    # Python takes True for 1, and JSON Schema does not.
    is_bool = isinstance(value, bool)
    return any(value == choice and is_bool == isinstance(choice, bool) for choice in choices)


def _branches(schema: dict[str, Any]) -> list[Any]:
    branches = schema.get("anyOf") or schema.get("oneOf")
    return branches if isinstance(branches, list) else []
