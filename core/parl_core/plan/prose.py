"""Tells a numbered step from prose, and notices prose that was meant as a step."""

import re
from collections.abc import Container, Iterable

from parl_core.model_text.lazy_regex import lazy_regex

from .faults import clip
from .syntax import NAME

ENDINGS = ("join", "finish")

_MARGIN = r"[\s\ufeff\u200b>#*_`+•-]*+"
_NUMBER = rf"{_MARGIN}(?:[Ss]tep\s*+)?([0-9]{{1,9}})[*_]{{0,2}}[.):](?:__)?[\s*`]*+"
_CODE = r"""(?:not\b|[\s(])*(?:[$"'\[]|len\(|(?i:true|false):|-?[0-9.]++\s*+[<>=!]|$)"""
# The list marker of a line that can only be a step. Group 1 is its number.
SURE_STEP = lazy_regex(rf"{_NUMBER}(?={NAME}\(|(?:if|for)\b{_CODE}|for\s++\w++\s++in\s*+[$\[])")
_NUMBERED = lazy_regex(rf"{_NUMBER}(?=({NAME})?(.*))")
# As Chinese and Japanese number a list, or as (2), [2] or "2 - ".
_OTHERWISE_NUMBERED = lazy_regex(
    rf"{_MARGIN}(?:[Ss]tep\s*+|第|步骤\s*+)?[(\uff08\[]?(\d{{1,9}}+)步?[*_]{{0,2}}"
    r"(?:[.):\]、。\uff0e\uff09\uff1a]{1,2}| [-\u2013\u2014] )[\s*`]*+"
    rf"(?=({NAME})\(|(?:if|for)\b{_CODE})"
)
COMMENT = lazy_regex(r"[\s\ufeff]*+#(?!#)")  # Two or more make a heading.
_AFTER_LIST = lazy_regex(rf"\s*+[,;][\s`]*+(?=({NAME})\()")
_NAME_IN_TAGS = lazy_regex(rf"\s*+({NAME})\s*+[<{{\[]")
_ASSIGNED_CALL = lazy_regex(rf"\s*+=\s*+({NAME})\(")
_HEADER_START = lazy_regex(r"\s*+\w*+(?:\s++in?)?\s*+")
_HEADER_CALL = lazy_regex(rf":[\s`]*+{NAME}\(")
_ODD_ARGUMENTS = lazy_regex(r"""[\s`*:]*+(?:$|[{\["'$（]|\w++=)""")  # noqa: RUF001
_CALL = lazy_regex(rf"(?<![\w.\-])({NAME})[*`]*+\(")
_UNNUMBERED = lazy_regex(
    rf"{_MARGIN}(?:(?:Action|Call|Plan|Tool)\s*+\d*+:)?[\s`*]*+(?=({NAME})\((.*))"
)
_MISNUMBERED = lazy_regex(
    rf"{_MARGIN}(?:(?:Action|Call|Plan|Tool)\s*+\d*+:|\$?\w++\s*+=|\(?\d++[\s.):-]*+)?"
    rf"[\s\[`*]*+({NAME})\((.*)"
)
# The punctuation of a list, up to its next JSON object or call, or to its end.
LIST_ITEM = lazy_regex(
    r"[\s\ufeff`,]*+(?:json\b\s*+)?(?:\[TOOL_CALLS\]\s*+)?(?P<opens>\[\s*+)?"
    rf"""(?:(?P<json>(?=\{{\s*+(?:["']|\Z)))|(?P<call>(?={NAME}\((?!s\))))|(?P<closes>\])|\Z)"""
)
_LEADING_HEADER = lazy_regex(rf"{_MARGIN}(?:if|for)\b(?=.*\$)")
_INLINE_STEP = lazy_regex(rf"(?<![\w$.])[0-9]++[.)][\s*`]*+({NAME})\(")
_STRAY_AFTER = lazy_regex(r"\s*+after(?:[\s,]++\$\{?[0-9]++\}?)+\s*+$")
_JSON_CALL = lazy_regex(
    r"""["'](?:name|function|action)["']\s*+:\s*+["']([^"']*+)"""
    r"""|["'](?:tool|tool_name|arguments|args|parameters|action_input)["']\s*+:"""
)


