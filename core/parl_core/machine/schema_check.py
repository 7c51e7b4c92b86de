"""Checks a value against a JSON Schema, in bounded time and the same on every replay."""

from copy import deepcopy
from itertools import islice
from typing import Any

from pydantic_core import to_json

from parl_schemas.patterns import linear, make_linear
from parl_schemas.values import printable

_MAX_PROBLEMS = 5
_BASE_LOOKUPS, _LOOKUPS_PER_PAIR = 2000, 20


def problems(value: Any, schema: dict[str, Any], misfit: str) -> list[str]:
    """Each problem begins with `misfit`."""
    from jsonschema import Draft202012Validator  # Slow to import, and few runs need it.
    from referencing import Registry

    # The empty registry stops a `$ref` from being fetched.
    try:
        # An ordinary schema holds each of its parts against each part of the value once at most.
        metered = _metered(
            schema, _BASE_LOOKUPS + _LOOKUPS_PER_PAIR * _parts(schema) * _parts(value)
        )
        causes = make_linear(metered)
        errors = linear(Draft202012Validator)(metered, registry=Registry()).iter_errors(value)
        causes += [
            f"{error.json_path}: {error.message}".removeprefix("$").lstrip(".: ")
            for error in islice(errors, _MAX_PROBLEMS)
        ]
    except Exception as error:  # A schema that is wrong can raise nearly anything.
        causes = [f"its schema can't be used: {error!r}"]
    return [printable(f"{misfit}: {cause}", 300) for cause in causes]


def schema_problem(schema: dict[str, Any]) -> str | None:
    """Why no value could be checked against this schema."""
    if not schema:
        return None
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        return printable(f"it is not a JSON Schema: {error.message}", 300)
    return next(iter(make_linear(deepcopy(schema))), None)


def _parts(value: Any) -> int:
    """An upper bound on the number of values inside this one."""
    return 1 + sum(map(to_json(value).count, b",[{"))


class _Meter:
    __slots__ = ("left",)

    def __init__(self, left: int) -> None:
        self.left = left

    def tick(self) -> None:
        self.left -= 1
        if self.left < 0:
            raise ValueError("it takes too long to check")


class _Metered(dict[str, Any]):
    __slots__ = ("meter",)

    meter: _Meter

    def get(self, key: str, default: Any = None, /) -> Any:
        self.meter.tick()
        return super().get(key, default)


def _metered(schema: dict[str, Any], looks: int) -> Any:
    """A copy of the schema that raises after so many look-ups, at the same point on every replay.

    An agent may give the schema, and 40 definitions that each refer twice to the one before would
    stop every run for years.
    """
    meter = _Meter(looks)

    def copy(part: Any) -> Any:
        if isinstance(part, dict):
            part = _Metered({key: copy(value) for key, value in part.items()})
            part.meter = meter
        elif isinstance(part, list):
            part = [copy(item) for item in part]
        return part

    return copy(schema)
