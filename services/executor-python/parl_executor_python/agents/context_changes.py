"""What a step changes in a framework agent's dependencies or context, as JSON for the log.

A replay does not run the step, so it repeats those changes instead. Only what changed is logged, so
a key beside a counter stays out, and a list that grows is not logged again.
"""

import re
import sys
from bisect import insort
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any, NamedTuple

from pydantic import BaseModel

from parl_executor_python.agents import recording
from parl_executor_python.agents.failures import libraries

_KEY_NAME = re.compile(r"api_?key|secret|password|authorization|credential|token$", re.IGNORECASE)
_MAX_DEPTH = 8

_Path = tuple[str, ...]


class Snapshot(NamedTuple):
    value: Any
    parts: "dict[str, Snapshot] | None"
    json: Any = None
    """Of a value that has no parts."""


class ContextChanges:
    def __init__(self, context: Any, twin: Any = None) -> None:
        """`twin` is a second context from the function that made this one. What the two share
        belongs to the process and not to the run, and a replay gets the keys from that function."""
        self.context = context
        self.keys: dict[_Path, str] = {}
        self._shared: dict[int, Any] = {}  # By id.
        self._made: list[tuple[int, list[Any]]] = []  # In the order in which the steps ended.
        if twin is not None:
            self._compare(context, twin, ())

    def _compare(self, value: Any, twin: Any, path: _Path) -> None:
        parts = _parts(value, path)
        if value is twin and (parts is not None or isinstance(value, list | set | dict)):
            self._shared[id(value)] = value
        others = _parts(twin, path) or {}
        for name, part in (parts or {}).items():
            if part and isinstance(part, str) and _KEY_NAME.search(name):
                self.keys[*path, name] = part
            elif len(path) < 2 or value is not twin:  # What is shared may be a whole database.
                self._compare(part, others.get(name), (*path, name))

    def snapshot(self) -> Snapshot | None:
        return self._snapshot(self.context, ())

    def _snapshot(self, value: Any, path: _Path) -> Snapshot | None:
        """None for what is not logged, such as a client."""
        if id(value) in self._shared or path in self.keys:
            return None
        if (parts := _parts(value, path)) is not None:
            each = ((name, self._snapshot(part, (*path, name))) for name, part in parts.items())
            return Snapshot(value, {name: part for name, part in each if part is not None})
        with suppress(TypeError, ValueError, RecursionError):
            return Snapshot(value, None, recording.dump(value))
        return None

    def since(self, before: Snapshot | None) -> dict[str, Any] | None:
        after = self.snapshot()
        if before is None or after is None or not (changes := list(_changes(before, after, ()))):
            return None
        self._made.append((order := self._made[-1][0] + 1 if self._made else 0, changes))
        return {"order": order, "changes": changes}

    def repeat(self, logged: dict[str, Any]) -> None:
        """Steps that ran together may be logged in another order than they ended in."""
        insort(self._made, (logged["order"], logged["changes"]), key=lambda made: made[0])
        for order, changes in self._made:
            for change in changes if order >= logged["order"] else ():
                with suppress(LookupError, AttributeError, TypeError):  # The class has changed.
                    _apply(self.context, change)


def _parts(value: Any, path: _Path) -> dict[str, Any] | None:
    """A dict's items or an object's fields. A library's object, such as a client, has none."""
    if len(path) >= _MAX_DEPTH or isinstance(value, type):
        return None
    if isinstance(value, dict):
        return value if all(type(name) is str for name in value) else None
    if path and not (is_dataclass(value) or isinstance(value, BaseModel) or _is_own(value)):
        return None
    names = getattr(value, "__dict__", None) or getattr(value, "__slots__", ())
    return {name: getattr(value, name, None) for name in list(names)} or None


def _is_own(value: Any) -> bool:
    file = getattr(sys.modules.get(type(value).__module__), "__file__", None)
    is_plain = not isinstance(value, (list, tuple, set, *recording.TYPED))
    return is_plain and file is not None and not file.startswith(libraries())


def _changes(before: Snapshot | None, after: Snapshot, path: _Path) -> Iterator[dict[str, Any]]:
    if before is not None and type(before.value) is type(after.value):
        if before.parts is not None and after.parts is not None:
            for name in sorted(before.parts.keys() - (_parts(after.value, path) or {}).keys()):
                yield {"path": [*path, name]}
            for name, part in after.parts.items():
                yield from _changes(before.parts.get(name), part, (*path, name))
            return
        if before.parts is after.parts and before.json == after.json:
            return
        if isinstance(after.value, list):
            pairs = enumerate(zip(before.json, after.json, strict=False))
            shorter = min(len(before.json), len(after.json))
            start = next((n for n, (old, new) in pairs if old != new), shorter)
            yield {"path": list(path), "start": start, "value": after.json[start:]}
            return
    with suppress(TypeError, ValueError, RecursionError):
        yield {"path": list(path), "value": recording.dump(after.value)}


def _apply(owner: Any, change: dict[str, Any]) -> None:
    path, value = change["path"], recording.load(change.get("value"))
    for name in path if "start" in change else path[:-1]:
        owner = owner[name] if isinstance(owner, dict) else getattr(owner, name)
    if "start" in change:
        owner[change["start"] :] = value
    elif "value" not in change:
        del (owner if isinstance(owner, dict) else vars(owner))[path[-1]]
    elif isinstance(owner, dict):
        owner[path[-1]] = value
    else:  # The class may be frozen, and the step have put a new object in this one's place.
        object.__setattr__(owner, path[-1], value)
