"""An operation's arguments, and the names by which plans and models give them."""

import re
from dataclasses import dataclass, replace
from typing import Any
from zlib import crc32

from parl_executor_http.endpoint import Slot
from parl_executor_http.openapi.document import identifier

_NAME_CHARS = 64  # Providers refuse a longer property.
# Longest first. Dropping the operator would turn one filter into another: date< into date.
_OPERATORS = {
    "<=": "lte",
    ">=": "gte",
    "!=": "ne",
    "<>": "ne",
    "<": "lt",
    ">": "gt",
    "!": "not",
    "~": "like",
}
_OPERATOR = re.compile("|".join(_OPERATORS))


@dataclass(frozen=True, slots=True)
class Argument:
    slot: Slot
    rules: Any
    required: bool


def by_name(arguments: list[Argument]) -> dict[str, Argument]:
    """Gives each argument a unique, legal name. The required arguments come first."""
    real = {(each.slot.place, each.slot.name) for each in arguments}
    named: dict[str, Argument] = {}
    for argument in arguments:
        slot = argument.slot
        name = wanted = _sanitized(slot.name)
        # A changed name never takes another parameter's real name, whichever is listed first.
        while _shortened(name) in named or (name != slot.name and (slot.place, name) in real):
            name += f"_{slot.place.removeprefix('whole_')}"
        name, rules = _shortened(name), argument.rules
        if name != wanted != slot.name or len(wanted) > _NAME_CHARS:
            rules = _with_real_name(rules, slot.name)
        named[name] = Argument(replace(slot, argument=name), rules, argument.required)
    return dict(sorted(named.items(), key=lambda item: not item[1].required))


def _sanitized(name: str) -> str:
    return identifier(_OPERATOR.sub(lambda found: f" {_OPERATORS[found[0]]} ", name)) or "value"


def _shortened(name: str) -> str:
    if len(name) <= _NAME_CHARS:
        return name
    return f"{name[: _NAME_CHARS - 9]}_{crc32(name.encode()):08x}"


def _with_real_name(rules: Any, name: str) -> dict[str, Any]:
    """Tells a model the real name, where the argument's name no longer identifies it."""
    schema: dict[str, Any] = rules if isinstance(rules, dict) else {}
    return schema | {"description": f"Sent as {name}. {schema.get('description') or ''}"}
