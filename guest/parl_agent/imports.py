"""Listing the imports of a source file, those inside functions too, without running it."""

import ast
import re
import warnings
from collections.abc import Iterator
from importlib.util import resolve_name
from typing import NamedTuple

from parl_agent.errors import Error

_NEVER_TRUE = {"TYPE_CHECKING", "typing.TYPE_CHECKING", "__name__ == '__main__'"}
_CATCHING = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
_PLATFORM_CHECK = re.compile(r"\b(sys|os|platform)\.")


class Import(NamedTuple):
    name: str
    place: str
    required: bool
    """False if the code handles the import's failure, or if the name may not be a module."""


def imports(text: str, path: str, package: str) -> list[Import]:
    def walk(node: ast.AST, required: bool) -> Iterator[Import]:
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield Import(alias.name, f"{path}:{node.lineno}", required)
        elif isinstance(node, ast.ImportFrom):
            place = f"{path}:{node.lineno}"
            try:
                name = resolve_name("." * node.level + (node.module or ""), package)
            except ImportError:
                if required:
                    raise Error(
                        f"{place}: this relative import has no package to start from;"
                        " import a file beside the agent's by its name alone"
                    ) from None
                return
            yield Import(name, place, required)
            for alias in node.names:
                yield Import(f"{name}.{alias.name}", place, required=False)
        elif isinstance(node, ast.If) and ast.unparse(node.test) in _NEVER_TRUE:
            for child in node.orelse:
                yield from walk(child, required)
        elif not isinstance(node, ast.expr):
            required = required and not _is_guard(node)
            for inner in ast.iter_child_nodes(node):
                yield from walk(inner, required)

    with warnings.catch_warnings(action="ignore"):  # Compiling the file already showed them.
        return list(walk(ast.parse(text, path), required=True))


def _is_guard(node: ast.AST) -> bool:
    if isinstance(node, ast.If):
        return bool(_PLATFORM_CHECK.search(ast.unparse(node.test)))
    return isinstance(node, ast.Try) and any(map(_catches_imports, node.handlers))


def _catches_imports(handler: ast.ExceptHandler) -> bool:
    if handler.type is None:
        return True
    names = ast.walk(handler.type)
    return any(isinstance(name, ast.Name) and name.id in _CATCHING for name in names)
