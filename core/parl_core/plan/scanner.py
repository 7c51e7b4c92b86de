"""Finds where each step begins and ends in a stream of text.

Chunks are first regrouped into segments. A segment ends after a newline, after `[TOOL_END]` or
another end of a call, after each item of a list of calls, or after WINDOW characters. Only the text
decides those places, so the result never depends on where chunks were cut. The window bounds both
the buffer and what any regex looks at, which keeps time linear. This file reads between the steps,
and `blocks` reads inside a step.
"""

import re

from parl_core.model_text.call_markup import family_at
from parl_core.model_text.call_mentions import find_mentions
from parl_core.model_text.reasoning import REASONING

from . import prose
from .blocks import LINE_KINDS, UNFINISHED, BlockReader, is_whole
from .items import PlanDiscard, PlanError
from .lost_calls import CallInReasoning, ReasoningTag
from .markers import BEFORE_CALLS, LEADING_TAG, LONGEST_SEGMENT_END, REASONING_ENDS, TOOL_END
from .state import Block

WINDOW = 4096
# A full window may end inside a marker, so its last characters wait for the next segment.
_OVERLAP = 256

_OPENS_LIST = re.compile(
    r"[ \t\ufeff`,]{0,40}+(?:json ?)?(?:</?tool_call> ?){0,2}(?:\{|\[(?!TOOL_[SE]|COND))"
)
_SURROGATE = re.compile("[\ud800-\udfff]")
_CUT_MARKER = re.compile(r"\[(?:TOOL|COND)[A-Z_]*+$")
# The usual step: one call on one line, with nothing in it that needs a closer look. Its brackets
# go two deep at most.
_PLAIN = r"""[^()\[\]{}\n#<"']++|"[^"\\\n]++"(?!")"""
_PLAIN_CALL = re.compile(
    rf"\w++\((?>(?:{_PLAIN}|\[(?![A-Z])(?>(?:{_PLAIN})*)\]|\{{(?>(?:{_PLAIN})*)\}})*)\)(?=\n)"
)


