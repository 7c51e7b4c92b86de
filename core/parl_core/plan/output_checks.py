"""Checks a step's references against the output schemas of the steps that they read.

A wrong field would otherwise fail only once its source has run, and perhaps after a write. Only
what can't work is refused: if a schema leaves any doubt, the reference is accepted.
"""

from collections.abc import Mapping
from itertools import islice

from parl_schemas.errors import suggest
from parl_schemas.shapes import Shape
from parl_schemas.tools import ToolSpec

from .faults import Fault, clip
from .items import Expr, PlanEnd, PlanStep
from .references import Scope
from .render import path_text
from .state import ParserState

_UNKNOWN = Shape.of(None, complete=True)
_INTEGER = Shape.of({"type": "integer"}, complete=True)
_SCALARS = {"integer", "number", "boolean"}
_MAX_LEVELS = 4  # The depth of nested lists compared, since a schema may refer to itself.
_HINT_STEPS = 100  # How far back a hint looks.
_WORDS = {
    "array": "a list",
    "object": "an object",
    "string": "text",
    "integer": "an integer",
    "number": "a number",
    "boolean": "a boolean",
    "null": "null",
}
# References known to fit. An entry holds only for the two specs that it stores: taker and source.
_FITTING: dict[tuple[object, ...], tuple[ToolSpec, ToolSpec]] = {}
_MAX_FITTING = 4096


class OutputCheck:
    """Checks one step, and the calls that are nested in it."""

    __slots__ = ("item", "nested", "scope", "state", "tools")

    def __init__(self, scope: Scope) -> None:
        self.scope, self.state, self.tools = scope, scope.state, scope.tools
        self.nested = {step.id: step for step in scope.nested}
        self.item = _UNKNOWN

    def check(self, last: PlanStep | PlanEnd) -> None:
        for step in (*self.nested.values(), last):
            if isinstance(step, PlanEnd):
                self._paths(step.value)
                continue
            self._paths(step.condition)
            if step.loop is not None:
                self._loop(step.loop)
            spec = self.tools[step.tool]
            if self.nested or not plainly_fit(self.state, self.tools, spec, step.args):
                self._arguments(spec, step.args)

    def _arguments(self, spec: ToolSpec, args: dict[str, Expr]) -> None:
        for name, expr in args.items():
            if expr[0] != "lit":
                wanted = Shape.of(spec.parameters, complete=True).at(name)
                self._fit(expr, wanted, f"the argument {clip(name)} of {spec.name}")

    def _loop(self, source: Expr) -> None:
        shape = self._shape(source)
        if shape.types and "array" not in shape.types:
            lists = [name for name in shape.fields if "array" in shape.at(name).types]
            name = self._name(source)
            advice = f"use {name}{path_text([lists[0]])}" if lists else "pass it with no for"
            raise Fault(f"for goes over a list, and {name} is {_kind(shape)}; {advice}")
        self.item = shape.item

    def _fit(self, expr: Expr, wanted: Shape, place: str) -> None:
        if expr[0] == "list":
            for index, item in enumerate(expr[1:]):
                self._fit(item, wanted.at(index), f"an item of {place}")
        elif expr[0] == "dict":
            for key, item in expr[1].items():
                self._fit(item, wanted.at(key), f"{clip(key)} in {place}")
        elif expr[0] == "optional":
            self._fit(expr[1], wanted, place)
            self._paths(expr[2])
        elif not _may_fit(given := self._shape(expr), wanted):
            name = self._name(expr)
            fitting = [field for field in given.fields if _may_fit(given.at(field), wanted)]
            if fitting:
                advice = f"use a field of it, such as {name}{path_text([fitting[0]])}"
            elif given.types == {"array"} and _may_fit(given.item, wanted):
                advice = f"use one item, as in {name}[0], or go over it with for"
            else:
                advice = "use another value"
            raise Fault(f"{place} must be {_kind(wanted)}, and {name} is {_kind(given)}; {advice}")

    def _shape(self, expr: Expr) -> Shape:
        """The shape of the expression's value. Every path inside it is checked on the way."""
        match expr:
            case ["ref" | "each" as kind, id, _]:
                return self._follow(self._output(id, each=kind == "each"), expr)
            case ["item", _]:
                return self._follow(self.item, expr)
            case ["len", source]:
                shape = self._shape(source)
                if shape.types and not shape.types & {"string", "array", "object"}:
                    what = f"{self._name(source)} is {_kind(shape)}"
                    raise Fault(f"len needs text, a list or an object, and {what}")
                return _INTEGER
        self._paths(expr)
        return _UNKNOWN

    def _paths(self, expr: Expr | None) -> None:
        """Checks only the paths, for an expression whose value may be of any type."""
        if expr is None or (kind := expr[0]) in ("lit", "param"):
            return
        if kind in ("ref", "each", "item", "len"):
            if expr[-1]:
                self._shape(expr)
            return
        for part in expr[1].values() if kind == "dict" else expr[2 if kind == "compare" else 1 :]:
            self._paths(part)

    def _output(self, id: int, each: bool = False) -> Shape:
        state, inner = self.state, self.nested.get(id)
        tool = inner.tool if inner else state.outputs.get(id) or state.loop_outputs.get(id)
        shape = _returns(self.tools.get(tool or ""))
        loops = inner.loop is not None if inner else id in state.loop_outputs
        return shape.listed() if loops and not each and shape.options else shape

    def _follow(self, shape: Shape, expr: Expr) -> Shape:
        path = expr[-1]
        for at, key in enumerate(path):
            if shape.lacks(key):
                name = self._name([*expr[:-1], path[:at]])
                part = f"field {clip(key)}" if isinstance(key, str) else f"item {key}"
                raise Fault(f"{name} {_contents(shape, part)}{self._hint(shape, expr, at)}")
            shape = shape.at(key)
        return shape

    def _hint(self, shape: Shape, expr: Expr, at: int) -> str:
        path = expr[-1]
        key = path[at]
        if isinstance(key, int):
            return ""
        if key in shape.item.fields:
            return "; its items have that field, so take one with [0] or go over it with for"
        for number, id in islice(reversed(self.state.ids.items()), _HINT_STEPS):
            if id is not None and (id != expr[1] or at):
                other = self._output(id)
                for earlier in path[:at] if id != expr[1] else ():
                    other = other.at(earlier)
                if key in other.fields:
                    return f"; step {number} has that field"
        return suggest(clip(key), shape.fields)

    def _name(self, expr: Expr) -> str:
        """The expression as the plan writes it, for an error message."""
        if expr[0] == "len":
            return "len(...)"
        if expr[0] == "item":
            return clip(f"$item{path_text(expr[1])}")
        if inner := self.nested.get(expr[1]):
            return clip(f"{inner.tool}(...){path_text(expr[2])}")
        return clip(f"${self.scope.numbers[expr[1]]}{path_text(expr[2])}")


