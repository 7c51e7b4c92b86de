"""Puts a streamed chat message together from its deltas, whatever fields they have."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

from parl.tool_calls.dialect import Json

# At the top of a delta, text comes in pieces, except for these, which each delta may repeat.
_LABELS = {"role", "name", "id", "type", "channel"}
# In nested objects only these come in pieces. Ids, formats and signatures come whole.
_TEXTS = {"text", "thinking", "summary", "content", "arguments", "transcript", "data", "refusal"}


def merge(deltas: Iterable[Json], top: bool = True) -> Json:
    fields: dict[str, list[Any]] = {}
    for delta in deltas:
        for key, value in delta.items():
            if value is not None:
                fields.setdefault(key, []).append(value)
    return {key: _merge_field(key, values, top) for key, values in fields.items()}


def _merge_field(key: str, values: list[Any], top: bool) -> Any:
    if any(isinstance(value, list) for value in values):
        return _merge_parts(values)
    if all(isinstance(value, dict) for value in values):
        return merge(values, top=False)
    in_pieces = key not in _LABELS and "signature" not in key if top else key in _TEXTS
    if in_pieces and all(isinstance(value, str) for value in values):
        return "".join(values)
    return next((value for value in reversed(values) if value != ""), "")


def _merge_parts(values: list[Any]) -> list[Any]:
    """`content` may be parts in one delta, and plain text in the next."""
    parts: list[Any] = []
    for value in values:
        if isinstance(value, str):
            parts += [{"type": "text", "text": value}] * bool(value)
        else:
            parts += value if isinstance(value, list) else [value]
    merged: list[Any] = []
    for key, group in groupby(parts, _part_key):
        pieces = list(group)
        merged += pieces if key is None else [merge(pieces, top=False)]
    return merged


def _part_key(part: Any) -> tuple[object, ...] | None:
    """The key that the pieces of one part share, or None for a part that comes whole."""
    if not isinstance(part, dict) or "data" in part:
        return None
    is_text = "index" in part or part.keys() & {"text", "thinking", "summary"}
    return (part.get("type"), part.get("index"), part.get("thought")) if is_text else None
