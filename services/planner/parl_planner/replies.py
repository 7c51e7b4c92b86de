"""Turns what a model streams into a run's tokens."""

import re
from collections.abc import Collection
from itertools import count
from typing import Any, Literal, NamedTuple

from parl_core.model_text import call_markup
from parl_core.model_text.call_mentions import find_mentions, unmade
from parl_planner.joiner import Joiner
from parl_planner.native import Assembler, BadCall, NativeCall, calls_in_text, read_call
from parl_planner.reasoning_filter import ReasoningFilter
from parl_planner.toolset import Toolset
from parl_schemas import plan_text
from parl_schemas.messages import PlanRequest
from parl_schemas.outcomes import Usage
from parl_schemas.streams import TokenStream

_PREAMBLE_CHARS = 400  # Text that goes on for longer with no call is streamed as the answer.
_CALL_IN_TEXT = re.compile(
    r"""<tool_call>|\[TOOL_|\{\s*+"name"\s*+:.*"(?:arguments|parameters)"|"""
    r"^\s*+(?:\d++\.\s*+|\[)?([\w.\-]++)\(",
    re.MULTILINE,
)


class StreamEnd(NamedTuple):
    end: Literal["stop", "length", "broken", "error"]
    error: str | None = None
    usage: Usage | None = None
    error_type: str | None = None
    """A word for the kind of error, or the status code."""


class Reply:
    """Passes a plan on unchanged, and a joiner's text through `Joiner`: it may be a new plan."""

    def __init__(self, request: PlanRequest, stream: TokenStream) -> None:
        self._stream = stream
        self._wants_json = bool(request.brief and request.brief.output_schema is not None)
        self._joiner = self._new_joiner() if request.kind == "join" else None
        self._filter = ReasoningFilter(self._on_text, self._discard_text)
        self._filter.passes_all = self._joiner is None

    def text(self, text: str) -> None:
        self._filter.feed(text)

    def _new_joiner(self) -> Joiner:
        return Joiner(self._stream, self._wants_json)

    def _on_text(self, text: str) -> None:
        if self._joiner is None:
            self._stream.write(text)
        else:
            self._joiner.feed(text)
            self._filter.passes_all = self._joiner.replanned

    def _discard_text(self) -> None:
        """Withdraws the text so far, which turned out to be reasoning."""
        self._stream.switch("answer")
        self._joiner = self._new_joiner()

    def tool_call(self, fragment: dict[str, Any]) -> None:
        """No native call was asked for, so the server must have parsed this one out of the text."""
        self._stream.fault("write the calls as text, not as function calls")

    def close(self, whole: bool) -> None:
        """The model has stopped: by itself, or at its token limit."""
        self._filter.close(whole)
        if self._joiner is not None:
            self._joiner.close()


class NativeReply(Reply):
    """Tool calls become numbered steps. Text is the answer, unless calls follow it or are in it."""

    def __init__(self, request: PlanRequest, stream: TokenStream, tools: Toolset) -> None:
        super().__init__(request, stream)
        self._filter.passes_all = False
        self._tools = tools
        self._may_replan = request.may_replan
        self._numbers = count(request.next_step)
        self._assembler = Assembler(tools.by_native_name, self._write_call)
        self._calling = False
        self._calls: list[tuple[str, dict[str, Any]]] = []
        self._text_parts: list[str] = []
        self._text_chars = 0
        # Text before a call may quote a secret argument of that call, so it is not streamed then.
        self._streams = not any(spec.secret for spec in tools.specs.values())

    def _new_joiner(self) -> Joiner:
        return Joiner(self._stream, self._wants_json, holds_markup=True)

    def _on_text(self, text: str) -> None:
        self._text_parts.append(text)
        before, self._text_chars = self._text_chars, self._text_chars + len(text)
        if self._calling or not self._streams:
            return
        if self._joiner is not None:
            super()._on_text(text)
        # Calls that follow a streamed answer count as a replan, so one must be allowed.
        elif before <= _PREAMBLE_CHARS < self._text_chars and self._may_replan:
            said = "".join(self._text_parts)
            if not self._has_calls(said) and not re.search(call_markup.STARTS, said):
                self._begin_answer(said)

    def _discard_text(self) -> None:
        self._text_parts, self._text_chars = [], 0
        if self._joiner is not None and not self._calling:
            super()._discard_text()

    def _begin_answer(self, text: str) -> None:
        self._stream.switch("answer")
        self._joiner = self._new_joiner()
        super()._on_text(text)

    def _has_calls(self, text: str) -> bool:
        """Whether the text has calls, left by a server that doesn't know the model's format."""
        names = (call[1] for call in _CALL_IN_TEXT.finditer(text))
        return any(name is None or name in self._tools.specs for name in names)

    def tool_call(self, fragment: dict[str, Any]) -> None:
        self._begin_calls()
        self._assembler.feed(fragment)

    def _begin_calls(self) -> None:
        if not self._calling and self._joiner is not None:
            if self._joiner.replanned:
                self._stream.write("\n")
                self._text_parts = []  # That text has already gone to the parser.
            else:
                self._stream.switch("plan")
        self._calling = True

    def _write_call(self, call: NativeCall, unless: Collection[object] = ()) -> None:
        try:
            spec, args = read_call(call, self._tools.by_native_name)
        except BadCall as error:
            self._stream.fault(str(error))
            return
        if (spec.name, args) not in unless:
            self._calls.append((spec.name, args))
            self._stream.write(f"{next(self._numbers)}. {plan_text.call(spec.name, args)}\n")

    def close(self, whole: bool) -> None:
        self._filter.close(whole)
        said, joiner = "".join(self._text_parts), self._joiner
        is_plan = joiner is not None and joiner.replanned and not self._calling
        in_markup, rest = calls_in_text(said, self._tools.by_native_name)
        if self._calling or (in_markup and not is_plan and (joiner is None or self._may_replan)):
            self._begin_calls()
            if whole:
                self._end_calls(in_markup, rest)
            return
        if joiner is None:
            if self._has_calls(said):
                self._stream.write(said)
            elif said.strip():
                self._begin_answer(said)
        elif not self._streams:
            joiner.feed(said)
        if self._joiner is not None:
            self._joiner.close()

    def _end_calls(self, in_markup: list[NativeCall], rest: str) -> None:
        self._assembler.close()
        parsed = list(self._calls)  # A server may parse a call and leave it in the text too.
        for call in in_markup:
            self._write_call(call, unless=parsed)
        mentions = (m for m in find_mentions(rest, self._tools.specs) if not m.is_vague)
        if lost := next(unmade(mentions, self._calls), None):
            call_to = f"a call to {lost.tool}" if lost.tool else "a call"
            self._stream.fault(f"the text has {call_to}, which was not made; make it a tool call")
