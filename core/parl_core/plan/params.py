"""Puts a request's `params` into the steps that name them, after parsing, so that a value is never
read as plan text. Parsing then does not depend on the values, and a plan is parsed only once."""

from collections.abc import Hashable, Mapping
from typing import Any

from pydantic_core import to_json

from parl_schemas.limits import Limits
from parl_schemas.tools import ToolSpec

from .binding import check_argument
from .faults import Fault, clip
from .items import LEAVES, Expr, PlanEnd, PlanError, PlanItem, PlanStep, leaves
from .parser import close, feed
from .render import path_text
from .state import ParserState

_MAX_PLANS, _MAX_CHARS = 256, 20_000

ParsedItem = tuple[PlanItem, list[str]]
"""With the names of its arguments that hold a param."""

_parsed: dict[Hashable, list[ParsedItem]] = {}


def parse_once(
    state: ParserState, text: str, tools: Mapping[str, ToolSpec], limits: Limits, key: Hashable
) -> list[ParsedItem]:
    """The items of a whole plan, which the caller must not change. `key` stands for the tools and
    the limits. `state` is a new one, and is left so."""
    key = key, text, state.rules, state.params
    if (parsed := _parsed.get(key)) is None:
        state = ParserState(rules=state.rules, params=state.params)
        items = feed(state, text, tools, limits)
        items += close(state, tools, limits, [item for item in items if type(item) is PlanStep])
        parsed = find_params(items)
        if len(_parsed) >= _MAX_PLANS:
            _parsed.clear()
        if len(text) <= _MAX_CHARS:
            _parsed[key] = parsed
    return parsed


def find_params(items: list[PlanItem]) -> list[ParsedItem]:
    return [
        (item, [name for name, expr in item.args.items() if leaves(("param",), [expr])])
        if type(item) is PlanStep
        else (item, [])
        for item in items
    ]


def with_params(
    item: PlanItem, names: list[str], params: dict[str, Any], tools: Mapping[str, ToolSpec]
) -> PlanItem:
    """Gives a `PlanError` if a value doesn't fit its place."""
    try:
        if type(item) is PlanEnd and item.value is not None:
            return PlanEnd(item.line, _filled(item.value, params))
        if type(item) is not PlanStep:
            return item
        args = item.args.copy()
        for name in names:
            args[name] = _filled(args[name], params)
            check_argument(tools[item.tool], name, args[name])
        condition = item.condition and _filled(item.condition, params)
        loop = item.loop and _filled(item.loop, params)
        if loop and loop[0] == "lit" and not isinstance(loop[1], list):
            raise Fault("for goes over a list; give its param one")
    except Fault as fault:
        return PlanError(item.line, str(fault))
    return PlanStep(
        item.id, item.number, item.line, item.tool, args, condition, loop, item.after, item.nested
    )


def _filled(expr: Expr, params: dict[str, Any]) -> Expr:
    kind = expr[0]
    if kind == "param":
        return ["lit", _part(params, expr[1], expr[2]) if expr[2] else params[expr[1]]]
    if kind in LEAVES:
        return expr
    if kind == "dict":
        return [kind, {key: _filled(part, params) for key, part in expr[1].items()}]
    start = 2 if kind == "compare" else 1
    parts = [_filled(part, params) for part in expr[start:]]
    return [*expr[:start], *(map(_as_text, parts) if kind == "text" else parts)]


def _as_text(part: Expr) -> Expr:
    is_text = part[0] != "lit" or isinstance(part[1], str)
    return part if is_text else ["lit", to_json(part[1]).decode()]


def _part(params: dict[str, Any], name: str, path: list[str | int]) -> Any:
    value = params[name]
    for key in path:
        try:
            if not isinstance(value, dict | list):
                raise TypeError
            value = value[str(key)] if isinstance(value, dict) else value[key]  # type: ignore[index]
        except (LookupError, TypeError):
            raise Fault(f"the param {name} has no {clip(path_text(path))}") from None
    return value
