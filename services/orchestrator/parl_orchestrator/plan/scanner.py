"""Finds where each step begins and ends in a stream of text.

Chunks are first regrouped into segments, which end after a newline, after `[TOOL_END]`, or when
WINDOW characters have gone by without either. The text alone decides those places, and the rest
of the scanner sees only segments, so nothing can depend on where chunks were cut. The window
bounds both the buffer and what any regex looks at, which keeps time linear.
"""

import re
from collections.abc import Mapping

from parl_schemas.limits import Limits
from parl_schemas.tools import ToolSpec

from . import prose
from .model import PlanError
from .state import Block, ParserState

WINDOW = 4096
# A full window may end inside a marker, so its last characters wait for the next segment.
_OVERLAP = 256
_TOOL_END = "[TOOL_END]"

_SEGMENT_END = re.compile(r"\n|\[TOOL_END\]")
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
    rf"\w++\((?:{_PLAIN}|\[(?![A-Z])(?:{_PLAIN})*+\]|\{{(?:{_PLAIN})*+\}})*+\)(?=\n)"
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
    "call": "this call is not finished; end it with [TOOL_END]",
    "condition": "this condition is not finished; end it with ]",
}

# An error even after the end of the plan, as that end may have been part of the draft.
LONE_THINK_END = "</think> has no opening tag, so drafts can't be told from steps; add <think>"

# None stands for an end marker.
Found = Block | PlanError | None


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
        if block and block.kind == "numbered" and block.quote in ("", "#") and _is_whole(block):
            self._finish(block)
        elif block:
            self._finish(block, "the plan was cut off in this step; write the step in full")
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
            end = _SEGMENT_END.search(text, max(start, searched), start + WINDOW)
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
        marker = _MARKER.search(text, at)
        if marker is None or marker.start() >= stop:
            self._check_prose(text[at : marker.start() if marker else len(text)])
            return stop
        self._check_prose(text[at : marker.start()])
        self._open(marker)
        return marker.end()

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
            self.found.append(PlanError(state.line, LONE_THINK_END))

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
                block.depth += 1
                if block.depth > self.limits.max_nesting:
                    self._halt(block, "has brackets nested deeper than", "max_nesting")
                    return at
            elif token in ")]}":
                if block.depth:
                    block.depth -= 1
                elif token == "]" and block.kind == "condition":
                    self._finish(block, last=text[start:begin])
                    return at
            elif token == "\n":
                if not block.depth and block.kind == "numbered":
                    if not self._keep(block, text[start:begin]):
                        return at
                    if not _awaits_call(block):
                        self._finish(block)
                        return at
                    start = begin
            elif token in _INSIDE:
                if token != "#":
                    block.quote = token
                elif block.kind == "numbered":
                    if not self._keep(block, text[start:begin]):
                        return at
                    block.quote = token
            elif token == "<":
                if not block.depth and self._tag_ends(block, text, start, begin):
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

    def _tag_ends(self, block: Block, text: str, start: int, begin: int) -> bool:
        """Ends a numbered step at a tag such as <END_OF_PLAN>, which is then read as prose."""
        if block.kind != "numbered" or not _TAG_HERE.match(text, begin):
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
