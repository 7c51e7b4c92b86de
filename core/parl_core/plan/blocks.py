"""The part of the scanner that reads inside a step, following strings and brackets to its end."""

import re
from collections.abc import Mapping

from parl_core.model_text import call_markup
from parl_core.model_text.call_mentions import Mention, find_mentions
from parl_schemas.limits import Limits
from parl_schemas.tools import ToolSpec

from . import prose
from .items import PlanDiscard, PlanError
from .lost_calls import CallInReasoning, ReasoningTag
from .markers import FIRST_RULES, LATER_RULES, TOOL_END
from .state import Block, ParserState

_AFTER_ITEM = re.compile(r"[ \t]*+[,\]]")
# Strings with no escapes are the usual ones, and are passed over as one token.
_TOKEN = re.compile(
    r"""[()\]{}\n#<◁]|\[(?:TOOL_END\]|TOOL_START|CONDITION:)?"""
    r"""|"(?:""|[^"\\\n]*+")?|'(?:''|[^'\\\n]*+')?"""
)
_INSIDE = {
    "#": re.compile(r"\n"),
    '"': re.compile(r'\\.|["\n]', re.DOTALL),
    "'": re.compile(r"\\.|['\n]", re.DOTALL),
    '"""': re.compile(r'\\.|"""', re.DOTALL),
    "'''": re.compile(r"\\.|'''", re.DOTALL),
}
UNFINISHED = {
    "numbered": "this step is not finished; close its brackets and end it with a call",
    "unnumbered": "this call is not finished; close its brackets",
    "json": "this JSON object is not finished; close its brackets",
    "call": "this call is not finished; end it with [TOOL_END]",
    "markup": "this call is not finished; write it in full",
    "condition": "this condition is not finished; end it with ]",
}
LINE_KINDS = ("numbered", "unnumbered")  # The kinds of block that end with their line.

# None stands for an end-of-plan marker.
Found = Block | PlanError | PlanDiscard | Mention | CallInReasoning | ReasoningTag | None


class BlockReader:
    __slots__ = ("found", "limits", "markers", "state", "tools")

    def __init__(self, state: ParserState, tools: Mapping[str, ToolSpec], limits: Limits) -> None:
        self.state = state
        self.tools = tools
        self.limits = limits
        self.markers = LATER_RULES if state.rules > 1 else FIRST_RULES
        self.found: list[Found] = []

    def _find_mentions(self, text: str, in_comment: bool = False) -> None:
        """Reports what looks like a call in text that no step is read from."""
        if self.state.rules > 1:
            for mention in find_mentions(text, self.tools):
                mention.line, mention.in_comment = self.state.line, in_comment
                self.found.append(mention)

    def _in_markup(self, block: Block, text: str, at: int, stop: int) -> int:
        """Reads on in a call that is in a model's own markup, whose values may be any text."""
        state, markup = self.state, call_markup.MARKUPS[block.label]
        state.mid_line = True
        # A draft call may be unfinished, in which case the end of the reasoning ends it.
        cut = self.markers.lone_end.search(text, at + bool(block.quote))
        until = min(cut.start(), stop) if cut else stop
        went, end = call_markup.scan(markup, block, text, at, until, self.limits.max_nesting)
        if block.depth > self.limits.max_nesting:
            self._halt(block, "has brackets nested deeper than", "max_nesting")
        elif end is not None:
            self._finish(block, last=text[at:end])
            state.mid_line = False
        elif self._append(block, text[at:went]) and until < stop and not block.quote:
            self._finish(block, UNFINISHED["markup"])
        return went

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
            elif token in ("[", "<", "◁") and self._tag_ends(block, text, start, begin):
                return begin
            elif token in "([{":
                in_json = token == "{" and block.kind == "json"
                if in_json and self._drop_wrapper(block, text[start:begin]):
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
                if not block.depth and block.kind in LINE_KINDS:
                    if not self._append(block, text[start:begin]):
                        return at
                    if not _awaits_call(block):
                        self._finish(block)
                        return at
                    start = begin
            elif token in _INSIDE:
                if token != "#":
                    block.quote = token
                elif block.kind in LINE_KINDS:
                    if not self._append(block, text[start:begin]):
                        return at
                    block.quote = token
            elif token == TOOL_END and block.kind == "call":
                self._finish(block, last=text[start:begin])
                return at
            elif token[0] == "[":
                self._finish(block, UNFINISHED[block.kind])
                return at if token == TOOL_END else begin
        if block.quote != "#":
            self._append(block, text[start:at])
        return at

    def _drop_wrapper(self, block: Block, unkept: str) -> bool:
        """Drops an opening such as {"plan": [ so that the calls inside are read one by one."""
        if block.is_call or not ("".join(block.parts[-2:]) + unkept).rstrip().endswith("["):
            return False
        state = self.state
        block.is_call = prose.has_json_call(so_far := "".join(block.parts) + unkept, self.tools)
        if not block.is_call:
            self._find_mentions(f"{so_far}{{")
            state.block, state.mid_line, state.list_line = None, False, block.line
        return not block.is_call

    def _item_ends(self, block: Block, text: str, start: int, end: int) -> bool:
        """Ends a JSON object, or a call in a list, at the bracket that closes it."""
        state = self.state
        if block.kind == "json":
            whole = "".join(block.parts) + text[start:end]
            if state.list_has_calls or prose.has_json_call(whole, self.tools):
                self._finish(block, last=text[start:end])
                state.list_has_calls = bool(state.list_line)
            else:
                self._find_mentions(whole)
            state.block = None
        elif block.kind == "unnumbered" and state.list_has_calls and _AFTER_ITEM.match(text, end):
            self._finish(block, last=text[start:end])
        else:
            return False
        state.mid_line = False
        return True

    def _tag_ends(self, block: Block, text: str, start: int, begin: int) -> bool:
        """Ends a step at a tag such as <END_OF_PLAN> or </think>, which is then read as prose."""
        at_top = not block.depth and block.kind in LINE_KINDS
        if at_top and self.markers.after_step.match(text, begin):
            self._finish(block, last=text[start:begin])
            self.state.mid_line = False
        elif self.markers.lone_end.match(text, begin):
            self._finish(block, UNFINISHED[block.kind])
        else:
            return False
        return True

    def _append(self, block: Block, text: str) -> bool:
        """Adds text to the block. If that makes it too long, halts the parser and returns False."""
        if text.isascii():
            block.size += len(text)
        else:
            block.size += len(text.encode())
            if self.state.had_surrogate and "\ufffd" in text:
                block.fault = "the step has a lone surrogate, which JSON can't carry; remove it"
        if block.size > self.limits.max_step_bytes:
            self._halt(block, "is longer than", "max_step_bytes")
            return False
        block.parts.append(text)
        return True

    def _finish(self, block: Block, fault: str = "", last: str = "") -> None:
        if last and not self._append(block, last):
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


def is_whole(block: Block) -> bool:
    """Whether a numbered step that has no newline yet has at least got through a call."""
    text = "".join(block.parts).rstrip()
    return not block.depth and ")" in text and not text.endswith(":")


def _unclosed_string(block: Block) -> str:
    if block.depth or block.kind == "condition":
        return "a string is not closed on its line; add the quote, and write a line break as \\n"
    if block.kind == "call":
        return UNFINISHED["call"]
    return "there is a stray quote outside the call; put remarks after a #"
