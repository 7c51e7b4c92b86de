"""Evaluates a plan's expressions over the outputs of its steps. An output is only ever data."""

import operator
from collections.abc import Callable
from typing import Any

from pydantic_core import to_json

from parl_orchestrator.machine.state import Run, Step
from parl_orchestrator.plan.model import Expr, PlanStep
from parl_schemas.outcomes import Status

_COMPARE: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda left, right: left in right,
    "not in": lambda left, right: left not in right,
}
_KINDS = {dict: "an object", list: "a list", str: "text", bool: "a boolean", type(None): "null"}


class BadExpression(Exception):
    """The outputs do not have the shape that the plan expects."""


def kind_of(value: Any) -> str:
    return _KINDS.get(type(value), "a number")


class Missing(Exception):
    """A step whose output is needed failed or was skipped."""

    def __init__(self, source: Step) -> None:
        self.source = source


class Scope:
    """Every step that an expression reads has ended before it is evaluated."""

    __slots__ = ("index", "item", "max_text", "run", "skipped_is_null")

    def __init__(self, run: Run, max_text: int, skipped_is_null: bool = False) -> None:
        self.run = run
        self.max_text = max_text
        self.skipped_is_null = skipped_is_null
        self.item: Any = None
        self.index = 0

    def evaluate(self, expr: Expr) -> Any:
        match expr[0]:
            case "lit":
                return expr[1]
            case "ref":
                return self._read(self.run.steps[expr[1]], expr[2])
            case "item":
                return _follow(self.item, expr[1], "the item")
            case "each":
                return self._read(self.run.steps[expr[1]], [self.index, *expr[2]])
            case "list":
                return [self.evaluate(part) for part in expr[1:]]
            case "dict":
                return {key: self.evaluate(part) for key, part in expr[1].items()}
            case "text":
                return self._join(expr[1:])
            case "optional":
                source = self.run.steps[expr[1][1]]
                if source.status is Status.SUCCESS:
                    return self.evaluate(expr[1])
                self.tolerate(source)
                return self.evaluate(expr[2])
            case "compare":
                return _compare(expr[1], self.evaluate(expr[2]), self.evaluate(expr[3]))
            case "and" | "or" as kind:
                for part in expr[1:]:
                    value = self.evaluate(part)
                    if bool(value) is (kind == "or"):
                        break
                return value
            case "not":
                return not self.evaluate(expr[1])
            case "len":
                value = self.evaluate(expr[1])
                if not isinstance(value, str | list | dict):
                    raise BadExpression(f"len() needs text, a list or an object: {kind_of(value)}")
                return len(value)
        raise BadExpression(f"this release does not know the expression {expr[0]!r}")

    def arguments(
        self, plan: PlanStep, optional: tuple[str, ...], index: int = 0, item: Any = None
    ) -> dict[str, Any]:
        """Of one call. Those named in `optional` are left out when their source has no output."""
        self.index, self.item, args = index, item, {}
        for name, expr in plan.args.items():
            try:
                args[name] = self.evaluate(expr)
            except Missing as missing:
                if name not in optional:
                    raise
                self.tolerate(missing.source)
        return args

    def tolerate(self, source: Step) -> None:
        if source.cause is not None:
            self.run.steps[source.cause].tolerated = True

    def _read(self, source: Step, path: list[str | int]) -> Any:
        if source.status is not Status.SUCCESS:
            if self.skipped_is_null and source.cause is None:
                return None
            raise Missing(source)
        output = self.run.output(source)
        if not path:
            return output
        plan = source.plan
        return _follow(output, path, f"{plan.tool}(...)" if plan.nested else f"${plan.number}")

    def _join(self, parts: list[Expr]) -> str:
        pieces, size = [], 0
        for part in parts:
            value = self.evaluate(part)
            pieces.append(value if isinstance(value, str) else to_json(value).decode())
            size += len(pieces[-1])
            if size > self.max_text:
                raise BadExpression(f"the text grows past {self.max_text:,} (max_result_bytes)")
        return "".join(pieces)


def pick(values: dict[str, Any], path: str) -> Any:
    """By a path such as `output.items.0.id`."""
    name, *parts = path.split(".")
    numbered = [int(part) if part.isdecimal() else part for part in parts]
    return _follow(values[name], numbered, name)


def _follow(value: Any, path: list[str | int], name: str) -> Any:
    for part in path:
        if isinstance(value, dict):
            if str(part) not in value:
                known = ", ".join(key[:40] for key, _ in zip(value, range(10), strict=False))
                raise BadExpression(f"{name} has no field {part!r}; it has: {known or 'none'}")
            value = value[str(part)]
        elif isinstance(value, list) and isinstance(part, int):
            if not -len(value) <= part < len(value):
                raise BadExpression(f"{name} has {len(value)} items, so none at [{part}]")
            value = value[part]
        else:
            raise BadExpression(f"{name} is {kind_of(value)}, so it has no {part!r}")
        name += f"[{part}]" if isinstance(part, int) else f".{part}"
    return value


def _compare(op: str, left: Any, right: Any) -> bool:
    try:
        return bool(_COMPARE[op](left, right))
    except TypeError:
        raise BadExpression(f"can't work out {kind_of(left)} {op} {kind_of(right)}") from None
