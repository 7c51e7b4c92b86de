"""Serializes a value for a path, a query, a header or a form, in the styles of OpenAPI."""

from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from pydantic_core import to_json

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}
_FORM_STYLES = ("form", *_DELIMITERS, "deepObject", "json")
STYLES = {
    "path": ("simple", "label", "matrix", *_DELIMITERS, "json"),
    "header": ("simple", *_DELIMITERS, "json"),
    "query": _FORM_STYLES,
    "body": _FORM_STYLES,
}
"""The styles for each place, the default first. `json` stands for a parameter with JSON `content`.
Swagger 2 adds tabs, and the delimiters in a path or a header."""


def text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # JSON Schema takes 7.0 for an integer, and servers don't.
    return value if isinstance(value, str) else to_json(value).decode()


def escape(value: Any) -> str:
    return quote(text(value), safe="")


def inline(
    name: str, value: Any, style: str, explode: bool, encode: Callable[[Any], str] = escape
) -> str:
    """Serializes a value for a path or a header."""
    if style == "json":
        return encode(to_json(value).decode())
    if explode and isinstance(value, dict):
        items = [f"{encode(key)}={encode(item)}" for key, item in value.items()]
        if style == "matrix":
            return "".join(f";{item}" for item in items)
    else:
        items = [encode(item) for item in _items(value)]
    if style == "label":
        return "." + ("." if explode else ",").join(items)
    if style == "matrix":
        return "".join(
            f";{encode(name)}={item}" for item in (items if explode else [",".join(items)])
        )
    return _delimiter(style, encode).join(items)


def pairs(name: str, value: Any, style: str, explode: bool, in_body: bool) -> list[tuple[str, str]]:
    """Serializes a value for a query or a form. Values are escaped, and `join` escapes keys."""
    if value is None:
        return []
    if style == "json":
        return [(name, escape(to_json(value).decode()))]
    if value == []:
        # In a body, `tags=` empties a list, which would be kept if the field were left out.
        return [(name, "")] if in_body else []
    if style == "deepObject" and isinstance(value, dict | list):
        entries = value.items() if isinstance(value, dict) else enumerate(value)
        return [
            pair
            for key, item in entries
            for pair in pairs(f"{name}[{key}]", item, style, True, in_body)
        ]
    if explode and isinstance(value, dict):
        return [
            pair
            for key, item in value.items()
            for pair in pairs(key, item, "json" if type(item) is dict else style, True, in_body)
        ]
    if explode:
        items = value if isinstance(value, list) else [value]
        return [(name, escape(item)) for item in items if item is not None]
    items = _items(value)
    return [(name, _delimiter(style, escape).join(map(escape, items)))] if items else []


def join(escaped: list[tuple[str, str]]) -> str:
    return "&".join(f"{escape(key)}={value}" for key, value in escaped)


def joined(value: Any, separators: str) -> Any:
    """Nested lists as text, with a separator for each level."""
    if not (separators and isinstance(value, list)):
        return value
    return separators[0].join(text(joined(item, separators[1:])) for item in value)


def _delimiter(style: str, encode: Callable[[Any], str]) -> str:
    return encode(_DELIMITERS[style]) if style in _DELIMITERS else ","


def _items(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [part for pair in value.items() for part in pair]
    return value if isinstance(value, list) else [value]
