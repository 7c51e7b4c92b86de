"""Finds whatever looks like a call to an offered tool in text that no step was read from.

A model may only be talking about a call that it does make, so each mention is compared with the
real calls. A mention that matches none of them is a call that would be lost.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from parl_core.model_text.lazy_regex import lazy_regex
from parl_schemas.tools import ToolSpec

_LOOKAHEAD = 240  # Characters after a name that are looked at.
_WORD = lazy_regex(r"[\w.\-]++")
_AROUND_NAME = lazy_regex(
    r"\A[\W\d_]*+(?:(?:functions?|tools?|default_api|api)\.)?|(?:\.(?:call|run|invoke))?[.\-]*+\Z"
)
_LETTER = lazy_regex(r"[^\W\d_]")
_KEY = r"(?:tool|function|func|action|call|invoke|recipient)"
# Markup right before a tool's name, which shows that the name is a call.
_MARKUP_BEFORE = lazy_regex(
    rf"""(?:[<\[][^<>\[\]\s]{{0,12}}?(?:{_KEY}|python_tag)[^<>\[\]\n]{{0,24}}?[=>\]]"""
    r"""|<name>|\bto=|>>>|\bcall:)\s*+["']?\Z""",
    re.IGNORECASE,
)
_KEY_BEFORE = lazy_regex(rf"""\b{_KEY}\w{{0,8}}+["'*]{{0,2}}\s*+[:=][\s"'`*]*+\Z""", re.IGNORECASE)
_NAME_BEFORE = lazy_regex(r"""\bname["']?\s*+[:=]\s*+["']?\Z""")
_ARGUMENTS_KEY = lazy_regex(
    r"\b(?:arguments|args|parameters|params|(?i:action[_ ]input))\W?\s*+[:=]"
)
_VALUE_ENDS = lazy_regex(r"""["'`*]*+[ \t]*+(?:[\n,}\[]|\Z)""")
_BRACKET = lazy_regex(r"""[*`]*+(?:[(\uff08](?!s\))| \((?=["'$]|\w++=))""")
_FIRST_KEY = lazy_regex(
    r"""["'`*]*+(?:\s*+:?\s*+(?:```\w*+\s*+)?\[?\s*+\{\s*+["']?([\w\-]*+)"""
    r"""|\s++(?:with\s++)?`?(?:--([\w\-]++)|([\w\-]++)\s?=))"""
)
_IN_TAG = lazy_regex(r">\s*+(?:<([\w\-]++)|\{|</|\Z)|\s++([\w\-]++)=|\s*+/>")
_TOKEN = lazy_regex(
    r"""(?:["\u201c]((?:[^"\u201d\\\n]|\\.)*)["\u201d]|(?<!\w)'([^'\n]*+)'"""
    r"""|(?<![\w$.\[])(-?\d++(?:\.\d++)?)(?!\w))(\s*+:)?|["(){}\n\uff09]"""
)
# The middle of a call, whose start was not recognised.
_FRAGMENT = lazy_regex(
    r"<arg_key>|<parameter(?:=| name=)|\[ARGS\]|<\|tool_call_argument_begin\|>|tool▁sep"
    r"|DSML[|\uff5c]{1,2} ?parameter|<\|open\|>argument|(?m:^)Action Input:"
)


@dataclass(slots=True)
class Mention:
    """Text that looks like a call."""

    tool: str  # Empty for a piece of markup that names none.
    values: list[str] = field(default_factory=list)  # The strings and numbers among its arguments.
    is_certain: bool = False  # Written as an actual call, not as talk about one.
    is_vague: bool = False  # Has no real arguments, as in `book(room)`.
    line: int = 0
    in_comment: bool = False


def find_mentions(text: str, tools: Mapping[str, ToolSpec]) -> Iterator[Mention]:
    text = text.replace("\\_", "_")
    for word in _WORD.finditer(text):
        name = word[0] if word[0] in tools else _tool_in(word[0], tools)
        if name:
            start = word.start() + word[0].rfind(name)
            before = text[max(word.start() - 48, 0) : start]
            end = start + len(name) if word[0].endswith((".", "-")) else word.end()
            if mention := _read(tools[name], before, text[end : end + _LOOKAHEAD]):
                yield mention
    if tools and _FRAGMENT.search(text):
        yield Mention("", is_certain=True)


