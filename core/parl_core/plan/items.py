"""What the parser gives the machine.

An expression is a list whose first item names its kind. Plain lists go into a snapshot as they
are, so these shapes are a stored format: add kinds, and change none.

    ["lit", value]                  a JSON value
    ["ref", step_id, path]          an earlier step's output; path lists keys and indexes
    ["item", path]                  the current item of a `for`
    ["each", step_id, path]         that item's result, from a call nested in the `for`
    ["param", name, path]           only until `params` has put a "lit" in its place
    ["list", expr, ...]
    ["dict", {key: expr}]
    ["text", expr, ...]             strings joined as they are, other values as JSON
    ["optional", ref, default]      `ref` is a "ref" expression, `default` any expression
    ["compare", op, left, right]    op is one of == != < <= > >= in "not in"
    ["and", expr, ...]   ["or", expr, ...]   ["not", expr]   ["len", expr]
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

Expr = list[Any]
LEAVES = frozenset({"lit", "ref", "item", "each", "param"})


def leaves(kinds: tuple[str, ...], exprs: Iterable[Expr | None]) -> list[Any]:
    """The second item of each leaf of these kinds, in order."""
    found = []
    for expr in exprs:
        if expr is None:
            continue
        if (kind := expr[0]) in kinds:
            found.append(expr[1])
        elif kind == "dict":
            found += leaves(kinds, expr[1].values())
        elif kind not in LEAVES:
            found += leaves(kinds, expr[2 if kind == "compare" else 1 :])
    return found


def references(*exprs: Expr | None) -> list[int]:
    """The id of each step that these expressions read, as often as they do."""
    return leaves(("ref", "each"), exprs)


@dataclass(slots=True)
class PlanStep:
    """One call in a plan, its arguments bound to the tool's parameter names."""

    id: int  # Never reused in a run. References hold ids; the plan's numbers are only labels.
    number: int
    line: int
    tool: str
    args: dict[str, Expr]
    condition: Expr | None = None
    loop: Expr | None = None  # The list that a `for` goes over.
    after: list[int] = field(default_factory=list)
    nested: bool = False  # Written inside another step, which has this number and comes later.


@dataclass(slots=True)
class PlanEnd:
    """`finish(value)`, or `join()` when there is no value."""

    line: int
    value: Expr | None = None


@dataclass(slots=True)
class PlanError:
    line: int
    cause: str

    def __str__(self) -> str:
        return f"line {self.line}: {self.cause}"


@dataclass(slots=True)
class PlanNote:
    """Something the outcome should mention, such as a step that could not be run."""

    line: int
    text: str


@dataclass(slots=True)
class PlanDiscard:
    """Discards all that this stream gave so far: a lone `</think>` showed it to be a draft."""

    line: int
    marker: str = "</think>"


PlanItem = PlanStep | PlanEnd | PlanError | PlanNote | PlanDiscard
