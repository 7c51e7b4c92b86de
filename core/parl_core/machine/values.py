"""Evaluates a plan's expressions over the outputs of its steps. An output is only ever data."""

from typing import Any

from pydantic_core import to_json

from parl_core.machine import usage
from parl_core.machine.comparing import OPERATORS, Side, Unclear, compare, is_true
from parl_core.machine.state import Step
from parl_core.machine.transition import Transition
from parl_core.plan.items import Expr, PlanStep
from parl_schemas.outcomes import Status
from parl_schemas.packing import MIN_SHARED_BYTES
from parl_schemas.shapes import Shape

_TOO_LARGE = "it takes the run past max_run_bytes"
_KINDS = {dict: "an object", list: "a list", str: "text", bool: "a boolean", type(None): "null"}


class BadExpression(Exception):
    """The outputs do not have the shape that the plan expects."""


def type_name(value: Any) -> str:
    return _KINDS.get(type(value), "a number")


class Missing(Exception):
    """A step whose output is needed failed or was skipped."""

    def __init__(self, source: Step) -> None:
        self.source = source


class Scope:
    """Evaluates the expressions of one step, once every step that they read has ended.

    A value that is built only points to the outputs in it, and counts toward `max_run_bytes` part
    by part. So a value that is too large is refused before anything writes it out.
    """

    __slots__ = ("index", "item", "loop", "run", "sizes", "skipped_is_null", "tx")

    def __init__(self, tx: Transition, skipped_is_null: bool = False) -> None:
        self.tx = tx
        self.run = tx.run
        self.sizes: dict[int, tuple[int, Any]] = {}  # By id(), keeping each value alive.
        self.loop: Expr | None = None
        self.skipped_is_null = skipped_is_null
        self.item: Any = None
        self.index = 0

    def evaluate(self, expr: Expr) -> Any:
        match expr[0]:
            case "lit":
                return expr[1]
            case "ref":
                return self._read(self.run.graph.steps[expr[1]], expr[2])
            case "item":
                return follow(self.item, expr[1], "the item")
            case "each":
                return self._read(self.run.graph.steps[expr[1]], [self.index, *expr[2]])
            case "list":
                return [self.build(part) for part in expr[1:]]
            case "dict":
                return {key: self.build(part, key) for key, part in expr[1].items()}
            case "text":
                return self._join(expr[1:])
            case "optional":
                source = self.run.graph.steps[expr[1][1]]
                if source.status is Status.SUCCESS:
                    return self.evaluate(expr[1])
                self.tolerate(source)
                return self.evaluate(expr[2])
            case "compare":
                return self._compare(expr[1], self._side(expr[2]), self._side(expr[3]))
            case "and" | "or" as kind:
                for part in expr[1:]:
                    side = self._side(part)
                    if self._is_true(side) is (kind == "or"):
                        break
                return side.value
            case "not":
                return not self.holds(expr[1])
            case "len":
                value = self.evaluate(expr[1])
                if not isinstance(value, str | list | dict):
                    raise BadExpression(
                        f"len() needs text, a list or an object: {type_name(value)}"
                    )
                return len(value)
        raise BadExpression(f"this release does not know the expression {expr[0]!r}")

    def build(self, expr: Expr, key: str = "") -> Any:
        """A value that the run keeps, under this key if it is in an object."""
        value, size = self.evaluate(expr), len(key) + 4
        if (kind := expr[0]) not in ("list", "dict", "text"):  # Those have counted their parts.
            if type(value) is str and value.isascii():
                size += len(value)
            elif type(value) not in (dict, list, str):
                size += len(str(value))
            else:
                size += self._measure(expr, value)
            if size > MIN_SHARED_BYTES and (kind != "lit" or self.index):
                usage.count_repeated(self.run, size)
        if not usage.spend(self.tx, size):
            raise BadExpression(_TOO_LARGE)
        return value

    def _measure(self, expr: Expr, value: Any) -> int:
        if expr[0] == "ref" and (calls := self.run.graph.steps[expr[1]].calls):
            call = self.run.calls.by_id[calls[0]]
            if call.output_bytes and call.output is value:
                return call.output_bytes
        if id(value) not in self.sizes:
            self.sizes[id(value)] = len(to_json(value)), value
        return self.sizes[id(value)][0]

    def holds(self, condition: Expr) -> bool:
        return self._is_true(self._side(condition))

    def _is_true(self, side: Side) -> bool:
        return is_true(side) if self._reads_types() else bool(side.value)

    def _reads_types(self) -> bool:
        return self.run.rules > 1

    def _compare(self, op: str, left: Side, right: Side) -> bool:
        try:
            if self._reads_types():
                return compare(op, left, right)
            return bool(OPERATORS[op](left.value, right.value))
        except TypeError:
            kinds = f"{type_name(left.value)} {op} {type_name(right.value)}"
            raise BadExpression(f"can't work out {kinds}") from None
        except Unclear as error:
            raise BadExpression(str(error)) from None

    def _side(self, expr: Expr) -> Side:
        if expr[0] == "optional":
            is_there = self.run.graph.steps[expr[1][1]].status is Status.SUCCESS
            return Side(self.evaluate(expr), self._shape(expr[1 if is_there else 2]))
        value = self.evaluate(expr)
        if expr[0] == "list":
            parts = [Side(v, self._shape(part)) for v, part in zip(value, expr[1:], strict=True)]
            return Side(value, None, parts)
        return Side(value, self._shape(expr) if type(value) in (str, list, dict) else None)

    def _shape(self, expr: Expr) -> Shape | None:
        """What the tools' schemas say of the expression's value."""
        match expr:
            case ["lit" | "text", *_]:
                return None
            case ["item", path] if self.loop is not None:
                shape, path = self._shape(self.loop), [self.index, *path]
            case ["ref" | "each" as kind, id, path]:
                step = self.run.graph.steps[id]
                tool = (
                    self.run.calls.by_id[step.calls[0]].current_tool
                    if step.calls
                    else step.plan.tool
                )
                returns = self.tx.catalog.tools[tool].returns
                shape = Shape.of(returns)
                if step.plan.loop is not None and kind == "ref":
                    shape = Shape([{"type": "array", "items": returns}], shape.root)
            case _:
                return Shape.of(None)
        for part in path:
            shape = shape and shape.at(part)
        return shape

    def arguments(
        self, plan: PlanStep, optional: tuple[str, ...], index: int = 0, item: Any = None
    ) -> dict[str, Any]:
        """The arguments of one call. An `optional` one is left out if its source has no output."""
        self.index, self.item, self.loop, args = index, item, plan.loop, {}
        # The context goes with every call.
        if (size := self.run.request.context_bytes) and not usage.spend(self.tx, size):
            raise BadExpression(_TOO_LARGE)
        for name, expr in plan.args.items():
            try:
                args[name] = self.build(expr, name)
            except Missing as missing:
                if name not in optional:
                    raise
                self.tolerate(missing.source)
        return args

    def tolerate(self, source: Step) -> None:
        if source.root_failure is not None:
            self.run.graph.steps[source.root_failure].tolerated = source.defaulted = True

    def _read(self, source: Step, path: list[str | int]) -> Any:
        if source.status is not Status.SUCCESS:
            if self.skipped_is_null and source.root_failure is None:
                return None
            raise Missing(source)
        output = self.run.output(source)
        if not path:
            return output
        plan = source.plan
        return follow(output, path, f"{plan.tool}(...)" if plan.nested else f"${plan.number}")

    def _join(self, parts: list[Expr]) -> str:
        pieces, size, limit = [], 0, self.tx.limits.max_result_bytes
        for part in parts:
            value = self.build(part)
            pieces.append(value if isinstance(value, str) else to_json(value).decode())
            size += len(pieces[-1])
            if size > limit:
                raise BadExpression(f"the text grows past {limit:,} (max_result_bytes)")
        return "".join(pieces)


def pick(values: dict[str, Any], path: str) -> Any:
    """By a path such as `output.items.0.id`."""
    name, *parts = path.split(".")
    numbered = [int(part) if part.isdecimal() else part for part in parts]
    return follow(values[name], numbered, name)


def follow(value: Any, path: list[str | int], name: str) -> Any:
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
            raise BadExpression(f"{name} is {type_name(value)}, so it has no {part!r}")
        name += f"[{part}]" if isinstance(part, int) else f".{part}"
    return value
