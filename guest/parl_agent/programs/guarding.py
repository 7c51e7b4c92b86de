"""Rewrites a statement for the look-ahead, which must go on past code that needs a pending value.

Each statement, each pass of a loop, each function's body and each expression around a call becomes
a *region* with a guard. `Unknown` goes to the innermost guard that can skip its whole region.
"""

import ast
from collections.abc import Container
from typing import Any, NamedTuple

from parl_agent.programs.syntax import (
    BUILT_INS,
    Rewriter,
    at,
    call,
    caught,
    changed,
    deferred,
    do,
    name,
)

_UNGUARDED = (ast.Pass, ast.Global, ast.Nonlocal, ast.ImportFrom, ast.Break, ast.Continue)
_OPERATIONS = (ast.Call, ast.Subscript, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp)
_PARTS = (*_OPERATIONS, ast.JoinedStr, ast.ListComp, ast.SetComp, ast.DictComp, ast.Set, ast.Dict)
_NEED_THEIR_FRAME = {"super", "locals", "vars", "eval", "exec"}
_ASK_NO_VALUE = {"type", "id", "callable", "hasattr"}
_READ_TO_THE_END = {"sum", "min", "max", "sorted", "list", "set", "tuple", "dict", "Counter"}
_READ_TO_THE_END |= {"join", "extend", "update", "mean", "median"}


class Region(NamedTuple):
    nodes: list[Any]
    absorbs: str = ""


