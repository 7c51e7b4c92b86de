"""The markups in which open models write a tool call, and how to read a call in each.

A server with no parser for its model passes the markup on as content. To support another markup,
add a row to `MARKUPS`.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from parl_core.model_text.lazy_regex import lazy_regex
from parl_schemas.plan_text import as_json
from parl_schemas.shapes import JSON_TYPES, Shape, read_json
from parl_schemas.tools import ToolSpec


class Tags(NamedTuple):
    """Patterns for one argument whose value is written bare, with no quotes."""

    start: str
    key: str
    """Matches from the end of `start` to the value. Group 1 is the parameter's name."""
    end: str
    own_lines: bool = False
    """Whether a line break right after the opening tag, or before the closing one, is dropped."""


@dataclass(frozen=True)
class Markup:
    """Patterns for one call. `start` and `end` each lie within a line, and have no groups."""

    start: str
    name: str
    """Matches from the end of `start` to the arguments. Group 1 is the tool's name."""
    end: str
    tags: Tags | None = None
    """If None, the arguments are a JSON object, and the call also ends where the object does."""
    openings: tuple[str, ...] = ()
    """What a reply begins with when it is nothing but such calls."""
    around: str = ""
    """The tags that wrap a call or a group of calls. They carry no information."""

    @cached_property
    def tokens(self) -> re.Pattern[str]:
        """The tokens that `scan` looks for outside a value."""
        inner = f"(?P<value>{self.tags.start})" if self.tags else r'(?P<value>")|[{}\[\]]'
        return re.compile(f"(?P<end>{self.end})|{inner}")

    @cached_property
    def value_tokens(self) -> re.Pattern[str]:
        return re.compile(f"(?P<end>{self.tags.end})" if self.tags else r'(?P<end>")|\\.')


_NAME = r"[^\W\d][\w.\-]{0,127}+"
_BAR = "[|\uff5c]"  # DeepSeek's is the full-width one, and some servers make it plain.
_DSML = rf"(?:{_BAR}{{1,2}}DSML{_BAR}{{1,2}} ?)?"
_SEPARATOR = f"<{_BAR}tool▁sep{_BAR}>"

MARKUPS = {
    "llama": Markup(start=rf"<function=(?={_NAME}> ?\{{)", name=f"({_NAME})>", end="</function>"),
    # Also Nemotron's and Seed-OSS's.
    "qwen": Markup(
        start="<function=",
        name=rf"""\s*+["']?({_NAME})["']?\s*+>""",
        end="</function>",
        tags=Tags("<parameter=", r"([^\n]+?)>(?!>)", "</parameter>", own_lines=True),
        openings=("<tool_call>", "<seed:tool_call>", "<function="),
        around="</?(?:seed:)?tool_call>",
    ),
    "glm": Markup(
        start=rf"<tool_call>(?= ?{_NAME}\s*+(?:<arg_key>|</tool_call>|$))",
        name=rf" ?({_NAME})",
        end="</tool_call>",
        tags=Tags("<arg_key>", r"([^\n]+?)</arg_key>\s*+<arg_value>", "</arg_value>"),
    ),
    "kimi-k2": Markup(
        start=r"<\|tool_call_begin\|>",
        name=rf"\s*+(?:functions\.)?({_NAME})(?::\d++)?\s*+<\|tool_call_argument_begin\|>",
        end=r"<\|tool_call_end\|>",
        openings=("<|tool_calls_section_begin|>", "<|tool_call_begin|>"),
        around=r"<\|tool_calls_section_(?:begin|end)\|>",
    ),
    "kimi-k3": Markup(
        start=r"<\|open\|>call ",
        name=rf'[^<]{{0,200}}?\btool="({_NAME})"[^<]*+<\|sep\|>',
        end=r"<\|close\|>call<\|sep\|>",
        tags=Tags(
            r"<\|open\|>argument ",
            r'key="([^"]++)"[^<]*+<\|sep\|>',
            r"<\|close\|>argument<\|sep\|>",
        ),
        openings=("<|open|>tools<|sep|>",),
        around=r"<\|(?:open|close)\|>(?:tools|message)<\|sep\|>",
    ),
    # V3 and R1 write `function` before the separator, and V3.1 the name.
    "deepseek": Markup(
        start=f"<{_BAR}tool▁call▁begin{_BAR}>",
        name=rf"\s*+(?:function{_SEPARATOR})?({_NAME})(?:{_SEPARATOR})?\s*+(?:```(?:json)?)?",
        end=f"<{_BAR}tool▁call▁end{_BAR}>",
        openings=("<\uff5ctool▁call",),
        around=f"<{_BAR}tool▁calls▁(?:begin|end){_BAR}>",
    ),
    # V3.2 and later. With no DSML in its tags it is MiniMax's too.
    "deepseek-dsml": Markup(
        start=f"<{_DSML}invoke name=",
        name=rf"""["']?({_NAME})["']?\s*+>""",
        end=f"</{_DSML}invoke>",
        tags=Tags(f"<{_DSML}parameter name=", r'"([^"]++)"[^<>]*+>', f"</{_DSML}parameter>"),
        openings=("<\uff5cDSML\uff5c", "<function_calls>", "<minimax:tool_call>"),
        around=f"</?{_DSML}(?:function_calls|tool_calls|calls|minimax:tool_call)>",
    ),
    "mistral": Markup(
        start=rf"\[TOOL_CALLS\](?= ?{_NAME} ?(?:\[ARGS\]|\[CALL_ID\]|\{{))",
        name=rf" ?({_NAME}) ?(?:\[CALL_ID\]\w++)?(?:\[ARGS\])?",
        end="</s>",
        openings=("[TOOL_CALLS]",),
    ),
    # The recipient comes before or after the channel, and a server may drop the special tokens.
    "gpt-oss": Markup(
        start=r"<\|channel\|>\w{1,20}+ to=|<\|start\|>assistant to=|to=(?=functions\.)",
        name=rf"(?:functions\.)?({_NAME})"
        r"(?:\s|<\|(?:channel|constrain|message)\|>|commentary|analysis|json|code){0,20}",
        end=r"<\|call\|>",
        openings=("<|channel|>commentary to=", "<|channel|>analysis to=", "to=functions."),
        around=r"<\|start\|>assistant",
    ),
}

