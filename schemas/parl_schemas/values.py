"""Values as they cross the engine: plain JSON, exact or refused."""

import json
import sys
from hashlib import blake2b
from typing import Any

from pydantic_core import PydanticSerializationError, SchemaSerializer, from_json, to_json

from parl_schemas.limits import MAX_NESTING

_ANY = SchemaSerializer({"type": "any"})


class BadValue(ValueError):
    """The message completes the sentence "The value ..."."""


def plain(value: Any, max_bytes: int) -> tuple[Any, int]:
    """A copy of the value as a reader of its JSON will see it, and the size of that JSON."""
    try:
        data = to_json(value, fallback=_convert)
    except (PydanticSerializationError, UnicodeError) as error:
        cause = str(error).removeprefix("Error serializing to JSON: ").removeprefix("TypeError: ")
        raise BadValue(f"is not JSON ({printable(cause, 200)})") from None
    if len(data) > max_bytes:
        raise BadValue(
            f"is {len(data):,} bytes, over the limit of {max_bytes:,} (max_result_bytes)"
        )
    try:
        copy = from_json(data, allow_inf_nan=False)
        if value is not None and b"null" in data:
            # A Pydantic model writes NaN as null, so look at the Python values in it as well.
            unpacked = _ANY.to_python(value, warnings=False)
            again = to_json(unpacked, fallback=_numbers_or_text, bytes_mode="hex")
            from_json(again, allow_inf_nan=False)
    except ValueError:
        raise BadValue(
            "is not JSON: it holds NaN, an infinity, an integer of over 4,300 digits, "
            f"or more than {MAX_NESTING} levels"
        ) from None
    check_nesting(copy, data)
    return copy, len(data)


def _convert(value: Any) -> Any:
    """Serializes a type that Pydantic does not know, or says how to convert it."""
    if is_numpy(value):
        return from_numpy(value)
    methods = [name for name in ("to_dict", "tolist") if hasattr(type(value), name)]
    how = f"call its {methods[0]}()" if methods else "use dicts, lists, text, numbers or models"
    raise TypeError(f"it holds a value of the type {type(value).__name__}; {how}")


def _numbers_or_text(value: Any) -> Any:
    return from_numpy(value) if is_numpy(value) else str(value)


def is_numpy(value: Any) -> bool:
    numpy = sys.modules.get("numpy")  # Not imported: if a NumPy value exists, so does the module.
    return numpy is not None and isinstance(value, numpy.ndarray | numpy.generic)


def from_numpy(value: Any) -> Any:
    """A scalar or an array as Python's own values."""
    dtype = value.dtype
    if dtype.names:
        if value.ndim:
            return list(map(from_numpy, value))
        return {name: value[name] for name in dtype.names}
    # `tolist` would give nanoseconds or months as a bare integer, and a long double as itself.
    if dtype.kind in "mM" and dtype.str.endswith(("[ns]", "[ps]", "[fs]", "[as]")):
        value = value.astype(f"{dtype.kind}8[us]")
    elif dtype.kind == "m" and dtype.str.endswith(("Y]", "M]")):
        raise TypeError("it holds a timedelta64 of months or years; convert that to days")
    elif dtype.char in "gG":
        value = value.astype(float if dtype.kind == "f" else complex)
    return value.tolist()


def check_nesting(value: Any, data: bytes) -> None:
    """Limits a value's depth: records and snapshots add levels, and their reader stops at 200."""
    if data.count(b"[") + data.count(b"{") <= MAX_NESTING:
        return
    level = [value]
    for _ in range(MAX_NESTING + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return
        level = [x for item in containers for x in (item.values() if type(item) is dict else item)]
    raise BadValue(f"is nested more than {MAX_NESTING} levels deep")


def printable(text: str, limit: int = 2000) -> str:
    """Outside text, such as an exception's message, made short and safe to put in a record."""
    return escape_surrogates(text if len(text) <= limit else text[:limit] + "...")


def escape_surrogates(text: str) -> str:
    """Escapes lone surrogates, which UTF-8 can't carry. The plan parser then reports their line."""
    return text.encode(errors="backslashreplace").decode()


def digest(value: Any) -> str:
    """A short hash of a JSON value. The order of keys affects it."""
    return blake2b(to_json(value), digest_size=10).hexdigest()


def canonical_digest(value: Any) -> str:
    """A short hash of a JSON value that ignores the order of keys."""
    return digest(json.dumps(value, sort_keys=True))
