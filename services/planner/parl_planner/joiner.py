"""Reads the joiner's text as it streams: an answer, or "Replan:" and a further plan.

Only the start of the text decides which, so an answer may contain "Replan:" later on. Any reasoning
has already been removed from the text.
"""

import json
import re
from collections.abc import Callable

from parl_core.model_text import call_markup
from parl_schemas.streams import TokenStream

_HEAD_CHARS = 200
# Text that may be the start of one of these is held back. Case and spaces are ignored.
_WRAPPERS = ("thought:", "action:", "finish(")
_JSON_OPENINGS = tuple(
    f'{fence}{{"{key}":' for fence in ("", "```", "```json") for key in ("thought", "action")
)
_MARKUP = re.compile(r"[\s*#]")
_REPLAN = re.compile(r"[\s*#]*+replan\**+[ \t]*+(?:[:(]\**|(?=\r?\n))", re.IGNORECASE)
_ACTION = re.compile(
    r"(?:\A|^[\s*#]*?action[\s*]*+:)[\s*]*+(finish|replan)\b[ \t]*+([(\[:]?)",
    re.IGNORECASE | re.MULTILINE,
)
_END_MARKER = re.compile(r"<END_OF_\w+>\Z")
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL)


class Joiner:
    def __init__(self, stream: TokenStream, wants_json: bool, holds_markup: bool = False) -> None:
        """Text that begins with a call's markup counts as a further plan. With `holds_markup` such
        text is only held back, because the caller reads those calls itself."""
        self.replanned = False
        self._stream = stream
        self._wrappers = _WRAPPERS + (() if wants_json else _JSON_OPENINGS)
        self._read: Callable[[str], None] = self._head
        self._held: list[str] = []
        self._holds_markup = holds_markup

    def feed(self, text: str) -> None:
        self._read(text)

    def close(self) -> None:
        read, text = self._read, self._release()
        if read == self._wrapped:
            self._unwrap(text.strip())
        elif read == self._reason or (read == self._head and _REPLAN.match(f"{text}\n")):
            self._replan(f"{text}\n")
        else:
            self._stream.write(text)

    def _release(self, more: str = "") -> str:
        text, self._held = "".join(self._held) + more, []
        return text

    def _enter(self, read: Callable[[str], None], text: str) -> None:
        self._read = read
        read(text)

    def _head(self, more: str) -> None:
        text = self._release(more).lstrip()
        bare = _MARKUP.sub("", text[:_HEAD_CHARS]).lower()
        if text.startswith(call_markup.OPENINGS):
            if self._holds_markup:
                self._enter(self._wrapped, text)
            else:
                self._replan(f"\n{text}")
        elif _REPLAN.match(text):
            self._enter(self._reason, text)
        elif bare.startswith(self._wrappers):
            self._enter(self._wrapped, text)
        elif len(text) < _HEAD_CHARS and (
            any(opening.startswith(bare) for opening in ("replan:", *self._wrappers))
            or any(opening.startswith(text) for opening in call_markup.OPENINGS)
        ):
            self._held = [text]
        else:
            self._enter(self._stream.write, text)

    def _reason(self, more: str) -> None:
        if "\n" in more:
            self._replan(self._release(more))
        else:
            self._held.append(more)

    def _replan(self, text: str) -> None:
        """The first line is the reason, and the rest is the plan."""
        first, _, rest = text.partition("\n")
        keyword = _REPLAN.match(f"{first}\n")
        reason = first[keyword.end() :] if keyword else first
        if keyword and "(" in keyword[0]:
            reason = reason.rstrip().removesuffix(")")
        self.replanned, self._read = True, self._stream.write
        self._stream.switch("plan", reason.strip())
        self._stream.write(rest)

    def _wrapped(self, more: str) -> None:
        """Buffers an answer in another framework's format, which is unwrapped once it is whole."""
        self._held.append(more)

    def _unwrap(self, text: str) -> None:
        verb, content = _json_action(text) or _text_action(text) or ("finish", text)
        if verb == "replan":
            self._replan(content)
        else:
            self._stream.write(content)


def _text_action(text: str) -> tuple[str, str] | None:
    found = _ACTION.search(text)
    if found is None:
        return None
    content = _END_MARKER.sub("", text[found.end() :]).strip()
    if closer := {"(": ")", "[": "]"}.get(found[2]):
        content = content.removesuffix(closer)
    return found[1].lower(), content


def _json_action(text: str) -> tuple[str, str] | None:
    try:
        wrapper = json.loads(fenced[1] if (fenced := _FENCED.fullmatch(text)) else text)
    except (ValueError, RecursionError):
        return None
    action = wrapper.get("action") if isinstance(wrapper, dict) else None
    if isinstance(action, dict):
        for key, verb in (("response", "finish"), ("feedback", "replan")):
            if isinstance(action.get(key), str):
                return verb, action[key]
    elif isinstance(action, str) and action.lower() in ("finish", "final answer", "replan"):
        said = [value for key, value in wrapper.items() if key not in ("thought", "action")]
        if len(said) == 1 and isinstance(said[0], str):
            return "replan" if action.lower() == "replan" else "finish", said[0]
    return "finish", text
