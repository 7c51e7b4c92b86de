"""Turns the tree of an argument or a condition into an `Expr`."""

import ast
import re
from dataclasses import dataclass
from itertools import pairwise

from parl_schemas.built_ins import ASK_USER, QUESTION
from parl_schemas.errors import suggest
from parl_schemas.plan_text import as_json
from parl_schemas.tools import ToolSpec

from .binding import bind
from .faults import TOO_DEEP, Fault, clip
from .items import Expr, PlanStep
from .literals import NOT_FINITE, calculate, read_number, read_string
from .prose import tool_name
from .references import Scope, read_path
from .syntax import PATH

# In levels of JSON. An atom adds up to three, and a snapshot holds expressions of under 150.
_MAX_LEVEL = 140
_MAX_NESTED_CALLS = 100  # Each has its own copy of the step's condition and list.
_PATH = re.compile(PATH)
_CONSTANTS = {word: v for v in (True, False, None) for word in (repr(v), as_json(v))}
_NOT_FINITE = {"NaN", "nan", "Infinity", "inf"}
_COMPARISONS: dict[type[ast.cmpop], str] = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.In: "in",
    ast.NotIn: "not in",
    ast.Is: "==",
    ast.IsNot: "!=",
}


@dataclass(slots=True)
class ExpressionReader:
    """Reads the trees of one block."""

    scope: Scope
    atoms: list[str]
    digits_left: int  # A budget for arithmetic's results, which can far exceed the text.
    implied: bool = False  # A bare name is a field of an earlier step.
    logic: bool = False  # Comparisons, `and`, `or` and `not` are allowed.
    conditional: bool = False  # The expression being read may never be evaluated.
    in_finish: bool = False  # Reading finish's value, whose calls become steps of their own.

    def condition(self, node: ast.expr) -> Expr:
        self.logic = self.conditional = True
        expr = self.value(node)
        self.logic = self.conditional = False
        return expr

    def arguments(
        self, call: ast.Call, level: int = 0
    ) -> tuple[list[Expr], list[tuple[str, Expr]]]:
        """A call's positional and named arguments."""
        positional = [self.value(node, level) for node in call.args] if call.args else []
        named = []
        for keyword in call.keywords:
            if keyword.arg is None:
                raise Fault("** is not supported; write each argument as name=value")
            name = self._name(self.atoms[int(keyword.arg[1:])])
            named.append((name, self.value(keyword.value, level)))
        return positional, named

    def entries(self, node: ast.Dict, level: int = 0) -> list[tuple[str, Expr]]:
        entries = []
        for key, value in zip(node.keys, node.values, strict=True):
            name = self.value(key, level) if key else ["dict"]
            if name[0] != "lit" or not isinstance(name[1], str):
                raise Fault('the keys of a dict must be plain strings, as in {"key": 1}')
            entries.append((name[1], self.value(value, level)))
        return entries

    def value(self, node: ast.expr, level: int = 0) -> Expr:
        if level > _MAX_LEVEL:
            raise Fault(TOO_DEEP)
        if type(node) is ast.Name:
            return self._atom(self.atoms[int(node.id[1:])])
        level += 1
        if type(node) is ast.List or type(node) is ast.Tuple:
            items = [self.value(item, level) for item in node.elts]
            for item in items:
                if item[0] != "lit":
                    return ["list", *items]
            return ["lit", [item[1] for item in items]]
        match node:
            case ast.Dict():
                entries = dict(self.entries(node, level + 1))
                if all(item[0] == "lit" for item in entries.values()):
                    return ["lit", {key: item[1] for key, item in entries.items()}]
                return ["dict", entries]
            case ast.Call(func=ast.Name(id=placeholder)):
                return self._function(self.atoms[int(placeholder[1:])], node, level)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
                number = self._number(node.operand, level)
                return ["lit", -number if isinstance(node.op, ast.USub) else number]
            case ast.BinOp():
                return ["lit", self._arithmetic(node, level)]
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp() if not self.logic:
                raise Fault("comparisons, and, or and not belong in a condition; pass a value")
            case ast.Compare():
                return self._comparison(node, level + 1)
            case ast.BoolOp():
                kind = "and" if isinstance(node.op, ast.And) else "or"
                return [kind, *(self.value(operand, level) for operand in node.values)]
            case ast.UnaryOp():
                return ["not", self.value(node.operand, level)]
            case ast.Set():
                raise Fault("JSON can't carry a set; use a list")
            case ast.Subscript() | ast.Attribute():
                return self._part(node, level)
        raise Fault("this kind of expression is not supported; use literals and references")

    def _atom(self, atom: str) -> Expr:
        first = atom[0]
        if first == "$":
            return self.scope.unquoted(atom)
        if atom[-1] in "\"'":
            return self.scope.string(read_string(atom))
        if first in "0123456789.":
            return ["lit", read_number(atom)]
        if atom in _CONSTANTS:
            return ["lit", _CONSTANTS[atom]]
        if atom in _NOT_FINITE:
            raise Fault(NOT_FINITE)
        return self.scope.bare(atom, self.implied)

    def _part(self, node: ast.Subscript | ast.Attribute, level: int) -> Expr:
        """Reads a field or index of a nested call's output. The path after `$1` is in its atom."""
        source, text = self.value(node.value, level), "?"
        if isinstance(node, ast.Attribute):
            text = f".{self.atoms[int(node.attr[1:])]}"
        elif (
            not isinstance(node.slice, ast.Slice)
            and (key := self.value(node.slice, level))[0] == "lit"
        ):
            text = f"[{key[1]!r}]"
        if source[0] not in ("ref", "each") or not _PATH.fullmatch(text):
            raise Fault('an index must be one constant on a reference, as in $1[0] or $1["a"]')
        return [source[0], source[1], source[2] + read_path(text)]

    def _name(self, atom: str) -> str:
        if atom.isidentifier():
            return atom
        return read_string(atom) if atom[-1] in "\"'" else tool_name(atom)

    def _function(self, name: str, call: ast.Call, level: int) -> Expr:
        if name == "len":
            if len(call.args) != 1 or call.keywords:
                raise Fault("len takes one value, as in len($1)")
            return ["len", self.value(call.args[0], level)]
        if name == "optional":
            names = [self.atoms[int(each.arg[1:])] if each.arg else "" for each in call.keywords]
            nodes = [*call.args, *(each.value for each in call.keywords)]
            if call.args and len(nodes) <= 2 and names in ([], ["default"]):
                source, conditional = self.value(nodes[0], level), self.conditional
                self.conditional = True
                default = self.value(nodes[1], level) if nodes[1:] else ["lit", None]
                self.conditional = conditional
                if source[0] == "ref":
                    return ["optional", source, default]
            raise Fault('optional takes a step\'s output and a default, as in optional($1.a, "")')
        if spec := self.scope.tools.get(tool_name(name)):
            return self._nested(spec, call, level)
        advice = suggest(clip(name), self.scope.tools) or "; only tools, len and optional can"
        raise Fault(f"{clip(name)}(...) can't be called inside a step{advice}")

    def _nested(self, spec: ToolSpec, call: ast.Call, level: int) -> Expr:
        """A call inside another is a step of its own, with the same `if`, `for` and `after`."""
        scope, profile = self.scope, spec.profile
        asks = spec.name == ASK_USER and spec.parameters is QUESTION and not self.in_finish
        if asks or profile.approval or (self.conditional and profile.ledgered):
            why = (
                "asks a person" if asks else "needs approval" if profile.approval else "has effects"
            )
            raise Fault(f"{spec.name} {why}, so it can't be nested here; make it a step")
        outer = scope.effects, self.logic, self.in_finish
        scope.effects, self.logic, self.in_finish = profile.has_effects, False, False
        args = bind(spec, *self.arguments(call, level), scope)
        scope.effects, self.logic, self.in_finish = outer
        if len(scope.nested) >= _MAX_NESTED_CALLS:
            raise Fault(f"the step has over {_MAX_NESTED_CALLS} calls inside it; split it up")
        id = scope.state.next_id + len(scope.nested)
        step = PlanStep(id, scope.number, 0, spec.name, args, scope.condition, scope.loop)
        step.after, step.nested = list(scope.after), not self.in_finish
        scope.nested += (step,)
        if self.in_finish:
            scope.number = scope.state.free_number(scope.number + 1)
        return ["ref" if scope.loop is None else "each", id, []]

    def _comparison(self, node: ast.Compare, level: int) -> Expr:
        operands = [self.value(operand, level) for operand in (node.left, *node.comparators)]
        # A chain repeats its middle operands, so chains inside chains would double at each level.
        for middle in node.comparators[:-1]:
            if any(isinstance(inner, ast.Compare) for inner in ast.walk(middle)):
                raise Fault("a comparison is inside a chain of them; join them with and")
        links: list[Expr] = [
            ["compare", _COMPARISONS[type(op)], left, right]
            for op, (left, right) in zip(node.ops, pairwise(operands), strict=True)
        ]
        return links[0] if len(links) == 1 else ["and", *links]

    def _arithmetic(self, node: ast.BinOp, level: int) -> int | float:
        result = calculate(node.op, self._number(node.left, level), self._number(node.right, level))
        if isinstance(result, int):
            self.digits_left -= result.bit_length() * 3 // 10
            if self.digits_left < 0:
                raise Fault("the arithmetic's results exceed max_step_bytes; use smaller numbers")
        return result

    def _number(self, node: ast.expr, level: int) -> int | float:
        expr = self.value(node, level)
        if expr[0] != "lit" or isinstance(expr[1], bool) or not isinstance(expr[1], int | float):
            raise Fault('arithmetic is for constant numbers; use a tool, or "${1} text" for text')
        number: int | float = expr[1]
        return number
