"""What the rewriters of a program's syntax tree share.

The helpers that they insert have names such as `<start>`, which no program can write or shadow.
"""

import ast
import builtins
from types import CodeType
from typing import Any, TypeVar

FILE = "<plan>"
BUILT_INS = frozenset(vars(builtins))

N = TypeVar("N", bound=ast.AST)


class Mistake(Exception):
    """An error that shows in the program's text."""

    def __init__(self, line: int, cause: str, name: str | None = None) -> None:
        self.line, self.cause = line, cause
        self.name = name  # An unknown one, which may be a tool's, misspelt.


class Rewriter(ast.NodeTransformer):
    """Gives a new tree, and leaves the old one as it was."""

    def generic_visit(self, node: ast.AST) -> Any:
        return super().generic_visit(changed(node))

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return node

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return node

    def visit_all(self, nodes: list[N]) -> list[N]:
        return [self.visit(node) for node in nodes]


def changed(node: ast.AST, kind: type[ast.AST] | None = None, **fields: Any) -> Any:
    """A copy of the node, with lists of its own."""
    copy = (kind := kind or type(node)).__new__(kind)
    vars(copy).update({k: v[:] if type(v) is list else v for k, v in vars(node).items()}, **fields)
    return copy


def at(place: ast.AST, node: N) -> N:
    return ast.copy_location(node, place)


def name(place: ast.AST, id: str) -> ast.Name:
    return at(place, ast.Name(id, ast.Load()))


def call(place: ast.AST, helper: str, *args: ast.expr | int | str) -> ast.Call:
    nodes = [a if isinstance(a, ast.expr) else at(place, ast.Constant(a)) for a in args]
    return at(place, ast.Call(name(place, helper), nodes, []))


def do(place: ast.AST, helper: str, *args: ast.expr | int | str) -> ast.stmt:
    return at(place, ast.Expr(call(place, helper, *args)))


def deferred(expr: ast.expr, *parameters: str) -> ast.Lambda:
    names = [at(expr, ast.arg(parameter)) for parameter in parameters]
    return at(expr, ast.Lambda(ast.arguments([], names, None, [], [], None, []), expr))


def handler(place: ast.AST, catches: str | None, action: ast.stmt) -> ast.ExceptHandler:
    return at(place, ast.ExceptHandler(name(place, catches) if catches else None, None, [action]))


def caught(body: list[ast.stmt], catches: str | None, action: ast.stmt) -> ast.Try:
    return at(body[0], ast.Try(body, [handler(body[0], catches, action)], [], []))


def dotted_name(node: ast.expr) -> str | None:
    if isinstance(node, ast.Attribute):
        start = dotted_name(node.value)
        return start and f"{start}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def compiled(statement: ast.stmt) -> CodeType:
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    code: CodeType = compile(ast.Module([statement], []), FILE, "exec", flags, dont_inherit=True)
    return code
