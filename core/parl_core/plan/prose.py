"""Tells a numbered step from prose, and notices prose that was meant as a step."""

import re
from collections.abc import Container, Iterable

from .faults import clip
from .syntax import NAME

ENDINGS = ("join", "finish")

_MARGIN = r"[\s\ufeff\u200b>#*_`+•-]*+"
_NUMBER = rf"{_MARGIN}(?:[Ss]tep\s*+)?([0-9]{{1,9}})[*_]{{0,2}}[.):](?:__)?[\s*`]*+"
_CODE = r"""(?:not\b|[\s(])*(?:[$"'\[]|len\(|(?i:true|false):|-?[0-9.]++\s*+[<>=!]|$)"""
_STEP = re.compile(rf"{_NUMBER}(?={NAME}\(|(?:if|for)\b{_CODE}|for\s++\w++\s++in\s*+[$\[])")
_NUMBERED = re.compile(rf"{_NUMBER}(?=({NAME})?(.*))")
# As Chinese and Japanese number a list, or as (2), [2] or "2 - ".
_OTHERWISE_NUMBERED = re.compile(
    rf"{_MARGIN}(?:[Ss]tep\s*+|第|步骤\s*+)?[(\uff08\[]?(\d{{1,9}}+)步?[*_]{{0,2}}"
    r"(?:[.):\]、。\uff0e\uff09\uff1a]{1,2}| [-\u2013\u2014] )[\s*`]*+"
    rf"(?=({NAME})\(|(?:if|for)\b{_CODE})"
)
_COMMENT = re.compile(r"[\s\ufeff]*+#(?!#)")  # With more of them it is a heading.
_AFTER_LIST = re.compile(rf"\s*+[,;][\s`]*+(?=({NAME})\()")
_NAME_IN_TAGS = re.compile(rf"\s*+({NAME})\s*+[<{{\[]")
_ASSIGNED_CALL = re.compile(rf"\s*+=\s*+({NAME})\(")
_HEADER_START = re.compile(r"\s*+\w*+(?:\s++in?)?\s*+")
_HEADER_CALL = re.compile(rf":[\s`]*+{NAME}\(")
_ODD_ARGUMENTS = re.compile(r"""[\s`*:]*+(?:$|[{\["'$（]|\w++=)""")  # noqa: RUF001
_CALL = re.compile(rf"(?<![\w.\-])({NAME})[*`]*+\(")
_UNNUMBERED = re.compile(
    rf"{_MARGIN}(?:(?:Action|Call|Plan|Tool)\s*+\d*+:)?[\s`*]*+(?=({NAME})\((.*))"
)
_MISNUMBERED = re.compile(
    rf"{_MARGIN}(?:(?:Action|Call|Plan|Tool)\s*+\d*+:|\$?\w++\s*+=|\(?\d++[\s.):-]*+)?"
    rf"[\s\[`*]*+({NAME})\((.*)"
)
_LIST_ITEM = re.compile(
    r"[\s\ufeff`,]*+(?:json\b\s*+)?(?:\[TOOL_CALLS\]\s*+)?(?P<opens>\[\s*+)?"
    rf"""(?:(?P<json>(?=\{{\s*+(?:["']|\Z)))|(?P<call>(?={NAME}\((?!s\))))|(?P<closes>\])|\Z)"""
)
_LEADING_HEADER = re.compile(rf"{_MARGIN}(?:if|for)\b(?=.*\$)")
_INLINE_STEP = re.compile(rf"(?<![\w$.])[0-9]++[.)][\s*`]*+({NAME})\(")
_STRAY_AFTER = re.compile(r"\s*+after(?:[\s,]++\$\{?[0-9]++\}?)+\s*+$")
_JSON_CALL = re.compile(
    r"""["'](?:name|function|action)["']\s*+:\s*+["']([^"']*+)"""
    r"""|["'](?:tool|tool_name|arguments|args|parameters|action_input)["']\s*+:"""
)


def tool_name(written: str) -> str:
    """A name without the escapes that Markdown puts before underscores."""
    return written.replace("\\_", "_")


def certain_step(text: str, start: int) -> re.Match[str] | None:
    """The list marker of a line that can only be a step. Group 1 is its number."""
    return _STEP.match(text, start)


def likely_step(text: str, start: int, tools: Container[str]) -> re.Match[str] | None:
    """The same, for a line that takes the catalog or a look further along to tell."""
    head = _NUMBERED.match(text, start)
    if head is None or head[2] is None:
        return None
    if head[2] in ("if", "for"):
        return head if _HEADER_CALL.search(head[3]) else None
    return head if _known(head[2], tools) and head[3].lstrip().startswith("(") else None


def otherwise_numbered_step(text: str, start: int, tools: Container[str]) -> re.Match[str] | None:
    """The same, for a number in a less usual style."""
    head = _OTHERWISE_NUMBERED.match(text, start)
    return head if head and (head[2] is None or _known(head[2], tools)) else None


def is_comment(text: str, start: int) -> bool:
    return _COMMENT.match(text, start) is not None


def names_tool_in_markup(text: str, start: int, tools: Container[str]) -> bool:
    """As after the first tag of <tool>book</tool>, which without that tag would look like prose."""
    name = _NAME_IN_TAGS.match(text, start)
    return name is not None and name[1] in tools


def step_after_list(text: str, start: int, tools: Container[str]) -> re.Match[str] | None:
    """The comma before a call that a list was closed too early for."""
    head = _AFTER_LIST.match(text, start)
    return head if head and _known(head[1], tools) else None


def unnumbered_step(text: str, start: int, tools: Container[str]) -> re.Match[str] | None:
    """What comes before the call on a line that begins with one."""
    head = _UNNUMBERED.match(text, start)
    return head if head and (_known(head[1], tools) or _is_all_call(head[2])) else None


def list_item(text: str, start: int) -> re.Match[str] | None:
    """The punctuation of a list, up to its next JSON object or call, or to its end."""
    return _LIST_ITEM.match(text, start)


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
    """What is wrong with prose that holds a call in a form that is not read."""
    if has_json_call(text, tools):
        return "a call in JSON is inside other text; start it on a line of its own"
    if starts_line:
        call = _MISNUMBERED.match(text)
        if call and (_known(call[1], tools) or _is_all_call(call[2])):
            return (
                f"the call to {clip(call[1])} has no usable number; write 1. {clip(call[1])}(...)"
            )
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