OPENINGS = tuple(opening for markup in MARKUPS.values() for opening in markup.openings)
STARTS = "|".join(markup.start for markup in MARKUPS.values())
ENDS = "|".join(markup.end for markup in MARKUPS.values())
AROUND = lazy_regex("|".join(markup.around for markup in MARKUPS.values() if markup.around))
CODE = lazy_regex(r"```(?s:.*?)```|`[^`\n]++`")
"""Markdown code. A call inside it may be only an illustration."""

_STARTS = {family: lazy_regex(markup.start) for family, markup in MARKUPS.items()}
# Qwen's and Mistral's earlier markups wrap JSON that holds the name, as `plan.json_calls` reads.
_AROUND_JSON = Markup(r"(?:<tool_call>|\[TOOL_CALLS\])(?=\s*+[\[{])", "()", "</tool_call>")
_ANY_START = lazy_regex(f"(?P<code>{CODE.pattern})|(?P<json>{_AROUND_JSON.start})|{STARTS}")
_LAYOUT = lazy_regex(r"\A[ \t]*+\r?\n|\r?\n[ \t]*+\Z")
_SAYS_TEXT = lazy_regex(r'string="true"|type="string"')
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}  # As chat templates print them.

FindTool = Callable[[str], ToolSpec | None]


class BadMarkup(ValueError):
    """A call's markup can't be read. The message is written for the model."""


class Progress(Protocol):
    depth: int
    quote: str


def family_at(text: str, at: int) -> str | None:
    """The key in `MARKUPS` of the call that starts at this position."""
    return next((family for family, start in _STARTS.items() if start.match(text, at)), None)


def scan(
    markup: Markup, progress: Progress, text: str, at: int, stop: int, max_depth: int
) -> tuple[int, int | None]:
    """Advances through a call's tokens that begin before `stop`, or until it nests too deep.

    Returns the position reached and, if the call has ended, where its arguments end.
    """
    while at < stop and progress.depth <= max_depth:
        token = (markup.value_tokens if progress.quote else markup.tokens).search(text, at)
        if token is None or token.start() >= stop:
            return stop, None
        at = token.end()
        if progress.quote:
            progress.quote = "" if token["end"] else progress.quote
        elif token["end"]:
            return at, token.start()
        elif token["value"]:
            progress.quote = '"'
        elif token[0] in "{[":
            progress.depth += 1
        else:
            progress.depth -= 1
            # Mistral's [ARGS] is in brackets too.
            if not progress.depth and (token[0] == "}" or markup is _AROUND_JSON):
                return at, at
    return at, None