def tool_name(written: str) -> str:
    """A name without the escapes that Markdown puts before underscores."""
    return written.replace("\\_", "_")


def likely_step(text: str, start: int, tools: Container[str]) -> re.Match[str] | None:
    """Like `SURE_STEP`, for a line that needs the catalog or a look further along to tell."""
    head = _NUMBERED.match(text, start)
    if head is None or head[2] is None:
        return None
    if head[2] in ("if", "for"):
        return head if _HEADER_CALL.search(head[3]) else None
    return head if _known(head[2], tools) and head[3].lstrip().startswith("(") else None


def otherwise_numbered_step(text: str, start: int, tools: Container[str]) -> re.Match[str] | None:
    """Like `SURE_STEP`, for a number in a less usual style."""
    head = _OTHERWISE_NUMBERED.match(text, start)
    return head if head and (head[2] is None or _known(head[2], tools)) else None


def names_tool_in_markup(text: str, start: int, tools: Container[str]) -> bool:
    """Whether a tool's name follows a tag, as in <tool>book</tool>, and so is not prose."""
    name = _NAME_IN_TAGS.match(text, start)
    return name is not None and name[1] in tools


def step_after_list(text: str, start: int, tools: Container[str]) -> re.Match[str] | None:
    """Matches the comma before a call that follows a list which was closed too early."""
    head = _AFTER_LIST.match(text, start)
    return head if head and _known(head[1], tools) else None


def unnumbered_step(text: str, start: int, tools: Container[str]) -> re.Match[str] | None:
    """Matches what comes before the call, on a line that begins with an unnumbered call."""
    head = _UNNUMBERED.match(text, start)
    return head if head and (_known(head[1], tools) or _is_all_call(head[2])) else None


def has_json_call(text: str, tools: Container[str]) -> bool:
    return any(found[1] is None or _known(found[1], tools) for found in _JSON_CALL.finditer(text))


def miswritten_step(text: str, tools: Container[str]) -> tuple[str, str] | None:
    """The number and the fault of a numbered line that calls a tool in some other way."""
    head = _NUMBERED.match(text)
    if head is None:
        return None
    if head[2] and _known(head[2], tools) and _ODD_ARGUMENTS.match(head[3]):
        name = head[2]
    elif assigned := _ASSIGNED_CALL.match(head[3]):
        name = clip(assigned[1])
    else:
        name = next((call[1] for call in _CALL.finditer(text) if _known(call[1], tools)), "")
    if not name:
        return None
    return head[1], f"this looks like a step but is not one; write it as {head[1]}. {name}(...)"


def unfinished_step(text: str, tools: Iterable[str]) -> str | None:
    """The number of a last line that stops before the bracket of its call."""
    head = _NUMBERED.match(text)
    if head and head[2] in ("if", "for") and _HEADER_START.fullmatch(head[3]):
        return head[1]
    if head is None or head[3].strip():
        return None
    begun = tool_name(head[2] or "")
    names = (*ENDINGS, "if", "for", *tools)
    return head[1] if any(name.startswith(begun) for name in names) else None


def stray_call(text: str, starts_line: bool, tools: Container[str]) -> str | None:
    """The error for prose that holds a call in a form that is not read, or None."""
    if has_json_call(text, tools):
        return "a call in JSON is inside other text; start it on a line of its own"
    if starts_line:
        call = _MISNUMBERED.match(text)
        if call and (_known(call[1], tools) or _is_all_call(call[2])):
            name = clip(call[1])
            return f"the call to {name} has no usable number; write 1. {name}(...)"
        if _LEADING_HEADER.match(text) and _HEADER_CALL.search(text):
            return "this step has no number; start the line with one, as in 1. if ..."
        if _STRAY_AFTER.match(text):
            return "after is apart from its step; put it right after the closing bracket"
    for step in _INLINE_STEP.finditer(text):
        if _known(step[1], tools):
            return f"the call to {step[1]} is inside other text; give it a line of its own"
    return None


def _is_all_call(arguments: str) -> bool:
    """Whether a line ends with its call, or goes on to another line. "Step(s)" is a word."""
    rest = arguments.rstrip(" \t`*],;")
    return rest != "s)" and (not rest or rest.endswith(")"))


def _known(name: str, tools: Container[str]) -> bool:
    return name in ENDINGS or tool_name(name) in tools
