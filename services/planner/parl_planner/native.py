"""Assembles a provider's streamed `tool_calls` fragments, and emits each call once it is whole.

Providers differ in what marks a new call (an index, an id, a name, or nothing), and none marks a
call's end. So a call ends where its arguments' JSON closes.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from parl_core.model_text.call_markup import AROUND, find_calls
from parl_planner.toolset import parameter_aliases
from parl_schemas.errors import suggest
from parl_schemas.shapes import Shape, decoded, unique_keys
from parl_schemas.tools import ToolSpec

# The finish reasons with which providers say that the model ended its reply by itself.
STOPPED = {"stop", "tool_calls", "function_call", "end_turn", "stop_sequence", "eos", "eos_token"}
_OBJECT = Shape.of({"type": "object"}, complete=True)
_STANDARD_KEYS = {"index", "id", "type", "function"}
_MARKS = re.compile(r'["\\{}\[\]]')


class NativeCall(NamedTuple):
    id: str | None
    name: str
    arguments: str
    fault: str = ""
    """Why the call must not run, if that is already known."""
    extras: Sequence[dict[str, Any]] = ()
    """The fragments' other fields, such as a signature. More may come until the stream ends."""


class BadCall(Exception):
    """A tool call can't be run. The message is written for the model."""


@dataclass(slots=True)
class _Call:
    id: str | None
    index: object
    repeats: "_Call | None" = None  # The emitted call that this may duplicate, as servers do.
    name: str = ""
    parts: list[str] = field(default_factory=list)
    extras: list[dict[str, Any]] = field(default_factory=list)
    depth: int = 0
    in_string: bool = False
    skip: int = 0  # Characters to skip in the next part, after a trailing backslash.
    closed: bool = False
    emitted: bool = False

    @property
    def text(self) -> str:
        return "".join(self.parts).strip()

    @property
    def native(self) -> NativeCall:
        return NativeCall(self.id, self.name, self.text, extras=self.extras)

    @property
    def is_empty_object(self) -> bool:
        return self.closed and len(self.parts) <= 2 and self.text == "{}"

    def add(self, part: str) -> None:
        self.parts.append(part)
        for mark in _MARKS.finditer(part):
            if mark.start() < self.skip or self.closed:
                continue
            if mark[0] == "\\":
                self.skip = mark.end() + 1
            elif mark[0] == '"':
                self.in_string = not self.in_string
            elif not self.in_string:
                self.depth += 1 if mark[0] in "{[" else -1
                self.closed = self.depth <= 0
        self.skip = max(self.skip - len(part), 0)


class Assembler:
    def __init__(
        self, tools: Mapping[str, ToolSpec], on_call: Callable[[NativeCall], None]
    ) -> None:
        """`tools` is keyed by the names that the model was given."""
        self._tools = tools
        self._on_call = on_call
        self._calls: list[_Call] = []
        self._by_index: dict[object, _Call] = {}
        self._by_id: dict[str, _Call] = {}

    def feed(self, fragment: dict[str, Any]) -> None:
        function = fragment.get("function") or {}
        id, index = fragment.get("id") or None, fragment.get("index")
        name, text = function.get("name") or "", function.get("arguments")
        if not isinstance(text, str):
            text = "" if text is None else json.dumps(text)
        call = self._find(id, index, name, text.strip()) if id or name or text else None
        if extras := {key: value for key, value in fragment.items() if key not in _STANDARD_KEYS}:
            owner = call or self._by_id.get(id or "") or self._by_index.get(index)
            if owner is None and index is None and self._calls:
                owner = self._calls[-1]
            elif owner is None:  # The extras came before the call's name.
                owner = self._by_index[index] = _Call(id, index)
                self._calls.append(owner)
            (owner.repeats if owner.repeats and not text else owner).extras.append(extras)
        if call is None:
            return
        self._by_index[index] = call
        if id:
            call.id, self._by_id[id] = call.id or id, call
        if name != call.name:
            call.name += name
        if text.strip() and call.is_empty_object:  # The "{}" was a placeholder.
            call.parts, call.closed = [], False
        if text:
            call.add(text)
        if call.closed and call.name and not self._may_grow(call):
            self._emit(call)

    @property
    def unfinished(self) -> list[NativeCall]:
        return [call.native for call in self._calls if call.name and not call.emitted]

    def close(self) -> None:
        """Emits the remaining calls. Only for a normal end, when empty arguments mean none."""
        for call in self._calls:
            is_blank = not call.text and (not call.name or call.repeats is not None)
            if not call.emitted and not is_blank:
                self._emit(call)

    def _find(self, id: str | None, index: object, name: str, text: str) -> _Call | None:
        """The call that a fragment belongs to, which may be a new one."""
        known = self._by_id.get(id or "")
        if known is not None and name and index not in self._by_index:
            known = None  # This server uses one id for all calls.
        elif known is not None and index is not None and index in self._by_index:
            known = self._by_index[index] if self._by_index[index].id == id else known
        call = known or self._by_index.get(index)
        if call is None and not (id or name) and self._calls:
            call = self._calls[-1]  # A later fragment under a new index.
        if call is not None and self._continues(call, known is not None or not id, name, text):
            return call
        if not (name or text) and (known or not id):
            return None
        again = call is not None and call.emitted and call.name == name and id in (None, call.id)
        self._calls.append(_Call(id, index, call if again else None))
        return self._calls[-1]

    def _continues(self, call: _Call, same_id: bool, name: str, text: str) -> bool:
        if call.emitted:
            return False
        if not name:
            # Some servers make up an id for each fragment.
            is_full = call.closed and not (call.name and call.is_empty_object)
            return not is_full if text else same_id
        if not call.name:
            return same_id or call.id is None
        in_pieces = not call.parts and call.name not in self._tools
        return same_id and (name == call.name or in_pieces)

    def _may_grow(self, call: _Call) -> bool:
        spec = self._tools.get(call.name)
        return call.is_empty_object and bool(spec and spec.parameters.get("properties"))

    def _emit(self, call: _Call) -> None:
        call.emitted, text = True, call.text
        if call.repeats is not None and call.id is not None and text == call.repeats.text:
            return
        self._on_call(call.native)


