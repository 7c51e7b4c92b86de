"""Format 2 of a record or a snapshot, which stores a value once however many steps use it.

It is format 1 with `"v": 2`, and with each further use of a value left out. The key `copies` lists
pairs of paths: where a value was left out, and where it is. A run's answer is always whole.
"""

from collections.abc import Callable, Iterator
from copy import copy
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json, to_json

PACKED = b'{"v":2,'
MIN_SHARED_BYTES = 256  # A smaller value costs less than its pair of paths.

# The fields that lead to values, and those that are values. The answer goes first.
_VALUES = ("answer", "output", "args")
_HOLDERS = ("run", "calls", "steps", "children", "superseded", "handover", "undoable", "reuse")
_MAX_PARTS = 4096  # That are looked at, so that packing a huge result costs little.

_Path = tuple[str | int, ...]


def pack(record: Any, dump: Callable[[Any], bytes]) -> bytes:
    """`dump` writes format 1, and must let None stand in any field."""
    finder = _RepeatFinder()
    data = dump(finder.holder(record, ()))
    if not finder.copies:
        return data
    return b'%s"copies":%s%s' % (PACKED, to_json(finder.copies), data.removeprefix(b'{"v":1'))


def unpack(data: bytes) -> dict[str, Any]:
    """Format 1, parsed. The uses of a value are one object again. Raises `ValueError`."""
    record: dict[str, Any] = from_json(data)
    try:
        for (*parent, last), source in record.pop("copies"):
            _at(record, parent)[last] = _at(record, source)
    except (LookupError, TypeError):
        raise ValueError("v: format 2 needs copies, a list of pairs of paths") from None
    return record | {"v": 1}


def _at(value: Any, path: list[str | int]) -> Any:
    for part in path:
        value = value[part]
    return value


class _RepeatFinder:
    """Gives back what it is given, or a shallow copy of that without the repeats."""

    def __init__(self) -> None:
        self.copies: list[tuple[_Path, _Path]] = []
        self._first: dict[str | int, _Path] = {}  # By a text itself, or a container's identity.
        self._is_large: dict[int, bool] = {}
        self._parts_left = 0

    def holder(self, node: Any, path: _Path) -> Any:
        if isinstance(node, dict | list):
            return _mapped(node, path, self.holder)
        changed = node
        fields = vars(node) if isinstance(node, BaseModel) else getattr(node, "__slots__", ())
        for name in (*_VALUES, *_HOLDERS, "journal"):
            if name not in fields or not (old := getattr(node, name)):
                continue
            known = len(self.copies)
            if name == "journal":
                new = _mapped(old, (*path, name), self._whole_value)
            else:
                new = (self.holder if name in _HOLDERS else self._whole_value)(old, (*path, name))
            if name == "answer":
                del self.copies[known:]
            elif new is not old:
                changed = copy(node) if changed is node else changed
                setattr(changed, name, new)
        return changed

    def _whole_value(self, value: Any, path: _Path) -> Any:
        self._parts_left = _MAX_PARTS
        return self._value(value, path)

    def _value(self, value: Any, path: _Path) -> Any:
        is_container = isinstance(value, dict | list | tuple)
        if not is_container and not (isinstance(value, str) and len(value) >= MIN_SHARED_BYTES):
            return value
        first = self._first.setdefault(id(value) if is_container else value, path)
        if first is path:
            if not is_container or len(value) > self._parts_left:
                return value
            self._parts_left -= len(value)
            return _mapped(value, path, self._value)
        if is_container and id(value) not in self._is_large:
            self._is_large[id(value)] = len(to_json(value)) >= MIN_SHARED_BYTES
        if is_container and not self._is_large[id(value)]:
            return value
        self.copies.append((path, first))
        return None


def _mapped(container: Any, path: _Path, change: Callable[[Any, _Path], Any]) -> Any:
    is_dict = isinstance(container, dict)
    items: Iterator[tuple[Any, Any]] = iter(container.items()) if is_dict else enumerate(container)
    changes = {
        key: new
        for key, old in items
        if (new := change(old, (*path, str(key) if is_dict else key))) is not old
    }
    if not changes:
        return container
    if is_dict:
        return container | changes
    return type(container)(changes.get(index, old) for index, old in enumerate(container))
