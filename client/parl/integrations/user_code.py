"""Reads the user's own tools and callbacks, for what they name and what their source does.

A tool that runs a sub-agent becomes part of the agent's own code, so that each request and call of
the sub-agent is a step. But that code is run again on a replay. So it must do nothing else, which
its source shows. A framework's own functions and private fields are not looked into.
"""

import ast
import asyncio
import builtins
import dis
import inspect
import json
import logging
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial, update_wrapper
from types import CellType, CodeType, FunctionType
from typing import Any

from pydantic import BaseModel

from parl_executor_python.agents.tool_functions import unwrapped

_FRAMEWORKS = ("pydantic_ai", "langchain", "langchain_core", "langgraph", "langsmith")
_RUNS = {"run", "invoke", "ainvoke"}
_READS = {"get", "model_dump", "model_dump_json", "final_output_as", "dumps"}
_READS |= set(dir(str)) - {"replace"}  # Files have that one too.
_BUILT_INS = (
    *(str, int, float, bool, list, dict, tuple, len, min, max, sum, round, sorted, repr, print),
    *(isinstance, getattr, hasattr, range, enumerate, zip, any, all, asyncio.gather),
)
# With one of these, a sub-agent would save its messages or ask its model around the log.
_UNLOGGED_KEYWORDS = {"session", "conversation", "run_config"}


def is_of_framework(code: Any) -> bool:
    """For a function or a class. A user's own package may be named `agents` too."""
    module = getattr(code, "__globals__", {}).get("__name__") or code.__module__ or ""
    package = module.partition(".")[0]
    is_sdk = package == "agents" and hasattr(sys.modules[package], "RunConfig")
    return is_sdk or package in _FRAMEWORKS


def source_has(function: Any, pattern: str) -> bool:
    with suppress(AttributeError, OSError, TypeError):
        source = "" if is_of_framework(function) else inspect.getsource(function.__code__)
        return bool(re.search(pattern, source))
    return False


def agents_in(function: Any, kind: type) -> list[Any]:
    """The agents that the function names, as globals or from an enclosing function."""
    if isinstance(function, partial):
        parts = (function.func, *function.args)
        return [agent for part in parts for agent in agents_in(part, kind)]
    return [value for value in _named_by(function).values() if isinstance(value, kind)]


def held_by(value: Any, depth: int) -> Iterator[Any]:
    """The value and, so many levels down, a function's names, an object's fields and any items."""
    yield value
    if not depth or inspect.ismodule(value) or isinstance(value, type):
        return
    if inspect.ismethod(value) or isinstance(value, FunctionType):
        parts = [*_named_by(getattr(value, "__func__", value)).values()]
    elif isinstance(value, dict | list | tuple):
        parts = [*(value.values() if isinstance(value, dict) else value)]
    else:
        hidden = ("_",) if is_of_framework(type(value)) else ()
        parts = [v for k, v in getattr(value, "__dict__", {}).items() if not k.startswith(hidden)]
    for part in parts:
        yield from held_by(part, depth - 1)


def calls_app_tools(function: Any) -> bool:
    """Such a callback must stay in the agent's own code, where those calls are steps."""
    function = getattr(function, "__func__", function)
    names = getattr(getattr(function, "__code__", None), "co_names", ())
    named = _named_by(function).values()
    has_parl = any(getattr(v, "__name__", None) in ("parl", "call_tool") for v in named)
    return (has_parl and "call_tool" in names) or any(unwrapped(v) is not v for v in named)


def only_delegates(function: Any, kind: type) -> bool:
    """Whether all that the function does is to run agents, and to build and read values."""
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(function.__code__))).body[0]
    except (AttributeError, OSError, SyntaxError):
        return False
    if not isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef):
        return False
    named = vars(builtins) | _named_by(function)

    def find(node: ast.expr) -> Any:
        if isinstance(node, ast.Attribute) and inspect.ismodule(module := find(node.value)):
            return getattr(module, node.attr, None)
        return named.get(node.id) if isinstance(node, ast.Name) else None

    def is_harmless(node: ast.AST) -> bool:
        match node:
            case ast.Call(ast.Attribute(owner, method)) if method in _RUNS:
                runs = find(owner)
                return isinstance(runs, kind) or getattr(runs, "__name__", None) == "Runner"
            case ast.Call(ast.Attribute(owner)) if isinstance(find(owner), logging.Logger):
                return True
            case ast.Call(ast.Attribute(owner, method)) if method in _READS:
                return find(owner) in (None, json) or isinstance(
                    find(owner), str | dict | BaseModel
                )
            case ast.Await(ast.Call(ast.Attribute(_, method))) if method in _READS:
                return False  # Such as a client's `get`.
            case ast.keyword(name) if name in _UNLOGGED_KEYWORDS:
                return False
            case ast.Call(called):
                return _builds_a_value(find(called))
            case ast.Attribute(ctx=use) | ast.Subscript(ctx=use):
                return isinstance(use, ast.Load)
        return not isinstance(node, ast.Global | ast.Nonlocal | ast.With | ast.AsyncWith)

    return all(is_harmless(node) for line in definition.body for node in ast.walk(line))


def _builds_a_value(called: Any) -> bool:
    is_data = isinstance(called, type) and issubclass(called, BaseModel | Exception)
    return is_data or is_dataclass(called) or any(called is each for each in _BUILT_INS)


def rebound(function: Any, swap: Callable[[Any], Any]) -> Any:
    """A copy of the function, in which each value that it names is `swap(value)`."""
    named = _named_by(function).items()
    return with_values(function, {k: new for k, old in named if (new := swap(old)) is not old})


def with_values(function: Any, values: dict[str, Any]) -> Any:
    code, new = function.__code__, dict(values)
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    closure = tuple(CellType(new.pop(name)) if name in new else cell for name, cell in cells)
    copy = FunctionType(code, function.__globals__ | new, None, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return update_wrapper(copy, function)


def _named_by(function: Any) -> dict[str, Any]:
    if not isinstance(function, FunctionType) or is_of_framework(function):
        return {}
    code, scope = function.__code__, function.__globals__
    named = {name: scope[name] for name in _global_names(code) if name in scope}
    return named | closure_of(function)


def closure_of(function: FunctionType) -> dict[str, Any]:
    named = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            named[name] = cell.cell_contents
    return named


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _global_names(inner)