class Scanner(BlockReader):
    """Reads one chunk, and collects what it completes in `found`."""

    __slots__ = ()

    def feed(self, text: str) -> None:
        if not text.isascii() and (surrogate := _SURROGATE.search(text)):
            self._regroup(text[: surrogate.start()])
            self.state.had_surrogate = True
            text = _SURROGATE.sub("\ufffd", text[surrogate.start() :])
        self._regroup(text)

    def close(self) -> None:
        state = self.state
        text, state.partial_text = state.partial_text, ""
        if text:
            outside = not (state.block or state.reasoning_line or state.mid_line)
            if outside and (number := prose.unfinished_step(text, self.tools)):
                state.block = Block("numbered", state.line, number)
            else:
                self._segment(text, len(text))
                if not (state.block or state.reasoning_line) and _CUT_MARKER.search(text):
                    state.block = Block("call", state.line)
        block = state.block
        if block and block.kind in LINE_KINDS and block.quote in ("", "#") and is_whole(block):
            self._finish(block)
        elif block:
            self._finish(block, "the plan was cut off in this step; write the step in full")
        elif state.list_has_calls and not state.halted:
            cause = "the plan was cut off, as this list of calls never ends; close it with ]"
            self.found.append(PlanError(state.list_line, cause))
        if state.reasoning_line:
            start, end = state.reasoning_marker, REASONING[state.reasoning_marker].ends[0]
            cause = f"{start} is never closed, so nothing in it runs; end it with {end}"
            self.found.append(PlanError(state.reasoning_line, cause))
            state.reasoning_line, state.has_prose = 0, True

    def _regroup(self, chunk: str) -> None:
        state = self.state
        searched = len(state.partial_text) - LONGEST_SEGMENT_END
        text = state.partial_text + chunk
        start = 0
        while not state.halted:
            in_list = state.list_line or (
                state.block.kind == "json" if state.block else _OPENS_LIST.match(text, start)
            )
            ends = self.markers.item_end if in_list else self.markers.segment_end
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
        state.partial_text = "" if state.halted else text[start:]

    def _segment(self, text: str, stop: int) -> int:
        """Reads every token that begins before `stop`, and returns how far that went."""
        state = self.state
        block = state.block
        if block and not block.quote and not state.mid_line and prose.SURE_STEP.match(text, 0):
            self._finish(block, UNFINISHED[block.kind])
        at = 0
        while at < stop and not state.halted:
            if state.block:
                read = self._in_markup if state.block.kind == "markup" else self._in_block
                at = read(state.block, text, at, stop)
            elif state.reasoning_line:
                at = self._in_reasoning(text, at, stop)
            else:
                at = self._in_prose(text, at, stop)
        return at

    def _in_reasoning(self, text: str, at: int, stop: int) -> int:
        state = self.state
        end = REASONING_ENDS[state.reasoning_marker].search(text, at)
        if any(find_mentions(text[at : end.start() if end else None], self.tools)):
            self.found.append(CallInReasoning(state.line))
        if end is None:
            return stop
        state.reasoning_line, state.mid_line, state.has_prose = 0, False, False
        return end.end()

    def _in_prose(self, text: str, at: int, stop: int) -> int:
        state = self.state
        in_comment = state.rules > 1 and not state.mid_line and bool(prose.COMMENT.match(text, at))
        if not (state.mid_line or in_comment) and (end := self._begin_line(text, at)) is not None:
            return end
        marker = self.markers.anywhere.search(text, at)
        self._check_prose(text[at : marker.start() if marker else len(text)], in_comment)
        if marker is None or marker.start() >= stop:
            return stop
        return self._open(marker)

    def _begin_line(self, text: str, at: int) -> int | None:
        """Reads up to a step, or past a tag. None if the line begins with prose."""
        state, tools = self.state, self.tools
        head = prose.SURE_STEP.match(text, at) or prose.likely_step(text, at, tools)
        if head or (state.rules > 1 and (head := prose.otherwise_numbered_step(text, at, tools))):
            call = _PLAIN_CALL.match(text, head.end())
            if call and self.limits.max_nesting >= 2:
                self._finish(Block("numbered", state.line, head[1]), last=call[0])
                return len(text)
            state.block = Block("numbered", state.line, head[1])
            return head.end()
        if self.markers.leading and (marker := self.markers.leading.match(text, at)):
            return self._open(marker)
        if tag := LEADING_TAG.match(text, at):
            if tag[1]:
                self.found.append(None)
            else:
                self._skip_tag(tag)
            return tag.end()
        if (end := self._in_list(text, at)) is not None:
            return end
        head = prose.unnumbered_step(text, at, tools)
        if head or (state.rules > 1 and (head := prose.step_after_list(text, at, tools))):
            state.block = Block("unnumbered", state.line)
            return head.end()
        return None

    def _skip_tag(self, tag: re.Match[str]) -> None:
        names_tool = prose.names_tool_in_markup(tag.string, tag.end(), self.tools)
        self._find_mentions(tag.string[tag.start() : tag.end() + (_OVERLAP if names_tool else 0)])

    def _in_list(self, text: str, at: int) -> int | None:
        """Reads up to a list's next call or JSON object. None if the text is no such thing."""
        state = self.state
        item = prose.LIST_ITEM.match(text, at)
        if item is None:
            if state.list_has_calls and not self.markers.lone_end.search(text, at):
                cause = "the list of calls has an item that is not one; take it out"
                self.found.append(PlanError(state.line, cause))
            state.list_line, state.list_has_calls = 0, False
            return None
        if item["opens"]:
            state.list_line = state.list_line or state.line
        if item["closes"]:
            state.list_line, state.list_has_calls = 0, False
        elif item["json"] is not None:
            state.block = Block("json", state.line)
        elif item["call"] is not None:
            if not state.list_line:
                return None
            state.block, state.list_has_calls = Block("unnumbered", state.line), True
        return item.end()

    def _check_prose(self, text: str, in_comment: bool) -> None:
        if not text or text.isspace():
            return
        state = self.state
        if in_comment:
            self._find_mentions(text, in_comment)
        elif not state.mid_line and (step := prose.miswritten_step(text, self.tools)):
            self.found.append(Block("numbered", state.line, step[0], fault=step[1]))
        elif cause := prose.stray_call(text, not state.mid_line, self.tools):
            self.found.append(PlanError(state.line, cause))
        else:
            self._find_mentions(text)
        state.mid_line = state.has_prose = True

    def _open(self, marker: re.Match[str]) -> int:
        state, kind = self.state, marker.lastgroup
        token = marker[0] if kind in (None, "tool") else marker[kind or 0]
        state.mid_line = kind in (None, "tool")
        if kind == "start":
            state.reasoning_line, state.reasoning_marker = state.line, token
        elif kind == "end":
            self.found.append(PlanDiscard(state.line, token))
            state.list_line, state.list_has_calls, state.has_prose = 0, False, False
        elif kind == "call":
            family = family_at(marker.string, marker.start(kind))
            state.block = Block("markup", state.line, family or "")
        elif kind == "frame":
            if token in BEFORE_CALLS:
                self._skip_tag(marker)
        elif kind == "aside":
            self.found.append(ReasoningTag(state.line, token, bool(marker["closes"])))
        elif token.startswith("[CONDITION"):
            state.block = Block("condition", state.line)
        elif token.startswith("[TOOL_START"):
            tool = marker["tool"] or ""
            fault = "" if tool else "the call names no tool; start it with [TOOL_START:name]"
            state.block = Block("call", state.line, tool, fault=fault)
        elif token == TOOL_END:
            cause = "[TOOL_END] ends no call; start the call with [TOOL_START:name]"
            self.found.append(PlanError(state.line, cause))
        return marker.end()
