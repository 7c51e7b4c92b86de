"""Reads a profile's `approval` condition, in which `$NAME` is one of the call's arguments."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from parl_schemas.errors import suggest
from parl_schemas.limits import MIB
from parl_schemas.shapes import Shape

from .expressions import ExpressionReader
from .faults import Fault, clip
from .items import Expr
from .references import Scope, read_path
from .state import ParserState
from .syntax import read_expression

Path = list[str | int]


@dataclass(slots=True)
class _Arguments(Scope):
    """The arguments are read as the fields of one item."""

    paths: tuple[Path, ...] = ()

    def _resolve(self, target: str, path: str, quoted: bool = False) -> Expr:
        self.paths += ([target, *read_path(path)],)
        return ["item", self.paths[-1]]

    def bare(self, atom: str, implied: bool) -> Expr:
        raise Fault(f"{clip(atom)} has no value; write ${clip(atom)}, or put text in quotes")

    def string(self, text: str) -> Expr:
        return ["lit", text]


@lru_cache(maxsize=1024)
def read_condition(text: str) -> tuple[Expr, tuple[Path, ...]]:
    """The expression, and the path of each argument that it reads. Raises ValueError."""
    scope = _Arguments(ParserState(), {}, 0)
    try:
        tree, atoms = read_expression(text)
        return ExpressionReader(scope, atoms, MIB).condition(tree), scope.paths
    except Fault as fault:
        raise ValueError(str(fault)) from None


def condition_problem(text: str, parameters: dict[str, Any]) -> str | None:
    """Why the condition can't be one for a tool with these parameters."""
    try:
        _, paths = read_condition(text)
    except ValueError as error:
        return str(error)
    for name, *fields in paths:
        shape = Shape.of(parameters, complete=True)
        known = parameters.get("properties", {})
        if name not in known:
            return f"the tool has no parameter {name}{suggest(str(name), known)}"
        for parent, field in zip([name, *fields], fields, strict=False):
            if (shape := shape.at(parent)).lacks(field):
                return f"{parent} has no field {field}{suggest(str(field), shape.fields)}"
    return None if paths else "the condition reads no argument; write one such as $cents > 1000"