def read(markup: Markup, text: str, find_tool: FindTool) -> tuple[str, str]:
    """The tool's name, and its arguments as JSON text, from what follows a call's start."""
    head = re.compile(markup.name).match(text)
    if head is None:
        raise BadMarkup("this call's markup names no tool")
    name, rest = head[1], text[head.end() :].strip()
    if markup.tags is None or rest.startswith("{"):
        return name, rest or "{}"
    tags, spec = markup.tags, find_tool(name)
    shape = Shape.of(spec.parameters if spec else None, complete=True)
    starts, args, at = re.compile(rf"\s*+{tags.start}{tags.key}"), {}, 0
    while at < len(rest):
        start = starts.match(rest, at)
        end = start and markup.value_tokens.search(rest, start.end())
        if not start or not end:
            raise BadMarkup(f"the call to {name} has text that is not a whole argument")
        key, value, at = start[1].strip(" \"'"), rest[start.end() : end.start()], end.end()
        # An opening tag inside the value means that this argument was never closed.
        if re.search(tags.start, value):
            raise BadMarkup(f"the argument {key[:80]} of {name} is not closed")
        if key in args:
            raise BadMarkup(f"{name} got the argument {key[:80]} twice; give it once")
        if tags.own_lines:
            value = _LAYOUT.sub("", value)
        args[key] = _typed(value, shape.at(key), bool(_SAYS_TEXT.search(start[0])))
    return name, as_json(args)


def _typed(text: str, shape: Shape, says_text: bool) -> Any:
    """Converts unquoted text to its parameter's type. Text that does not fit stays text."""
    types, bare = shape.types, text.strip()
    takes_text = "string" in types or not types
    if takes_text and says_text:
        return text
    try:
        value = read_json(bare if "string" in types else _PYTHON_WORDS.get(bare, bare))
    except ValueError:
        return text
    kind = JSON_TYPES[type(value)]
    if not takes_text:
        return value
    if not types:
        return text if kind == "string" else value
    if kind in ("integer", "number"):
        # Text is safe for `int | str`, but `int | Literal["all"]` would refuse "5".
        texts = [o for o in shape.options if "string" in shape._replace(options=[o]).types]
        is_choice = all("enum" in option or "const" in option for option in texts)
        return value if is_choice and types & {"integer", "number"} else text
    return value if kind != "string" and kind in types else text


@dataclass(slots=True)
class FoundCall:
    start: int
    end: int = 0
    name: str = ""
    arguments: str = ""
    fault: str = ""
    depth: int = 0
    quote: str = ""


def find_calls(text: str, find_tool: FindTool) -> Iterator[FoundCall]:
    """Finds the calls in a complete reply, skipping Markdown code."""
    at = 0
    while start := _ANY_START.search(text, at):
        at = start.end()
        if start["code"]:
            continue
        family = None if start["json"] else family_at(text, start.start())
        markup, call = MARKUPS[family] if family else _AROUND_JSON, FoundCall(start.start())
        at, end = scan(markup, call, text, at, len(text), len(text))
        if at == end and (tail := re.compile(rf"\s*+(?:```\s*+)?(?:{markup.end})").match(text, at)):
            at = tail.end()
        call.end, inside = at, text[start.end() : end]
        try:
            named = [read(markup, inside, find_tool)] if family else _read_json_calls(inside)
        except BadMarkup as error:
            named, call.fault = [("", "")], str(error)
        if end is None:
            call.fault = "a call is not finished; write it in full"
        for name, arguments in named:
            yield FoundCall(call.start, call.end, name, arguments, call.fault)


def _read_json_calls(text: str) -> list[tuple[str, str]]:
    with suppress(ValueError, LookupError, TypeError):
        value = read_json(text)
        named = []
        for call in value if isinstance(value, list) else [value]:
            name, args = str(call["name"]), call.get("arguments", call.get("parameters", {}))
            if call.keys() - {"name", "arguments", "parameters", "id", "type"}:
                break
            named.append((name, args if isinstance(args, str) else as_json(args)))
        else:
            return named
    raise BadMarkup('a call\'s JSON can\'t be read; write {"name": "tool", "arguments": {}}')
