"""Format 2 of a record or a snapshot, which stores a value once however many steps use it.

It is format 1 with `"v": 2`, and with null in place of each repeat of a value. The key `copies`
lists pairs of paths: to the repeat, and to the first use. A run's answer is always written whole.
"""

from collections.abc import Callable, Iterator
from copy import copy
from functools import reduce
from operator import getitem
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json, to_json

PACKED = b'{"v":2,'
MIN_SHARED_BYTES = 256  # A smaller value costs less than its pair of paths.

# The fields that hold values, and those that lead to them. `answer` is first, so it stays whole.
_VALUES = ("answer", "output", "args")
_HOLDERS = ("run", "calls", "steps", "children", "superseded", "handover", "undoable", "reuse")
_MAX_PARTS = 4096  # The parts of one value that are searched, so that a huge result packs fast.

_Path = tuple[str | int, ...]


def pack(record: Any, dump: Callable[[Any], bytes]) -> bytes:
    """Serializes a record without its repeats. `dump` writes format 1, and must accept any None."""
    finder = _RepeatFinder()
    data = dump(finder.holder(record, ()))
    if not finder.copies:
        return data
    return b'%s"copies":%s%s' % (PACKED, to_json(finder.copies), data.removeprefix(b'{"v":1'))


def unpack(data: bytes) -> dict[str, Any]:
    """Parses packed bytes into format 1, in which repeats share one object. Raises `ValueError`."""
    record: dict[str, Any] = from_json(data)
    try:
        for (*parent, last), source in record.pop("copies"):
            reduce(getitem, parent, record)[last] = reduce(getitem, source, record)
    except (LookupError, TypeError):
        raise ValueError("v: format 2 needs copies, a list of pairs of paths") from None
    return record | {"v": 1}


class _RepeatFinder:
    """Walks a record. Each method returns its node, or a shallow copy with the repeats nulled."""

    def __init__(self) -> None:
        self.copies: list[tuple[_Path, _Path]] = []
        self._first: dict[str | int, _Path] = {}  # The first use, by a string or a container's id.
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
