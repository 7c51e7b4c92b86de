"""Checks an answer against the request's `output_type`, which arrives as a JSON Schema."""

import re
from itertools import islice
from typing import Any

from pydantic_core import from_json, to_json

from parl_schemas.patterns import linear, make_linear
from parl_schemas.values import check_nesting, plain, printable

_FENCED = re.compile(r"```(?:json)?\s*+(.*)```", re.DOTALL)
_MAX_PROBLEMS = 5
_MISFIT = "the answer does not fit output_type"
_LOOKS, _LOOKS_A_PAIR = 2000, 20


def read(text: str, schema: dict[str, Any], max_bytes: int) -> tuple[Any, list[str]]:
    """The value that the joiner wrote, and what is wrong with it."""
    data = (fenced[1] if (fenced := _FENCED.fullmatch(text)) else text).encode()
    try:
        value = from_json(data)
        check_nesting(value, data)
        value, _ = plain(value, max_bytes)
    except ValueError as error:
        wrong = [f"the answer is not JSON ({printable(str(error), 100)})"]
    else:
        if not (wrong := problems(value, schema)):
            return value, []
    # Where text is wanted, models leave the quotes out.
    return text, wrong if problems(text, schema) else []


def problems(value: Any, schema: dict[str, Any], misfit: str = _MISFIT) -> list[str]:
    from jsonschema import Draft202012Validator  # Slow to import, and few runs need it.
    from referencing import Registry

    # The empty registry stops a `$ref` from being fetched.
    try:
        # An ordinary schema holds each of its parts against each part of the value once at most.
        metered = _metered(schema, _LOOKS + _LOOKS_A_PAIR * _parts(schema) * _parts(value))
        causes = make_linear(metered)
        errors = linear(Draft202012Validator)(metered, registry=Registry()).iter_errors(value)
        causes += [
            f"{error.json_path}: {error.message}".removeprefix("$").lstrip(".: ")
            for error in islice(errors, _MAX_PROBLEMS)
        ]
    except Exception as error:  # A schema that is wrong can raise nearly anything.
        causes = [f"its schema can't be used: {error!r}"]
    return [printable(f"{misfit}: {cause}", 300) for cause in causes]


def _parts(value: Any) -> int:
    """At least as many as it has."""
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
    """A copy that raises once it has been looked into that often, the same on every replay.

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
