"""Rewrites a statement so that the real run can stop at a call, and go on when its result comes.

A call by name becomes an `await`, and a function that has one becomes a coroutine behind a plain
function. A lambda, a generator or a method stays as it is, since C code may be what calls it.
"""

import ast
from collections.abc import Container

from parl_agent.programs.syntax import BUILT_INS, Rewriter, at, call, caught, changed, do, name


class Suspender(Rewriter):
    def __init__(self, tools: Container[str]) -> None:
        self._tools = tools
        self._never_wait = {*BUILT_INS, "finish"}
        self._waits = False

    def rewrite(self, statement: ast.stmt) -> ast.stmt:
        new: ast.stmt = self.visit(statement)
        return do(new, "<last>", new.value) if isinstance(new, ast.Expr) else new

    def visit_Call(self, node: ast.Call) -> ast.AST:
        new: ast.Call = self.generic_visit(node)
        if not isinstance(node.func, ast.Name) or (callee := node.func.id).startswith("<"):
            return new
        if callee in self._never_wait and callee not in self._tools:
            return new
        self._waits = True
        new.func, new.args = name(node, "<start>"), [new.func, *new.args]
        return call(node, "<result>", at(node, ast.Await(new)))

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if node.decorator_list or any(
            isinstance(n, ast.Yield | ast.YieldFrom) for n in ast.walk(node)
        ):
            return node
        outer, self._waits = self._waits, False
        self._never_wait.add(node.name)  # To call itself is no reason to become a coroutine.
        body = self.visit_all(node.body)
        waits, self._waits = self._waits, outer
        if not waits:
            return node
        self._never_wait.discard(node.name)
        # Python would turn a StopIteration that leaves a coroutine into a RuntimeError.
        passed_on = at(node, ast.Return(call(node, "<raised>")))
        docstring = node.body[:1] if ast.get_docstring(node) is not None else []
        body = [*docstring, caught(body, "StopIteration", passed_on)]
        decorators = [name(node, "<plain>")]
        coroutine: ast.AST = changed(
            node, ast.AsyncFunctionDef, body=body, decorator_list=decorators
        )
        return coroutine

    def visit_AnnAssign(self, node: ast.AnnAssign) -> object:
        return changed(node, value=node.value and self.visit(node.value))

    def _as_it_is(self, node: ast.AST) -> ast.AST:
        return node

    visit_Lambda = visit_GeneratorExp = visit_ClassDef = visit_TypeAlias = _as_it_is
