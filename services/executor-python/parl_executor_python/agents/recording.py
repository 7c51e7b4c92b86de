"""Python values and exceptions as JSON for the log, and back again with their types.

A type is stored by name, and found only among the modules that are already imported.
"""

import sys
from contextlib import suppress
from dataclasses import is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache, reduce
from pathlib import PurePath
from typing import Any, cast
from uuid import UUID

from pydantic import BaseModel, PydanticUserError, TypeAdapter
from pydantic_core import to_json, to_jsonable_python

from parl_schemas.errors import describe_error
from parl_schemas.values import printable

_TYPE = "$type"
_SCALARS = (str, int, float, bool, type(None))
TYPED = (BaseModel, Enum, date, time, timedelta, Decimal, UUID, PurePath)
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset, "dict": dict}
_adapter = lru_cache(512)(TypeAdapter)


def dump(value: Any) -> Any:
    """Raises TypeError or ValueError for a value that has no JSON."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, list):
        return [dump(item) for item in value]
    if isinstance(value, dict):
        if _TYPE not in value and all(type(key) is str for key in value):
            return {key: dump(item) for key, item in value.items()}
        return {_TYPE: "dict", "value": [[dump(key), dump(item)] for key, item in value.items()]}
    if isinstance(value, tuple | set | frozenset):
        kind = next(name for name, base in _COLLECTIONS.items() if isinstance(value, base))
        return {_TYPE: kind, "value": [dump(item) for item in value]}
    if isinstance(value, TYPED) or is_dataclass(value):
        return {_TYPE: _name_of(type(value)), "value": to_jsonable_python(value, by_alias=True)}
    raise TypeError(f"a value of the type {type(value).__name__} can't be logged as JSON")


def load(value: Any) -> Any:
    """A value whose class is gone, or is local to a function, stays JSON."""
    if isinstance(value, list):
        return [load(item) for item in value]
    if not isinstance(value, dict):
        return value
    if _TYPE not in value:
        return {key: load(item) for key, item in value.items()}
    if value[_TYPE] in _COLLECTIONS:
        return _COLLECTIONS[value[_TYPE]](load(value["value"]))
    if (kind := _class_named(value[_TYPE])) is not None:
        with suppress(PydanticUserError):
            return _adapter(kind).validate_json(to_json(value["value"]), by_name=True)
    return value["value"]


def dump_error(error: Exception) -> dict[str, Any]:
    """Of its attributes only numbers and text are kept, such as a status code."""
    fields = {k: v if type(v) in _SCALARS else None for k, v in vars(error).items()}
    return {
        "classes": [_name_of(kind) for kind in type(error).__mro__[:-2]],
        "text": printable(describe_error(error).partition(": ")[2]),
        "fields": {
            name: printable(value) if isinstance(value, str) else value
            for name, value in fields.items()
            if not name.startswith("__")
        },
    }


def load_error(dumped: dict[str, Any] | None) -> Exception | None:
    """An exception that the same `except` catches, and that has the same text."""
    for kind in map(_class_named, dumped["classes"] if dumped else ()):
        if dumped and kind is not None and issubclass(kind, Exception):
            with suppress(TypeError):  # Such as a group, which can't be made without its members.
                stand_in = _stand_in(cast("Any", kind))
                error: Exception = stand_in.__new__(stand_in)
                error.args = (dumped["text"],)
                vars(error).update(dumped["fields"])
                return error
    return None


@lru_cache(512)
def _stand_in(kind: type) -> Any:
    """Its own `__init__` and `__str__` may need what the log lacks."""
    return type(kind.__name__, (kind,), {"__str__": lambda self: self.args[0]})


def _name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _class_named(name: str) -> type | None:
    module, _, path = name.partition(":")
    found: Any = reduce(
        lambda owner, part: getattr(owner, part, None), path.split("."), sys.modules.get(module)
    )
    return found if isinstance(found, type) else None