def text_of(content: object) -> str:
    """The text of a message's or a delta's `content`, without any reasoning parts."""
    if isinstance(content, dict):
        is_text = content.get("type", "text") in ("text", "output_text")
        return text_of(content.get("text")) if is_text and not content.get("thought") else ""
    if isinstance(content, list):
        return "".join(map(text_of, content))
    return content if isinstance(content, str) else ""


def fragments_of(delta: dict[str, Any]) -> list[dict[str, Any]]:
    """Some servers still send the one `function_call` that came before `tool_calls`."""
    if older := not delta.get("tool_calls") and delta.get("function_call"):
        return [{"index": 0, "function": older}]
    return delta.get("tool_calls") or []


def calls_in_text(text: str, tools: Mapping[str, ToolSpec]) -> tuple[list[NativeCall], str]:
    """The calls that a server has left in the model's own markup, and the text without them."""
    calls, pieces, at = [], [], 0
    for found in find_calls(text, lambda name: _named(name, tools)) if tools else ():
        calls.append(NativeCall(None, found.name, found.arguments, found.fault))
        pieces.append(text[at : found.start])
        at = found.end
    return calls, AROUND.sub("", "".join([*pieces, text[at:]]))


def _named(name: str, tools: Mapping[str, ToolSpec]) -> ToolSpec | None:
    return tools.get(name) or next((spec for spec in tools.values() if spec.name == name), None)


def read_call(call: NativeCall, tools: Mapping[str, ToolSpec]) -> tuple[ToolSpec, dict[str, Any]]:
    if call.fault:
        raise BadCall(call.fault)
    name, spec = call.name[:100], _named(call.name, tools)
    if spec is None:
        what = f"there is no tool named {name}{suggest(name, tools)}"
        raise BadCall(what if name else "a tool call has arguments but no name")
    try:
        # Not strict, as models write raw newlines in strings.
        args = json.loads(call.arguments or "{}", object_pairs_hook=unique_keys, strict=False)
    except (ValueError, RecursionError) as error:
        raise BadCall(f"the arguments of {name} are not valid JSON: {error}") from None
    if isinstance(args, str):  # Encoded twice.
        args = decoded(args, _OBJECT)
    if not isinstance(args, dict | None):
        raise BadCall(f"the arguments of {name} must be one JSON object")
    real = {alias: name for name, alias in parameter_aliases(spec).items()}
    named = {real.get(key, key): value for key, value in (args or {}).items()}
    if len(named) < len(args or ()):
        raise BadCall(f"{name} got an argument twice, under two names")
    return spec, decoded(named, Shape.of(spec.parameters, complete=True))
