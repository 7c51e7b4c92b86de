"""Allows for code that the look-ahead skips, so that all that it still knows is true.

What the code may assign becomes pending. So does what it may change in place, if that has no other
name. If it may do anything more than that, the look-ahead gives up, which only costs time.
"""

import ast
import math
import re
import sys
from collections import ChainMap, Counter, OrderedDict, defaultdict
from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import is_dataclass
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import partial
from types import BuiltinFunctionType, FrameType, FunctionType, ModuleType
from typing import Any

from parl_agent.programs.effects import Effects
from parl_agent.programs.execution import Execution, Tool, sleep
from parl_agent.programs.guarding import Guarder
from parl_agent.programs.pending import MUTABLE, Pending, owned
from parl_agent.programs.syntax import FILE
from parl_agent.programs.tools import Record

_IMMUTABLE = {type(None), bool, int, float, str, bytes, range, Decimal, re.Pattern}
_IMMUTABLE |= {date, datetime, time, timedelta, timezone}
_DATA = _IMMUTABLE | {*MUTABLE, tuple, frozenset, Record, Counter, OrderedDict, defaultdict}
_PURE_MODULES = """
    asyncio builtins collections copy datetime decimal fractions functools itertools json math
    logging operator _operator pprint re statistics string textwrap time parl_agent.errors
    parl_agent.programs.execution
"""
_PURE = frozenset(_PURE_MODULES.split())
_FUNCTION_WORK = 10
_IMPURE_NAMES = {"exec", "eval", "globals", "locals", "vars", "getattr", "setattr", "delattr"}


class Scope:
    """The variables of a frame. Python 3.13 and later let a function's be changed."""

    def __init__(self, frame: FrameType) -> None:
        code = frame.f_code
        self._own = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
        self._own = set() if code.co_name == "<module>" else self._own
        self._frame = frame

    def holder(self, name: str) -> MutableMapping[str, Any]:
        return self._frame.f_locals if name in self._own else self._frame.f_globals

    def values(self, names: Mapping[str, None]) -> dict[str, Any]:
        return {name: holder[name] for name in names if name in (holder := self.holder(name))}


def values_seen_by(function: Any, names: Mapping[str, None]) -> dict[str, Any]:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    values = {}
    for name in names:
        try:
            values[name] = (
                cells[name].cell_contents if name in cells else function.__globals__[name]
            )
        except (KeyError, ValueError):
            continue
    return values


class Skipper:
    def __init__(
        self,
        execution: Execution,
        guarder: Guarder,
        on_write: Callable[[], None],
        count_work: Callable[[int], object],
    ) -> None:
        self._execution = execution
        self._guarder = guarder
        self._on_write, self._count_work = on_write, count_work
        self._harmless: set[object] = set()  # The functions that are being looked into.
        self._effects: dict[ast.AST, Effects] = {}  # Of functions.

    def allow_for_calls(self, effects: Effects, values: Mapping[str, Any]) -> None:
        """`values` are those of the variables that the code reads."""
        if not self._only_uses_data(effects, values):
            self._execution.abandon()

    def allow_for_changes(self, effects: Effects, scope: Scope) -> None:
        for name, level in effects.changed.items():
            holder = scope.holder(name)
            levels = _levels_owned(holder, name)
            if levels <= level:
                self._execution.abandon()
            holder[name] = Pending(min(levels, effects.shared.get(name, levels)))
        for name in effects.assigned:
            scope.holder(name)[name] = Pending(name in effects.changed)

    def _only_uses_data(self, effects: Effects, values: Mapping[str, Any]) -> bool:
        if effects.is_opaque or not effects.methods.isdisjoint(self._guarder.method_names):
            return False
        seen = ChainMap(dict(values), self._execution.builtins)
        if any(type(seen.get(name)) is Pending for name in effects.called):
            return False
        return all(self._is_harmless(seen.get(name)) for name in effects.read)

    def _is_harmless(self, value: Any) -> bool:
        """Whether code that has this value can only compute with it, or call a tool."""
        kind = type(value)
        if kind in _DATA or kind is Pending or isinstance(value, BaseException):
            return True
        if kind is Tool:
            if value.spec.kind == "ordered":
                self._on_write()
            return True
        if kind is partial:
            return any(function in (print, min, max) for function in (value.func, *value.args))
        if kind is ModuleType:
            return value.__name__ in _PURE
        if kind is FunctionType and value.__code__.co_filename == FILE:
            return self._is_harmless_function(value)
        if kind.__module__ == "logging" or (kind is type and is_dataclass(value)):
            return not self._guarder.method_names or kind is not type
        if kind not in (type, FunctionType, BuiltinFunctionType) or value is sleep:
            return False
        return value.__module__ in _PURE and value.__name__ not in _IMPURE_NAMES

    def _is_harmless_function(self, function: FunctionType) -> bool:
        if function in self._harmless:
            return True
        self._harmless.add(function)
        trees = self._guarder.functions.get(function.__code__.co_firstlineno, ())
        is_harmless = bool(trees) and all(self._keeps_to_itself(function, tree) for tree in trees)
        self._harmless.remove(function)
        return is_harmless

    def _keeps_to_itself(self, function: FunctionType, tree: ast.FunctionDef | ast.Lambda) -> bool:
        self._count_work(_FUNCTION_WORK)
        if (effects := self._effects.get(tree)) is None:
            body = tree.body if isinstance(tree.body, list) else [tree.body]
            effects = Effects([tree.args, *body], self._guarder.tools, absorbs="return")
            self._effects[tree] = effects
        if effects.jumps or effects.reaches_out or effects.changed.keys() - effects.assigned.keys():
            return False
        return self._only_uses_data(effects, values_seen_by(function, effects.read))


def _levels_owned(holder: MutableMapping[str, Any], name: str) -> float:
    """How many levels of the variable's value nothing else refers to."""
    value: Any = holder.get(name)
    if type(value) is Pending:
        return owned(value)
    if type(value) in _IMMUTABLE:
        return math.inf
    # Each count is set against that of an object which is held in just the same way.
    other_holder = [object()]
    unshared = other_holder[0]
    if type(value) not in _DATA or sys.getrefcount(value) > sys.getrefcount(unshared):
        return 0
    parts = value.values() if isinstance(value, dict) else value
    del unshared
    [alone] = map(sys.getrefcount, other_holder)
    counts = [*map(sys.getrefcount, parts)]
    mutable = [n for n, part in zip(counts, parts, strict=True) if type(part) not in _IMMUTABLE]
    return math.inf if not mutable else 2 if max(mutable) <= alone else 1
