"""Puts a provider's streamed `tool_calls` together, and gives each call once it is whole.

Providers differ in what marks a new call (an index, an id, a name, or nothing), and none marks
its end. So the end is where the arguments' JSON closes.
"""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from parl_schemas.errors import suggest
from parl_schemas.tools import ToolSpec

# What providers call a reply that the model itself has ended.
STOPPED = {"stop", "tool_calls", "function_call", "end_turn", "stop_sequence", "eos", "eos_token"}
_MARKS = re.compile(r'["\\{}\[\]]')


class NativeCall(NamedTuple):
    id: str | None
    name: str
    arguments: str


class BadCall(Exception):
    """The message is for the model."""


@dataclass(slots=True)
class _Call:
    id: str | None
    index: object
    echoes: "_Call | None" = None  # Some servers send a call, or its name, once more at its end.
    name: str = ""
    parts: list[str] = field(default_factory=list)
    depth: int = 0
    in_string: bool = False
    skip: int = 0  # Where the next part's marks begin to count, after a backslash.
    closed: bool = False
    given: bool = False

    @property
    def text(self) -> str:
        return "".join(self.parts).strip()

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
        """`tools` are by the names that the model was given."""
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
        if not (id or name or text):
            return
        call = self._find(id, index, name, text.strip())
        if call is None:
            return
        self._by_index[index] = call
        if id:
            call.id, self._by_id[id] = call.id or id, call
        if name != call.name:
            call.name += name
        if text.strip() and call.is_empty_object:  # It stood in for those that follow.
            call.parts, call.closed = [], False
        if text:
            call.add(text)
        if call.closed and call.name and not self._may_grow(call):
            self._give(call)

    @property
    def unfinished(self) -> list[NativeCall]:
        return [NativeCall(c.id, c.name, c.text) for c in self._calls if c.name and not c.given]

    def close(self) -> None:
        """Only after a stream that ended normally, as no arguments may then mean none."""
        for call in self._calls:
            unsaid = not call.text and (not call.name or call.echoes is not None)
            if not call.given and not unsaid:
                self._give(call)

    def _find(self, id: str | None, index: object, name: str, text: str) -> _Call | None:
        """The call that a fragment belongs to, which may be a new one."""
        known = self._by_id.get(id or "")
        if known is not None and name and index not in self._by_index:
            known = None  # One id for every call.
        elif known is not None and index is not None and index in self._by_index:
            known = self._by_index[index] if self._by_index[index].id == id else known
        call = known or self._by_index.get(index)
        if call is None and not (id or name) and self._calls:
            call = self._calls[-1]  # A later fragment under a new index.
        if call is not None and self._continues(call, known is not None or not id, name, text):
            return call
        if not (name or text) and (known or not id):
            return None
        again = call is not None and call.given and call.name == name and id in (None, call.id)
        self._calls.append(_Call(id, index, call if again else None))
        return self._calls[-1]

    def _continues(self, call: _Call, same_id: bool, name: str, text: str) -> bool:
        if call.given:
            return False
        if not name:
            # Some servers make up an id for each fragment.
            return (same_id or bool(text)) and not (call.closed and text and not self._stub(call))
        if not call.name:
            return same_id or call.id is None
        in_pieces = not call.parts and call.name not in self._tools
        return same_id and (name == call.name or in_pieces)

    def _stub(self, call: _Call) -> bool:
        return bool(call.name) and call.is_empty_object

    def _may_grow(self, call: _Call) -> bool:
        spec = self._tools.get(call.name)
        return call.is_empty_object and bool(spec and spec.parameters.get("properties"))

    def _give(self, call: _Call) -> None:
        call.given, text = True, call.text
        if call.echoes is not None and call.id is not None and text == call.echoes.text:
            return
        self._on_call(NativeCall(call.id, call.name, text))


def read_call(call: NativeCall, tools: Mapping[str, ToolSpec]) -> tuple[ToolSpec, dict[str, Any]]:
    name = call.name[:100]
    spec = tools.get(call.name) or next((s for s in tools.values() if s.name == call.name), None)
    if spec is None:
        what = f"there is no tool named {name}{suggest(name, tools)}"
        raise BadCall(what if name else "a tool call has arguments but no name")
    try:
        # Not strict, as models write raw newlines in strings.
        args = json.loads(call.arguments or "{}", object_pairs_hook=_unique, strict=False)
    except (ValueError, RecursionError) as error:
        raise BadCall(f"the arguments of {name} are not valid JSON: {error}") from None
    if not isinstance(args, dict | None):
        raise BadCall(f"the arguments of {name} must be one JSON object")
    return spec, args or {}


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return found
