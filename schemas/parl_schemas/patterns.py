"""JSON Schema validation whose patterns take time in proportion to the text.

Python's `re` backtracks, so `^(a+)+$` could stop every run for hours. The patterns go to Rust's
`regex` instead, which pydantic-core exposes.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any

from pydantic_core import SchemaError, SchemaValidator, core_schema

_LOOKAHEAD = re.compile(r"\(\?[=!]")
_TOKEN = re.compile(r"\\.|\[\^?(?:\\.|[^\]\\])*\]|.", re.DOTALL)  # Escape, class or character.
_DATA = ("const", "default", "enum", "example", "examples")  # Keywords that hold no schema.
_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")


@lru_cache(1024)
def matcher(pattern: str) -> Callable[[str], bool] | None:
    """A function that tests text against the pattern. None if it is invalid or must backtrack."""
    try:
        ahead, rest = _lookaheads(pattern)
        wanted = [(_compile(part), expected) for part, expected in [*ahead, (rest, True)]]
    except (SchemaError, ValueError):
        return None
    return lambda text: all(matches(text) is expected for matches, expected in wanted)


def _compile(pattern: str) -> Callable[[str], bool]:
    schema = core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")
    return SchemaValidator(schema).isinstance_python


def _lookaheads(pattern: str) -> tuple[list[tuple[str, bool]], str]:
    """Splits off the lookaheads that follow a leading `^`, each with whether it must match."""
    if not pattern.startswith("^") or not _LOOKAHEAD.match(pattern, 1) or len(pattern) > 2000:
        return [], pattern
    found, start, depth = [], 1, 0
    for token in _TOKEN.finditer(pattern, 1):
        depth += (token[0] == "(") - (token[0] == ")")
        if not depth and token[0] == "|":
            raise ValueError("the lookaheads cover only one alternative")
        if not depth and _LOOKAHEAD.match(pattern, start):
            found.append((f"^(?:{pattern[start + 3 : token.start()]})", pattern[start + 2] == "="))
            start = token.end()
    return found, f"^(?:{pattern[start:]})"


def _subschemas(schema: Any) -> Iterator[dict[str, Any]]:
    pending = [schema]
    while pending:
        part = pending.pop()
        if isinstance(part, list):
            pending += part
        elif isinstance(part, dict):
            yield part
            for key, value in part.items():
                if key not in _DATA:
                    by_name = key in _BY_NAME and isinstance(value, dict)
                    pending += value.values() if by_name else [value]


def make_linear(schema: Any) -> list[str]:
    """Removes, in place, the rules that `linear` can't check. Returns a message for each."""
    parts, dropped = list(_subschemas(schema)), []
    has_named = any("patternProperties" in part for part in parts)
    for part in parts:
        part.pop("$schema", None)  # It would make jsonschema switch to its stock validator.
        # jsonschema matches the names for this keyword in a helper that can't be replaced.
        if has_named and part.pop("unevaluatedProperties", None) is not None:
            dropped.append("unevaluatedProperties can't be checked beside patternProperties")
        if isinstance(pattern := part.get("pattern"), str) and matcher(pattern) is None:
            dropped.append(_too_slow(part.pop("pattern")))
        for pattern in part.get("patternProperties", ()):
            if matcher(pattern) is None:
                dropped.append(_too_slow(pattern))
                del part["patternProperties"]
                part.pop("additionalProperties", None)
                break
    return dropped


def _too_slow(pattern: str) -> str:
    return (
        f"the pattern {pattern[:100]!r} can't be checked in linear time; write it with no "
        "back-reference or lookbehind, and with lookaheads only right after ^"
    )


@cache
def linear(dialect: Any) -> Any:
    """Extends a jsonschema validator class to use `matcher`. Schemas need `make_linear` first."""
    from jsonschema import ValidationError, validators

    def pattern(validator: Any, rule: str, value: Any, schema: Any) -> Iterator[Exception]:
        if isinstance(value, str) and not _matches(rule, value):
            yield ValidationError(f"{value!r} does not match {rule!r}")

    def by_pattern(validator: Any, rules: Any, value: Any, schema: Any) -> Iterator[Exception]:
        for rule, part in rules.items() if isinstance(value, dict) else ():
            for key in value:
                if _matches(rule, key):
                    yield from validator.descend(value[key], part, path=key, schema_path=rule)

    def others(validator: Any, rule: Any, value: Any, schema: Any) -> Iterator[Exception]:
        if isinstance(value, dict) and (rules := schema.get("patternProperties")):
            value = {k: v for k, v in value.items() if not any(_matches(r, k) for r in rules)}
            schema = {"properties": schema.get("properties", {})}
        yield from dialect.VALIDATORS["additionalProperties"](validator, rule, value, schema)

    own = {"pattern": pattern, "patternProperties": by_pattern, "additionalProperties": others}
    return validators.extend(dialect, own)  # type: ignore[no-untyped-call]


def _matches(pattern: str, text: str) -> bool:
    if (matches := matcher(pattern)) is None:  # A `$ref` can reach a part that `make_linear` skips.
        raise ValueError(_too_slow(pattern))
    return matches(text)
