"""Finds where each step begins and ends in a stream of text.

Chunks are first regrouped into segments, which end after a newline, after `[TOOL_END]`, or when
WINDOW characters have gone by without either; in a list of calls, also after each of them.
The text alone decides those places, and the rest
of the scanner sees only segments, so nothing can depend on where chunks were cut. The window
bounds both the buffer and what any regex looks at, which keeps time linear.
"""

import re
from collections.abc import Mapping

from parl_schemas.limits import Limits
from parl_schemas.tools import ToolSpec

from . import prose
from .model import PlanError, PlanVoid
from .state import Block, ParserState

WINDOW = 4096
# A full window may end inside a marker, so its last characters wait for the next segment.
_OVERLAP = 256
_TOOL_END = "[TOOL_END]"

_SEGMENT_END = re.compile(r"\n|\[TOOL_END\]")
_ITEM_END = re.compile(r"\n|\[TOOL_END\]|\)[,\]]|\}")
_OPENS_LIST = re.compile(
    r"[ \t\ufeff`,]{0,40}+(?:json ?)?(?:</?tool_call> ?){0,2}(?:\{|\[(?!TOOL_[SE]|COND))"
)
_AFTER_ITEM = re.compile(r"[ \t]*+[,\]]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_THINK_END = re.compile(r"</think(?:ing)?>")
_MARKER = re.compile(
    r"</?think(?:ing)?>|\[TOOL_END\]|\[CONDITION\b\s*+:?"
    r"|\[TOOL_START(?:\s*+:\s*+([^\s\[\]]{1,200}+)\s*+\])?"
)
_CUT_MARKER = re.compile(r"\[(?:TOOL|COND)[A-Z_]*+$")
_END_MARKER = r"(?i:<[/|]?END(?:[_ -]?(?:OF|PLAN)[\w |-]{0,20}+>?|>)|\[END[_ ]?OF[\w ]{0,9}+\])"
_TAG = rf"({_END_MARKER})|<[/|]?[A-Za-z][\w|]{{0,30}}+>"
_LEADING_TAG = re.compile(rf"[\s\ufeff`*]*+(?!</?think)(?:{_TAG})")
_TAG_HERE = re.compile(_TAG)
# Strings with no escapes are the usual ones, and are passed over as one token.
_TOKEN = re.compile(
    r"""[()\]{}\n#<]|\[(?:TOOL_END\]|TOOL_START|CONDITION:)?"""
    r"""|"(?:""|[^"\\\n]*+")?|'(?:''|[^'\\\n]*+')?"""
)
# The usual step: one call on one line, with nothing in it that needs a closer look. Its brackets
# go two deep at most.
_PLAIN = r"""[^()\[\]{}\n#<"']++|"[^"\\\n]++"(?!")"""
_PLAIN_CALL = re.compile(
    rf"\w++\((?>(?:{_PLAIN}|\[(?![A-Z])(?>(?:{_PLAIN})*)\]|\{{(?>(?:{_PLAIN})*)\}})*)\)(?=\n)"
)
_INSIDE = {
    "#": re.compile(r"\n"),
    '"': re.compile(r'\\.|["\n]', re.DOTALL),
    "'": re.compile(r"\\.|['\n]", re.DOTALL),
    '"""': re.compile(r'\\.|"""', re.DOTALL),
    "'''": re.compile(r"\\.|'''", re.DOTALL),
}
_UNFINISHED = {
    "numbered": "this step is not finished; close its brackets and end it with a call",
    "unnumbered": "this call is not finished; close its brackets",
    "json": "this JSON object is not finished; close its brackets",
    "call": "this call is not finished; end it with [TOOL_END]",
    "condition": "this condition is not finished; end it with ]",
}
_LINES = ("numbered", "unnumbered")  # The kinds of block that end with their line.

# None stands for an end marker.
Found = Block | PlanError | PlanVoid | None


class Scanner:
    """Reads one chunk, and collects what it completes in `found`."""

    __slots__ = ("found", "limits", "state", "tools")

    def __init__(self, state: ParserState, tools: Mapping[str, ToolSpec], limits: Limits) -> None:
        self.state = state
        self.tools = tools
        self.limits = limits
        self.found: list[Found] = []

    def feed(self, text: str) -> None:
        if not text.isascii() and (surrogate := _SURROGATE.search(text)):
            self._regroup(text[: surrogate.start()])
            self.state.damaged = True
            text = _SURROGATE.sub("\ufffd", text[surrogate.start() :])
        self._regroup(text)

    def close(self) -> None:
        state = self.state
        text, state.pending = state.pending, ""
        if text:
            outside = not (state.block or state.think_line or state.mid_line)
            if outside and (number := prose.unfinished_step(text, self.tools)):
                state.block = Block("numbered", state.line, number)
            else:
                self._segment(text, len(text))
                if not (state.block or state.think_line) and _CUT_MARKER.search(text):
                    state.block = Block("call", state.line)
        block = state.block
        if block and block.kind in _LINES and block.quote in ("", "#") and _is_whole(block):
            self._finish(block)
        elif block:
            self._finish(block, "the plan was cut off in this step; write the step in full")
        elif state.listed and not state.halted:
            cause = "the plan was cut off, as this list of calls never ends; close it with ]"
            self.found.append(PlanError(state.list_line, cause))
        if state.think_line:
            cause = "<think> is never closed, so nothing in it runs; end it with </think>"
            self.found.append(PlanError(state.think_line, cause))
            state.think_line = 0

    def _regroup(self, chunk: str) -> None:
        state = self.state
        searched = len(state.pending) - len(_TOOL_END)
        text = state.pending + chunk
        start = 0
        while not state.halted:
            in_list = state.list_line or (
                state.block.kind == "json" if state.block else _OPENS_LIST.match(text, start)
            )
            ends = _ITEM_END if in_list else _SEGMENT_END
            end = ends.search(text, max(start, searched), start + WINDOW)
            if end:
                segment = text[start : end.end()]
                start += len(segment)
                if segment.endswith("\r\n"):
                    segment = segment[:-2] + "\n"
                self._segment(segment, len(segment))
                if segment[-1] == "\n":
                    state.line += 1
                    state.mid_line = False
            elif len(text) - start >= WINDOW:
                start += self._segment(text[start : start + WINDOW], WINDOW - _OVERLAP)
            else:
                break
        state.pending = "" if state.halted else text[start:]

    def _segment(self, text: str, stop: int) -> int:
        """Reads every token that begins before `stop`, and returns how far that went."""
        state = self.state
        block = state.block
        if block and not block.quote and not state.mid_line and prose.certain_step(text, 0):
            self._finish(block, _UNFINISHED[block.kind])
        at = 0
        while at < stop and not state.halted:
            if state.block:
                at = self._in_block(state.block, text, at, stop)
            elif state.think_line:
                at = self._in_think(text, at, stop)
            else:
                at = self._in_prose(text, at, stop)
        return at

    def _in_think(self, text: str, at: int, stop: int) -> int:
        end = _THINK_END.search(text, at)
        if end is None:
            return stop
        self.state.think_line = 0
        self.state.mid_line = False
        return end.end()

    def _in_prose(self, text: str, at: int, stop: int) -> int:
        state = self.state
        if not state.mid_line:
            if head := prose.certain_step(text, at) or prose.likely_step(text, at, self.tools):
                call = _PLAIN_CALL.match(text, head.end())
                if call and self.limits.max_nesting >= 2:
                    self._finish(Block("numbered", state.line, head[1]), last=call[0])
                    return len(text)
                state.block = Block("numbered", state.line, head[1])
                return head.end()
            if tag := _LEADING_TAG.match(text, at):
                if tag[1]:
                    self.found.append(None)
                return tag.end()
            if (end := self._in_list(text, at)) is not None:
                return end
            if head := prose.unnumbered_step(text, at, self.tools):
                state.block = Block("unnumbered", state.line)
                return head.end()
        marker = _MARKER.search(text, at)
        if marker is None or marker.start() >= stop:
            self._check_prose(text[at : marker.start() if marker else len(text)])
            return stop
        self._check_prose(text[at : marker.start()])
        self._open(marker)
        return marker.end()

    def _in_list(self, text: str, at: int) -> int | None:
        """Reads up to a list's next call or JSON object. None if the text is no such thing."""
        state = self.state
        item = prose.list_item(text, at)
        if item is None:
            if state.listed and not _THINK_END.search(text, at):
                cause = "the list of calls has an item that is not one; take it out"
                self.found.append(PlanError(state.line, cause))
            state.list_line, state.listed = 0, False
            return None
        if item["opens"]:
            state.list_line = state.list_line or state.line
        if item["closes"]:
            state.list_line, state.listed = 0, False
        elif item["json"] is not None:
            state.block = Block("json", state.line)
        elif item["call"] is not None:
            if not state.list_line:
                return None
            state.block, state.listed = Block("unnumbered", state.line), True
        return item.end()

    def _check_prose(self, text: str) -> None:
        if not text or text.isspace():
            return
        state = self.state
        if not state.mid_line and (step := prose.miswritten_step(text, self.tools)):
            self.found.append(Block("numbered", state.line, step[0], fault=step[1]))
        elif cause := prose.stray_call(text, not state.mid_line, self.tools):
            self.found.append(PlanError(state.line, cause))
        state.mid_line = True

    def _open(self, marker: re.Match[str]) -> None:
        state = self.state
        token = marker[0]
        state.mid_line = not token.startswith("<")
        if token.startswith("<think"):
            state.think_line = state.line
        elif token.startswith("[CONDITION"):
            state.block = Block("condition", state.line)
        elif token.startswith("[TOOL_START"):
            fault = "" if marker[1] else "the call names no tool; start it with [TOOL_START:name]"
            state.block = Block("call", state.line, marker[1] or "", fault=fault)
        elif token == _TOOL_END:
            cause = "[TOOL_END] ends no call; start the call with [TOOL_START:name]"
            self.found.append(PlanError(state.line, cause))
        else:
            self.found.append(PlanVoid(state.line))
            state.list_line, state.listed = 0, False

    def _in_block(self, block: Block, text: str, at: int, stop: int) -> int:
        self.state.mid_line = True
        start = at
        while at < stop:
            quote = block.quote
            match = (_INSIDE[quote] if quote else _TOKEN).search(text, at)
            if match is None or (begin := match.start()) >= stop:
                at = stop
                break
            token = match[0]
            at = match.end()
            if quote == "#":
                block.quote = ""
                start = at = begin
            elif quote:
                if token == quote:
                    block.quote = ""
                elif token == "\n":
                    self._finish(block, _unclosed_string(block))
                    return at
            elif token in "([{":
                if token == "[" and not block.depth and self._tag_ends(block, text, start, begin):
                    return begin
                if (
                    token == "{"
                    and block.kind == "json"
                    and self._unwraps(block, text[start:begin])
                ):
                    return begin
                block.depth += 1
                if block.depth > self.limits.max_nesting:
                    self._halt(block, "has brackets nested deeper than", "max_nesting")
                    return at
            elif token in ")]}":
                if block.depth:
                    block.depth -= 1
                    if not block.depth and self._item_ends(block, text, start, at):
                        return at
                elif token == "]" and block.kind == "condition":
                    self._finish(block, last=text[start:begin])
                    return at
            elif token == "\n":
                if not block.depth and block.kind in _LINES:
                    if not self._keep(block, text[start:begin]):
                        return at
                    if not _awaits_call(block):
                        self._finish(block)
                        return at
                    start = begin
            elif token in _INSIDE:
                if token != "#":
                    block.quote = token
                elif block.kind in _LINES:
                    if not self._keep(block, text[start:begin]):
                        return at
                    block.quote = token
            elif token == "<":
                if not block.depth and self._tag_ends(block, text, start, begin):
                    return begin
                if _THINK_END.match(text, begin):
                    self._finish(block, _UNFINISHED[block.kind])
                    return begin
            elif token == _TOOL_END and block.kind == "call":
                self._finish(block, last=text[start:begin])
                return at
            elif token[0] == "[":
                self._finish(block, _UNFINISHED[block.kind])
                return at if token == _TOOL_END else begin
        if block.quote != "#":
            self._keep(block, text[start:at])
        return at

    def _unwraps(self, block: Block, unkept: str) -> bool:
        """Drops the start of an object such as {"plan": [ so that its calls come one by one."""
        if block.is_call or not ("".join(block.parts[-2:]) + unkept).rstrip().endswith("["):
            return False
        state = self.state
        block.is_call = prose.has_json_call("".join(block.parts) + unkept, self.tools)
        if not block.is_call:
            state.block, state.mid_line, state.list_line = None, False, block.line
        return not block.is_call

    def _item_ends(self, block: Block, text: str, start: int, end: int) -> bool:
        """Ends a JSON object, or a call in a list, at the bracket that closes it."""
        state = self.state
        if block.kind == "json":
            if state.listed or prose.has_json_call(
                "".join(block.parts) + text[start:end], self.tools
            ):
                self._finish(block, last=text[start:end])
                state.listed = bool(state.list_line)
            state.block = None
        elif block.kind == "unnumbered" and state.listed and _AFTER_ITEM.match(text, end):
            self._finish(block, last=text[start:end])
        else:
            return False
        state.mid_line = False
        return True

    def _tag_ends(self, block: Block, text: str, start: int, begin: int) -> bool:
        """Ends a numbered step at a tag such as <END_OF_PLAN>, which is then read as prose."""
        if block.kind not in _LINES or not _TAG_HERE.match(text, begin):
            return False
        self._finish(block, last=text[start:begin])
        self.state.mid_line = False
        return True

    def _keep(self, block: Block, text: str) -> bool:
        """Adds text to the block, unless that makes it too long."""
        if text.isascii():
            block.size += len(text)
        else:
            block.size += len(text.encode())
            if self.state.damaged and "\ufffd" in text:
                block.fault = "the step has a lone surrogate, which JSON can't carry; remove it"
        if block.size > self.limits.max_step_bytes:
            self._halt(block, "is longer than", "max_step_bytes")
            return False
        block.parts.append(text)
        return True

    def _finish(self, block: Block, fault: str = "", last: str = "") -> None:
        if last and not self._keep(block, last):
            return
        block.fault = block.fault or fault
        self.state.block = None
        self.found.append(block)

    def _halt(self, block: Block, what: str, setting: str) -> None:
        # Finding this step's end would mean reading on without a bound, and guessing at it
        # could run the inside of a string as steps.
        limit = getattr(self.limits, setting)
        cause = f"the step {what} {setting} ({limit}), so the plan is read no further; split it up"
        self.found.append(PlanError(block.line, cause))
        self.state.block = None
        self.state.halted = True


def _awaits_call(block: Block) -> bool:
    """Whether the line just read ended with the colon of an `if` or a `for`."""
    # A comment or a window may have split the line in two.
    return (block.parts[-1].rstrip() or "".join(block.parts[-2:]).rstrip()).endswith(":")


def _is_whole(block: Block) -> bool:
    """Whether a numbered step that has no newline yet has at least got through a call."""
    text = "".join(block.parts).rstrip()
    return not block.depth and ")" in text and not text.endswith(":")


def _unclosed_string(block: Block) -> str:
    if block.depth or block.kind == "condition":
        return "a string is not closed on its line; add the quote, and write a line break as \\n"
    if block.kind == "call":
        return _UNFINISHED["call"]
    return "there is a stray quote outside the call; put remarks after a #"
