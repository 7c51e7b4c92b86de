"""A function's annotations as types, including those that are imported under `TYPE_CHECKING`."""

import ast
import inspect
import linecache
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from importlib.util import resolve_name
from types import NoneType, SimpleNamespace, UnionType
from typing import (
    Annotated,
    Any,
    NotRequired,
    Required,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from parl_schemas.errors import describe_error

_Import = ast.Import | ast.ImportFrom
# Assumed for a function that was typed at a prompt, or whose file is not shipped.
_WITHOUT_SOURCE = "if TYPE_CHECKING: import parl; from parl import Context"


class Unresolved(Exception):
    """The message completes the sentence "Its type can't be resolved: ..."."""


class Annotations:
    """Resolves annotations one by one, so that a broken but unneeded one does no harm."""

    def __init__(self, function: Callable[..., Any]) -> None:
        annotated = getattr(function, "func", function)  # A partial has none of its own.
        if not inspect.isroutine(annotated):
            annotated = type(annotated).__call__
        self._function = inspect.unwrap(annotated)
        self._written = getattr(annotated, "__annotations__", None) or getattr(
            self._function, "__annotations__", {}
        )
        self._globals: dict[str, Any] = getattr(self._function, "__globals__", {})

    def get(self, name: str, *, may_load: bool = True) -> Any:
        """The type of a parameter, or of `return`. Without `may_load`, imports no new package."""
        holder = SimpleNamespace(
            __annotations__={name: self._written.get(name, Any)},
            __type_params__=getattr(self._function, "__type_params__", ()),
        )
        imported: dict[str, Any] = {}
        while True:
            try:
                return get_type_hints(holder, self._globals, imported, include_extras=True)[name]
            except NameError as error:
                if not error.name or error.name in imported:
                    raise Unresolved(str(error)) from None
                imported[error.name] = self._import(error.name, may_load)
            except Exception as error:  # An annotation is an expression, and may raise anything.
                raise Unresolved(describe_error(error)) from None

    def _import(self, name: str, may_load: bool) -> Any:
        """Runs only the `TYPE_CHECKING` imports that bind this name."""
        code = getattr(self._function, "__code__", None)
        source = "".join(linecache.getlines(code.co_filename, self._globals)) if code else ""
        package = self._globals.get("__package__")
        scope = {"__package__": package, "__name__": self._globals.get("__name__")}
        for statement in _deferred_imports(source or _WITHOUT_SOURCE).get(name, ()):
            try:
                if may_load or _is_already_loaded(statement, package):
                    exec(ast.unparse(statement), scope)
            except Exception as error:
                raise Unresolved(f"importing {name} raised {describe_error(error)}") from None
        if name not in scope:
            raise Unresolved(f"{name} is not defined")
        return scope[name]


@lru_cache(16)
def _deferred_imports(source: str) -> dict[str, list[_Import]]:
    """The imports under `if TYPE_CHECKING:`, split into single names and keyed by the name."""
    found: dict[str, list[_Import]] = {}
    for statement in _type_checking_imports(source):
        for alias in statement.names:
            one: _Import = ast.Import([alias])
            if isinstance(statement, ast.ImportFrom):
                one = ast.ImportFrom(statement.module, [alias], statement.level)
            found.setdefault(alias.asname or alias.name.partition(".")[0], []).append(one)
    return found


def _type_checking_imports(source: str) -> Iterator[_Import]:
    try:
        tree = ast.parse(source)
    except SyntaxError:  # The file has changed since it was imported.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
            for statement in node.body:
                yield from (each for each in ast.walk(statement) if isinstance(each, _Import))


def _is_already_loaded(statement: _Import, package: str | None) -> bool:
    module = statement.names[0].name
    if isinstance(statement, ast.ImportFrom):
        module = resolve_name("." * statement.level + (statement.module or ""), package)
    if module.partition(".")[0] in sys.stdlib_module_names:
        return True
    if isinstance(statement, ast.Import):
        return module in sys.modules
    # From a package, the name may be a module that is not loaded yet.
    return module in sys.modules and statement.names[0].name in vars(sys.modules[module])


def unwrapped(hint: Any) -> tuple[Any, list[Any]]:
    """Strips `| None` and `Annotated`. Returns the type and its metadata, innermost first."""
    origin, args = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType) and len(args) == 2 and NoneType in args:
        return unwrapped(args[args[0] is NoneType])
    if origin in (Annotated, Required, NotRequired):
        inner, metadata = unwrapped(args[0])
        return inner, [*metadata, *args[1:]]
    return hint, []