def _returns(spec: ToolSpec | None) -> Shape:
    # A fallback's result has the fallback's own schema.
    return Shape.of(spec.returns if spec and not spec.profile.fallback else None, complete=True)


def _may_fit(given: Shape, wanted: Shape, levels: int = _MAX_LEVELS) -> bool:
    """Whether any executor could accept it. Pydantic takes "5" for an integer, and 5 for a time."""
    has, takes = given.types, wanted.types
    if not has or not takes or not levels:
        return True
    if has == {"array"} and "array" in takes:
        return _may_fit(given.item, wanted.item, levels - 1)
    if has & takes or (has & {"string", *_SCALARS} and takes & _SCALARS):
        return True
    return bool(has & {"integer", "number"}) and "string" in takes and wanted.text_kind != "str"


def _kind(shape: Shape) -> str:
    words = [word for name, word in _WORDS.items() if name in shape.types]
    if shape.types == {"array"} and (items := shape.item.types):
        return f"a list of {' or '.join(sorted(items))} values"
    return " or ".join(words)


def _contents(shape: Shape, part: str) -> str:
    if shape.fields:
        return f"has no {part} (it has {clip(', '.join(shape.fields))})"
    return f"is {_kind(shape)}, so it has no {part}"


def plainly_fit(
    state: ParserState, tools: Mapping[str, ToolSpec], spec: ToolSpec, args: dict[str, Expr]
) -> bool:
    """A quick check of arguments that are references or lists of them. False means unsure."""
    for name, expr in args.items():
        if (kind := expr[0]) == "lit":
            continue
        fitted = None  # The tool whose whole output was the previous item, which fitted.
        for ref in expr[1:] if kind == "list" else (expr,):
            if ref[0] != "ref":
                if ref[0] != "lit":
                    return False
            elif (tool := state.outputs.get(ref[1])) is None:
                if ref[1] in state.loop_outputs:
                    return False
            elif (path := ref[2]) or tool != fitted:
                source = tools.get(tool)
                known = _FITTING.get((name, kind, spec.name, tool, tuple(path)))
                is_known = known and known[0] is spec and known[1] is source
                if not is_known and not _learn_fit(spec, name, kind, source, path):
                    return False
                fitted = None if path else tool
    return True


def _learn_fit(
    spec: ToolSpec, name: str, kind: str, source: ToolSpec | None, path: list[str | int]
) -> bool:
    given, wanted = _returns(source), Shape.of(spec.parameters, complete=True).at(name)
    for key in path:
        if given.lacks(key):
            return False
        given = given.at(key)
    if kind == "list":
        if any("prefixItems" in option for option in wanted.options):
            return False
        wanted = wanted.item
    if source is None or not _may_fit(given, wanted):
        return False
    if len(_FITTING) >= _MAX_FITTING:
        _FITTING.clear()
    _FITTING[name, kind, spec.name, source.name, tuple(path)] = spec, source
    return True
