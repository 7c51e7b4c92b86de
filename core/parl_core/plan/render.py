"""Writes steps as a numbered plan, which parses back to the same steps.

A replanned run keeps its earlier steps as this text, and `rerun` runs it.
"""

import re
from collections.abc import Iterable
from itertools import pairwise

from parl_schemas.plan_text import as_json, literal

from .items import Expr, PlanEnd, PlanStep, references
from .syntax import FIELD, PATH

_FIELD = re.compile(FIELD)
_PATH = re.compile(PATH)
_LOGIC = ("compare", "and", "or", "not")


def render(steps: Iterable[PlanStep], end: PlanEnd | None = None) -> str:
    writer = _Writer({step.id: step for step in steps})
    listed = [step for step in writer.steps.values() if not step.nested]
    lines = [f"{step.number}. {writer.step(step)}\n" for step in listed]
    if end is not None:
        ending = "join()" if end.value is None else f"finish({writer.value(end.value)})"
        lines.append(f"{max((step.number for step in listed), default=0) + 1}. {ending}\n")
    return "".join(lines)


class _Writer:
    def __init__(self, steps: dict[int, PlanStep]) -> None:
        self.steps = steps

    def step(self, step: PlanStep) -> str:
        text = self._call(step)
        if step.loop is not None:
            text = f"for $item in {self.value(step.loop)}: {text}"
        if step.condition is not None:
            text = "".join(f"if {self.value(c)}: " for c in self._clauses(step.condition)) + text
        after = ", ".join(f"${self.steps[id].number}" for id in step.after)
        return f"{text} after {after}" if after else text

    def _nested(self, expr: Expr) -> list[PlanStep]:
        return [self.steps[id] for id in references(expr) if self.steps[id].nested]

    def _clauses(self, condition: Expr) -> list[Expr]:
        """In `if a: if g():` the call waits on `a`, and in `if a and g():` it does not."""
        apart = any(call.condition is not None for call in self._nested(condition))
        return condition[1:] if apart else [condition]

    def _is_chain(self, links: list[Expr]) -> bool:
        """Only in a chain such as `1 < g() < 3` do two comparisons share one call."""
        return any(
            left[0] == right[0] == "compare" and left[3] == right[2] and self._nested(left[3])
            for left, right in pairwise(links)
        )

    def _call(self, step: PlanStep) -> str:
        args = (
            f"{name if _FIELD.fullmatch(name) else as_json(name)}={self.value(expr)}"
            for name, expr in step.args.items()
        )
        return f"{step.tool}({', '.join(args)})"

    def value(self, expr: Expr) -> str:
        match expr:
            case ["lit", value]:
                return literal(value)
            case ["ref" | "each", id, path] if self.steps[id].nested:
                return self._call(self.steps[id]) + path_text(path)
            case ["ref" | "item", *_]:
                return f"${self._target(expr)}"
            case ["list", *items]:
                return f"[{', '.join(map(self.value, items))}]"
            case ["dict", entries]:
                pairs = (f"{literal(key)}: {self.value(item)}" for key, item in entries.items())
                return f"{{{', '.join(pairs)}}}"
            case ["text", *parts]:
                return self._text(parts)
            case ["compare", op, left, right]:
                return f"{self._operand(left)} {op} {self._operand(right)}"
            case ["and", *links] if self._is_chain(links):
                rest = (f" {op} {self._operand(right)}" for _, op, _, right in links)
                return self._operand(links[0][2]) + "".join(rest)
            case ["and" | "or" as kind, *operands]:
                return f" {kind} ".join(map(self._operand, operands))
            case ["not", operand]:
                return f"not {self._operand(operand)}"
        return f"{expr[0]}({', '.join(map(self.value, expr[1:]))})"

    def _operand(self, expr: Expr) -> str:
        return f"({self.value(expr)})" if expr[0] in _LOGIC else self.value(expr)

    def _target(self, expr: Expr) -> str:
        return f"{'item' if expr[0] == 'item' else self.steps[expr[1]].number}{path_text(expr[-1])}"

    def _text(self, parts: list[Expr]) -> str:
        pieces = [
            part[1].replace("$", "$$") if part[0] == "lit" else f"${{{self._target(part)}}}"
            for part in parts
        ]
        if parts[0][0] != "lit" and not parts[0][-1] and _PATH.fullmatch("".join(pieces[1:])):
            pieces.insert(1, "$")  # Without it, the text would be read as a field.
        return as_json("".join(pieces))


def path_text(path: list[str | int]) -> str:
    def part(key: str | int) -> str:
        if isinstance(key, int):
            return f"[{key}]"
        if _FIELD.fullmatch(key):
            return f".{key}"
        return f"['{key}']" if '"' in key else f'["{key}"]'

    return "".join(map(part, path))
