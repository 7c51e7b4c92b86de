"""Rewrites Python as models write it into plain, sequential Python.

Nothing is `async` any more. A tool's dotted name becomes one name, and `r.items` is a result's
field unless it is called.
"""

import ast
from collections.abc import Container

from parl_agent.programs.syntax import (
    Rewriter,
    at,
    call,
    changed,
    deferred,
    do,
    dotted_name,
    handler,
    name,
)

_DICT_METHODS = frozenset(method for method in vars(dict) if not method.startswith("_"))


def simplify(statement: ast.stmt, tools: Container[str]) -> ast.stmt:
    simple: ast.stmt = _Simplifier(tools).visit(statement)
    return simple


class _Simplifier(Rewriter):
    def __init__(self, tools: Container[str]) -> None:
        self._tools = tools
        self._in_function = False

    def visit_Await(self, node: ast.Await) -> ast.AST:
        return call(node, "<await>", self.visit(node.value))

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.AST:
        outer, self._in_function = self._in_function, True
        plain: ast.AST = self.generic_visit(changed(node, ast.FunctionDef))
        self._in_function = outer
        return plain

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_AsyncFor(self, node: ast.AsyncFor) -> object:
        return self.generic_visit(changed(node, ast.For))

    def visit_AsyncWith(self, node: ast.AsyncWith) -> object:
        return self.generic_visit(changed(node, ast.With))

    def visit_comprehension(self, node: ast.comprehension) -> object:
        return self.generic_visit(changed(node, is_async=0))

    def visit_Return(self, node: ast.Return) -> object:
        if self._in_function:
            return self.generic_visit(node)
        return do(node, "finish", *self.visit_all([node.value] if node.value else []))

    def visit_Attribute(self, node: ast.Attribute) -> object:
        if isinstance(node.ctx, ast.Load):
            if (dotted := dotted_name(node)) and dotted in self._tools:
                return name(node, dotted)
            if node.attr in _DICT_METHODS:
                return call(node, "<field>", self.visit(node.value), node.attr)
        return self.generic_visit(node)

    def visit_MatchValue(self, node: ast.MatchValue) -> ast.AST:
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        plain: ast.Call = self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and isinstance(field := plain.func, ast.Call):
            plain.func = changed(node.func, value=field.args[0])
        for keyword in plain.keywords:
            if keyword.arg == "return_exceptions" and getattr(keyword.value, "value", None) is True:
                plain.args = list(map(_returning_errors, plain.args))
        return plain

    def visit_Try(self, node: ast.Try) -> ast.AST:
        """A bare `except` must not catch `finish`, or the signals that stop an execution."""
        plain: ast.Try = self.generic_visit(node)
        if any(not one.type or "BaseException" in ast.dump(one.type) for one in node.handlers):
            plain.handlers.insert(0, handler(node, "<Signal>", do(node, "<reraise>")))
        return plain


def _returning_errors(argument: ast.expr) -> ast.expr:
    """For `gather`, whose calls are made before it is."""
    if not isinstance(argument, ast.Starred):
        return call(argument, "<or error>", deferred(argument))
    if isinstance(calls := argument.value, ast.ListComp | ast.GeneratorExp):
        calls = changed(calls, elt=_returning_errors(calls.elt))
    return at(argument, ast.Starred(calls, ast.Load()))
