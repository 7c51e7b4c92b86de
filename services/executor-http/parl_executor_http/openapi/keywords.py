"""Converts the keywords of an OpenAPI schema that hold no subschema to plain JSON Schema.

The server checks arguments too. So a rule that can't be kept exactly is dropped, and the remaining
rules never refuse a value that the description allows.
"""

import math
import re
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from parl_executor_http.styles import text
from parl_schemas.errors import ConfigError, suggest
from parl_schemas.patterns import matcher

_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_BOUNDS = {"minimum": "exclusiveMinimum", "maximum": "exclusiveMaximum"}
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems")
# Regex engines differ in how they read these: [[:alpha:]], [a&&b], [^].
_FOREIGN_PATTERN = re.compile(r"\[\[|\[\^?\]|&&|\|\||~~|--")


def types(schema: dict[str, Any]) -> list[str]:
    written = schema.get("type") or []
    written = written if isinstance(written, list) else [written]
    # In YAML, an unquoted null is no string.
    names = ["null" if name is None else str(name) for name in written]
    if "file" in names:  # A Swagger 2 type, left over in many later descriptions.
        return []
    for name in names:
        if name not in _TYPES:
            raise ConfigError(f"{name} is not a type of JSON Schema{suggest(name.lower(), _TYPES)}")
    if names and is_nullable(schema):
        names.append("null")
    return list(dict.fromkeys(names))


def is_nullable(schema: dict[str, Any]) -> bool:
    """Swagger 2 has no `nullable`, so its descriptions use an extension."""
    return schema.get("nullable") is True or schema.get("x-nullable") is True


def type_only(schema: dict[str, Any]) -> dict[str, Any]:
    names = types(schema)
    return {"type": names if len(names) > 1 else names[0]} if names else {}


def rules(schema: dict[str, Any]) -> dict[str, Any]:
    """The constraints on an argument, other than its type."""
    kept: dict[str, Any] = {}
    choices = [schema["const"]] if "const" in schema else schema.get("enum")
    if isinstance(choices, list) and choices:
        kinds = set(types(schema)) - {"null"}
        if kinds == {"string"}:  # As in enum: [1, 2] or [true, auto].
            choices = [text(c) if isinstance(c, int | float) else c for c in choices]
        elif kinds and kinds <= {"integer", "number"}:  # As in enum: ["1", "2"].
            choices = [c if (number := _number(c)) is None else number for c in choices]
        lacks_null = is_nullable(schema) and None not in choices
        kept["enum"] = [*choices, None] if lacks_null else choices
    for bound, exclusive in _BOUNDS.items():
        if (limit := _number(schema.get(bound))) is not None:
            kept[exclusive if schema.get(exclusive) is True else bound] = limit
        if (limit := _number(schema.get(exclusive))) is not None:
            kept[exclusive] = limit
    # Whole numbers only: in floating point, 19.99 is no multiple of 0.01.
    for key in (*_COUNTS, "multipleOf"):
        if type(count := _number(schema.get(key))) is int and count >= (key == "multipleOf"):
            kept[key] = count
    if schema.get("uniqueItems") is True:
        kept["uniqueItems"] = True
    if isinstance(schema.get("format"), str):
        kept["format"] = schema["format"]
    if _is_pattern(schema.get("pattern")):
        kept["pattern"] = schema["pattern"]
    if schema.get("default") is not None:
        kept["default"] = schema["default"]
    return kept


def first_paragraph(value: Any, limit: int) -> str:
    """The first paragraph of a description, on one line."""
    if not isinstance(value, str):
        return ""
    words = " ".join(re.split(r"\n\s*\n", value.strip(), maxsplit=1)[0].split())
    return words if len(words) <= limit else f"{words[:limit].rsplit(' ', 1)[0]}..."


def _number(value: Any) -> int | float | None:
    """Generators also write 9 as "9" or 9.0."""
    if isinstance(value, str):
        with suppress(ValueError):
            value = from_json(value)
    if type(value) is float and math.isfinite(value):
        return int(value) if value.is_integer() and abs(value) < 2**53 else value
    return value if type(value) is int else None


def _is_pattern(value: Any) -> bool:
    if not isinstance(value, str) or _FOREIGN_PATTERN.search(value):
        return False
    return matcher(value) is not None
