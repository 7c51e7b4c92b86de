"""Takes a model's reasoning, and the markers around its reply, out of text as it streams."""

import re
from collections.abc import Callable, Collection
from functools import cache

from parl_core.model_text.reasoning import FRAMES, LONE_ENDS, REASONING, XML_FRAMES, any_of

_TEXT_STARTS = frozenset(start for start, kind in REASONING.items() if kind.may_be_text)
_LONGEST = 40  # No marker has more characters.


class ReasoningFilter:
    """`write` receives the reply's text. `discard` is called when everything written so far turns
    out to be reasoning, as when the chat template wrote the opening marker itself."""

    def __init__(self, write: Callable[[str], None], discard: Callable[[], None]) -> None:
        self.passes_all = False
        """Set once the text is a plan: only its parser can tell a marker from an argument."""
        self._write = write
        self._discard = discard
        self._held = ""  # Text held back because it may be the start of a marker.
        self._in_reply = False
        self._start: str | None = None  # The marker that started the open reasoning.
        self._thought: list[str] = []  # The open reasoning, kept if it may be the reply's text.
        self._has_reasoned = False
        self._shows_markers = False  # The reply has a marker as its own text.
        self._frame_ends: set[str] = set()

    def feed(self, text: str) -> None:
        text, self._held = self._held + text, ""
        while text and not self.passes_all:
            if self._start is not None:
                text = self._in_reasoning(text, self._start)
            else:
                text = self._reply(text) if self._in_reply else self._head(text)
        if self.passes_all and (text := self._held + text):
            self._held = ""
            self._write(text)

    def close(self, whole: bool) -> None:
        """`whole` means that the model stopped by itself, so an unclosed marker was only text."""
        held, self._held = self._held, ""
        if self._start is not None:
            held = "".join([*self._thought, held]) if whole and self._thought else ""
        if held:
            self._write(held)

    def _head(self, text: str) -> str:
        """Reads the reply's start. Markers open only here, so an answer may discuss them."""
        text = text.lstrip()
        frames = FRAMES | XML_FRAMES if self._has_reasoned else FRAMES
        markers = (*REASONING, *frames)
        marker = next((marker for marker in markers if text.startswith(marker)), "")
        if marker in REASONING:
            self._start, self._thought = marker, [marker] * (marker in _TEXT_STARTS)
        elif marker:
            self._frame_ends.update(frames[marker])
        elif any(marker.startswith(text) for marker in markers):
            self._held, text = text, ""
        else:
            self._in_reply = True
        return text[len(marker) :]

    def _in_reasoning(self, text: str, start: str) -> str:
        before, end, after = self._split(text, REASONING[start].ends)
        if end:
            self._end_reasoning(end)
        elif self._thought:
            self._thought.append(before)
        return after

    def _end_reasoning(self, end: str) -> None:
        self._start, self._in_reply, self._has_reasoned = None, False, True
        self._frame_ends = set(FRAMES.get(end, ()))

    def _reply(self, text: str) -> str:
        watched = self._frame_ends
        if not (self._has_reasoned or self._shows_markers):
            watched = watched | LONE_ENDS | _TEXT_STARTS
        before, marker, after = self._split(text, watched)
        if before:
            self._write(before)
        if self.passes_all:
            return marker + after
        if marker in self._frame_ends:
            self._in_reply, self._frame_ends = False, set()
        elif marker in _TEXT_STARTS:
            self._shows_markers = True
            self._write(marker)
        elif marker:
            self._discard()
            self._end_reasoning(marker)
        return after

    def _split(self, text: str, markers: Collection[str]) -> tuple[str, str, str]:
        """Splits at the first marker. With none, it holds back a tail that could start one."""
        if not markers:
            return text, "", ""
        whole, begun = _patterns(frozenset(markers))
        if found := whole.search(text):
            return text[: found.start()], found[0], text[found.end() :]
        if found := begun.search(text, max(len(text) - _LONGEST, 0)):
            text, self._held = text[: found.start()], found[0]
        return text, "", ""


def without_reasoning(text: str, whole: bool = True) -> str:
    kept: list[str] = []
    reader = ReasoningFilter(kept.append, kept.clear)
    reader.feed(text)
    reader.close(whole)
    return "".join(kept)


@cache
def _patterns(markers: frozenset[str]) -> tuple[re.Pattern[str], re.Pattern[str]]:
    begun = {marker[:length] for marker in markers for length in range(1, len(marker))}
    return re.compile(any_of(markers)), re.compile(rf"(?:{any_of(begun)})\Z")