def unmade(mentions: Iterable[Mention], calls: Iterable[tuple[str, Any]]) -> Iterator[Mention]:
    """The mentions that match none of `calls`, which are pairs of a tool's name and arguments."""
    mentions = list(mentions)
    named = {mention.tool for mention in mentions if not mention.is_certain}
    made: dict[str, set[frozenset[str]]] = defaultdict(set)
    for tool, arguments in calls if named else ():
        if tool in named:
            made[tool].add(frozenset(_leaves(arguments)))
    for mention in mentions:
        if mention.is_certain or not any(
            call.issuperset(mention.values) for call in made[mention.tool]
        ):
            yield mention


def _tool_in(word: str, tools: Mapping[str, ToolSpec]) -> str | None:
    """The tool named inside a longer word: `functions.book`, or Chinese text with no spaces."""
    if word.isascii():
        if word.isalpha() or len(word) > _LOOKAHEAD:
            return None
        return name if (name := _AROUND_NAME.sub("", word)) in tools else None
    word = word[-_LOOKAHEAD:]
    ends = (word[at + 1 :] for at, letter in enumerate(word) if not letter.isascii())
    return next((end for end in ends if end in tools), None)


def _read(spec: ToolSpec, before: str, after: str) -> Mention | None:
    name, parameters = spec.name, spec.parameters.get("properties") or {}
    if _MARKUP_BEFORE.search(before):
        return Mention(name, is_certain=True)
    if before.endswith("<"):
        tag = _IN_TAG.match(after)
        is_call = tag and (tag[1] or tag[2]) in (None, *parameters)
        return Mention(name, is_certain=True) if is_call else None
    if bracket := _BRACKET.match(after):
        values, end = _values(after, bracket.end())
        is_bare = after[bracket.end() : end].strip(" )") == ""
        vague = not values and not (is_bare and not spec.parameters.get("required"))
        return Mention(name, values, is_vague=vague and "$" not in after[:end])
    first = _FIRST_KEY.match(after)
    if first and (key := first[first.lastindex or 0]) in ("", *parameters):
        values, _ = _values(after, first.start(first.lastindex or 0) - 1)
        return Mention(name, values[:1], is_vague=not key and bool(parameters))
    if _VALUE_ENDS.match(after):
        is_keyed = _KEY_BEFORE.search(before)
        if (is_keyed or _NAME_BEFORE.search(before)) and _ARGUMENTS_KEY.search(before + after):
            return Mention(name, is_certain=True)
        on_its_line = before.rpartition("\n")[2] + after.partition("\n")[0]
        if is_keyed or not _LETTER.search(on_its_line.replace("name:", "", 1)):
            heads_arguments = on_its_line.strip() in ("", "name:", "- name:")
            values, _ = _values(after.lstrip("\"'"), 0)
            return Mention(name, values, is_certain=heads_arguments, is_vague=True)
    return None


def _values(text: str, at: int) -> tuple[list[str], int]:
    """The strings and numbers up to the open bracket's end or the line's, and where that is."""
    values, depth = [], 1
    for token in _TOKEN.finditer(text, at):
        if token[3]:
            values.append(_number(float(token[3])))
        elif token[0] == '"':  # The string goes on past what is looked at.
            break
        elif token[0] in "({":
            depth += 1
        elif token[0] in ")}\n\uff09":
            depth -= 1
            if not depth or token[0] == "\n":
                return values, token.end()
        elif not token[4] and not {"$", "\\"} & set(value := token[1] or token[2] or ""):
            values.append(value)
    return values, len(text)


def _number(number: float) -> str:
    return f"{number:.15g}"


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif isinstance(value, str):
        yield value
    elif isinstance(value, int | float) and abs(value) < 1e300:
        yield _number(value)
