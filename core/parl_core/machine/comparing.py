"""A condition's comparisons. JSON carries decimals and times as text, whose order is not theirs,
so each side is read by what its tool's output schema says of it."""

import operator
import re
from collections.abc import Callable
from datetime import datetime, time
from typing import Any, NamedTuple

from parl_schemas.shapes import Shape, read_as

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda left, right: left in right,
    "not in": lambda left, right: left not in right,
}
_NAMES = {"decimal": "a number", "datetime": "a time", "timedelta": "a duration"}
_LOOKS_LIKE = {
    "decimal": re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)(E[+-]\d+)?", re.ASCII),
    "datetime": re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*", re.ASCII),
}
_LONGEST_GUESS = 100  # Characters.


class Unclear(Exception):
    """The two sides can't be compared, or not in only one way."""


class Side(NamedTuple):
    value: Any
    shape: Shape | None  # None for what the plan itself spells out, which fits the other side.
    parts: "list[Side] | None" = None  # Of a list that the plan puts together.

    def at(self, key: Any) -> "Side":
        if self.parts is not None:
            return self.parts[int(key)]
        return Side(self.value[key], None if self.shape is None else self.shape.at(key))

    @property
    def kind(self) -> str | None:
        return self.shape.text_kind if self.shape and isinstance(self.value, str) else None


def compare(op: str, left: Side, right: Side) -> bool:
    """Raises TypeError for kinds of JSON that have no order."""
    a, b = left.value, right.value
    if op in ("in", "not in"):
        if not isinstance(b, list):
            return bool(OPERATORS[op](a, b))
        return any(compare("==", left, right.at(i)) for i in range(len(b))) is (op == "in")
    if op in ("==", "!=") and type(a) is type(b) and isinstance(a, list | dict) and a != b:
        keys, others = (v.keys() if isinstance(v, dict) else range(len(v)) for v in (a, b))
        same = keys == others and all(compare("==", left.at(k), right.at(k)) for k in keys)
        return same is (op == "==")
    if not (_is_scalar(a) and _is_scalar(b) and str in (type(a), type(b))):
        return bool(OPERATORS[op](a, b))
    if kind := next((k for k in (left.kind, right.kind) if k not in (None, "str")), None):
        return _compare_as(kind, op, left, right)
    as_json = bool(OPERATORS[op](a, b))
    if any(isinstance(s.value, str) and s.shape and s.kind is None for s in (left, right)):
        _check_unambiguous(op, left, right, as_json)
    return as_json


def is_true(side: Side) -> bool:
    """A Decimal of zero is false, though its text is not empty."""
    number = read_as("decimal", side.value) if side.kind == "decimal" else None
    return bool(side.value if number is None else number)


def _is_scalar(value: Any) -> bool:
    return type(value) in (str, int, float)


def _compare_as(kind: str, op: str, left: Side, right: Side) -> bool:
    a, b = (_read(kind, side) for side in (left, right))
    if a is None or b is None:
        if op in ("==", "!="):
            return bool(OPERATORS[op](left.value, right.value))
        odd = repr((left if a is None else right).value)[:60]
        raise Unclear(f"can't order {odd}, since it is not {_NAMES.get(kind, f'a {kind}')}")
    if isinstance(a, datetime | time) and (a.tzinfo is None) != (b.tzinfo is None):
        if (left if a.tzinfo is None else right).shape is not None:
            raise Unclear("can't compare two times of which only one has a time zone")
        a, b = a.replace(tzinfo=None), b.replace(tzinfo=None)  # The plan means the tool's zone.
    return bool(OPERATORS[op](a, b))


def _read(kind: str, side: Side) -> Any:
    if kind != "decimal" and not isinstance(side.value, str):
        return None  # Pydantic would take a number for seconds.
    return read_as("datetime" if kind == "date" else kind, side.value)


def _check_unambiguous(op: str, left: Side, right: Side, as_json: bool) -> None:
    texts = [side.value for side in (left, right) if isinstance(side.value, str)]
    for kind, form in _LOOKS_LIKE.items():
        fits = all(len(text) < _LONGEST_GUESS and form.fullmatch(text) for text in texts)
        if fits and _compare_as(kind, op, left, right) != as_json:
            raise Unclear(
                f"{left.value!r} {op} {right.value!r} is {as_json} as text, and not as "
                f"{_NAMES[kind]}; give the tool a return type that says which it is"
            )