class Guarder(Rewriter):
    def __init__(self, tools: Container[str]) -> None:
        self.regions: list[Region] = []
        self.functions: dict[int, list[ast.FunctionDef | ast.Lambda]] = {}  # By their first line.
        self.function_names: set[str] = set()
        self.method_names: set[str] = set()
        self.tools = tools
        self._guards_parts: bool | None = None  # None outside any expression.

    def region(self, nodes: list[Any], absorbs: str = "") -> int:
        self.regions.append(Region(nodes, absorbs))
        return len(self.regions) - 1

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.stmt):
            new = super().visit(node)
            return new if isinstance(node, _UNGUARDED) else self._guard([new], [node])
        if not isinstance(node, ast.expr):
            return node if isinstance(node, ast.pattern) else super().visit(node)
        if is_outermost := self._guards_parts is None:
            self._guards_parts = self._has_calls(node)
        new = super().visit(node)
        is_value = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        if self._guards_parts and isinstance(node, _PARTS) and is_value:
            new = call(node, "<guard>", deferred(new), self.region([node]))
        if is_outermost:
            self._guards_parts = None
        return new

    def _has_calls(self, expr: ast.expr) -> bool:
        """Whether the parts of this expression are worth guarding, and can be put in lambdas."""
        found = False
        for node in ast.walk(expr):
            if isinstance(node, ast.Name):
                found |= node.id in self.tools or node.id in self.function_names
            elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                if node.func.id in _NEED_THEIR_FRAME:
                    return False
                found |= node.func.id not in BUILT_INS and node.func.id[0] != "<"
            elif isinstance(node, ast.NamedExpr | ast.Yield | ast.YieldFrom):
                return False
        return found

    def _guard(self, new: list[ast.stmt], old: list[ast.stmt], absorbs: str = "") -> ast.stmt:
        skip = call(old[0], "<skip>", self.region(old, absorbs))
        return caught(new, None, at(skip, (ast.Return if absorbs == "return" else ast.Expr)(skip)))

    def _guard_body(self, body: list[ast.stmt], absorbs: str) -> list[ast.stmt]:
        return [do(body[0], "<tick>"), self._guard(self.visit_all(body), body, absorbs)]

    def visit_If(self, node: ast.If) -> Any:
        """An `elif` has no guard of its own, as Python limits how deep those may nest."""
        if len(node.orelse) != 1 or not isinstance(node.orelse[0], ast.If):
            return self.generic_visit(node)
        new: ast.If = self.generic_visit(changed(node, orelse=[]))
        new.orelse = [self.visit_If(node.orelse[0])]
        return new

    def visit_For(self, node: ast.For | ast.While) -> ast.AST:
        new: ast.For | ast.While = self.generic_visit(changed(node, body=[]))
        new.body = self._guard_body(node.body, "continue")
        if isinstance(node, ast.While) and isinstance(node.test, ast.Constant):
            new.body = _attempted(new.body, handled=False)  # A call that fails may be its end.
        return new

    visit_While = visit_For

    def visit_FunctionDef(self, node: ast.FunctionDef) -> object:
        self.functions.setdefault(node.lineno, []).append(node)
        self.function_names.add(node.name)
        return changed(node, body=self._guard_body(node.body, "return"))

    def visit_Lambda(self, node: ast.Lambda) -> object:
        self.functions.setdefault(node.lineno, []).append(node)
        return changed(node, body=self.visit(node.body))

    def visit_ClassDef(self, node: ast.ClassDef) -> object:
        self.method_names |= {n.name for n in node.body if isinstance(n, ast.FunctionDef)}
        body = [self.visit_FunctionDef(n) if type(n) is ast.FunctionDef else n for n in node.body]
        return changed(node, body=body)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> object:
        return changed(node, value=node.value and self.visit(node.value))

    def visit_Try(self, node: ast.Try | ast.TryStar) -> ast.AST:
        new: ast.Try = self.generic_visit(changed(node, finalbody=[]))
        body: list[ast.stmt] = [new] if node.handlers else new.body
        if node.handlers:
            new.body = _attempted(new.body)
        if not node.finalbody:
            return new
        return at(node, ast.Try([_or_give_up(body)], [], [], self.visit_all(node.finalbody)))

    visit_TryStar = visit_Try

    def visit_With(self, node: ast.With) -> ast.AST:
        new: ast.With = self.generic_visit(node)
        names = (getattr(n, "id", getattr(n, "attr", "")) for i in node.items for n in ast.walk(i))
        own = {"suppress", *self.function_names}
        may_swallow = "__exit__" in own or not own.isdisjoint(names)
        new.body = [_or_give_up(_attempted(new.body) if may_swallow else new.body)]
        return new

    def visit_Match(self, node: ast.Match) -> ast.AST:
        new: ast.Match = self.generic_visit(node)
        new.subject = call(node, "<wholly known>", new.subject)
        return new

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        new: ast.Compare = self.generic_visit(node)
        if any(isinstance(op, ast.Is | ast.IsNot) for op in node.ops):
            new.left, *new.comparators = map(_known, [new.left, *new.comparators])
        return new

    def visit_Call(self, node: ast.Call) -> ast.AST:
        callee = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
        if callee in _READ_TO_THE_END and node.args:
            node = changed(node, args=[_as_list(node.args[0]), *node.args[1:]])
        new: ast.Call = self.generic_visit(node)
        if callee in _ASK_NO_VALUE and new.args and not isinstance(new.args[0], ast.Starred):
            new.args[0] = _known(new.args[0])
        return new

    def visit_Starred(self, node: ast.Starred) -> object:
        return self.generic_visit(changed(node, value=_as_list(node.value)))

    def visit_JoinedStr(self, node: ast.JoinedStr) -> object:
        """Each field is worked out, though an earlier one was pending."""
        if not self._guards_parts or len(node.values) < 2:
            return self.generic_visit(node)
        parts = [self.visit(at(node, ast.JoinedStr([value]))) for value in node.values]
        return call(node, "<join>", *parts)

    def visit_GeneratorExp(self, node: ast.expr) -> Any:
        new = self.generic_visit(node)
        for loop in new.generators:
            loop.ifs.insert(0, call(node, "<tick>"))
        return new

    def visit_ListComp(self, node: ast.ListComp | ast.SetComp | ast.DictComp) -> Any:
        """It goes on past an item whose filter or inner list is pending, and is then unknown."""
        if not self._guards_parts:
            return self.visit_GeneratorExp(node)
        item = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        elt = at(node, ast.Tuple(item, ast.Load())) if len(item) > 1 else item[0]
        new = self.visit_GeneratorExp(at(node, ast.ListComp(elt, node.generators)))
        for loop in new.generators:
            loop.iter = call(node, "<or none>", loop.iter)
            loop.ifs[1:] = [call(node, "<or none>", test) for test in loop.ifs[1:]]
        kind = name(node, f"<{type(node).__name__}>")
        return call(node, "<collect>", deferred(new, "<or none>"), kind, self.region([node]))

    visit_SetComp = visit_DictComp = visit_ListComp


def _known(value: ast.expr) -> ast.expr:
    return call(value, "<known>", value)


def _as_list(value: ast.expr) -> Any:
    return changed(value, ast.ListComp) if isinstance(value, ast.GeneratorExp) else value


def _attempted(body: list[ast.stmt], handled: bool = True) -> list[ast.stmt]:
    return [at(body[0], ast.With([ast.withitem(call(body[0], "<attempt>", handled))], body))]


def _or_give_up(body: list[ast.stmt]) -> ast.stmt:
    """Clean-up code would run next, with no allowance made for what was skipped."""
    return caught(body, None, do(body[0], "<give up if unknown>"))
