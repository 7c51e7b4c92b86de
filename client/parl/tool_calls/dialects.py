"""How OpenAI's two APIs and Anthropic's spell tools, calls and results. It needs neither SDK."""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from parl_planner.native import STOPPED, Assembler, NativeCall
from parl_schemas.errors import ConfigError
from parl_schemas.tools import ToolSpec

Api = Literal["openai", "responses", "anthropic"]
Json = dict[str, Any]


class Answer(NamedTuple):
    call_id: str
    content: str
    failed: bool


class Dialect(ABC):
    """Reads one response, whole or event by event, and passes on each call once it is complete."""

    def __init__(
        self, tools: Mapping[str, ToolSpec], on_call: Callable[[NativeCall], None]
    ) -> None:
        self.stopped = False
        """The model ended the response itself: it was not cut off."""
        self._on_call = on_call

    @staticmethod
    @abstractmethod
    def definition(tool: Json) -> Json:
        """From the chat API's, which is how a `Toolset` has it."""

    @abstractmethod
    def whole(self, response: Json) -> None: ...

    @abstractmethod
    def event(self, event: Json) -> None: ...

    @abstractmethod
    def close(self) -> list[Json]:
        """Passes on any calls that are left, and gives the model's turn as messages."""

    @abstractmethod
    def results(self, answers: list[Answer]) -> list[Json]: ...


class Chat(Dialect):
    def __init__(
        self, tools: Mapping[str, ToolSpec], on_call: Callable[[NativeCall], None]
    ) -> None:
        super().__init__(tools, on_call)
        self._message: Json | None = None
        self._texts: list[str] = []
        self._calls: list[Json] = []
        self._assembler = Assembler(tools, self._take)

    @staticmethod
    def definition(tool: Json) -> Json:
        return tool

    def whole(self, response: Json) -> None:
        choice = (response.get("choices") or [{"message": response}])[0]
        self._message = choice["message"]
        self._finish(choice.get("finish_reason") or "stop")
        for call in choice["message"].get("tool_calls") or ():
            function = call.get("function") or {}
            arguments = _text(function.get("arguments"))
            self._take(NativeCall(call.get("id"), function.get("name", ""), arguments))

    def event(self, event: Json) -> None:
        # The SDK's helper wraps each chunk, and adds events of its own.
        chunk = event.get("chunk", event)
        for choice in chunk.get("choices") or ():
            if choice.get("index"):
                continue
            delta = choice.get("delta") or {}
            self._texts.append(delta.get("content") or "")
            for fragment in delta.get("tool_calls") or ():
                self._assembler.feed(fragment)
            if reason := choice.get("finish_reason"):
                self._finish(reason)

    def _finish(self, reason: str) -> None:
        self.stopped = reason.lower() in STOPPED

    def _take(self, call: NativeCall) -> None:
        call = call._replace(id=call.id or f"call_{len(self._calls)}")
        function = {"name": call.name, "arguments": call.arguments or "{}"}
        self._calls.append({"id": call.id, "type": "function", "function": function})
        self._on_call(call)

    def close(self) -> list[Json]:
        if self._message is not None:
            return [self._message]
        if self.stopped:
            self._assembler.close()
        else:
            for call in self._assembler.unfinished:  # Servers refuse half a JSON text in a history.
                self._take(call._replace(arguments=CUT_OFF))
        calls = {"tool_calls": self._calls} if self._calls else {}
        return [{"role": "assistant", "content": "".join(self._texts) or None, **calls}]

    def results(self, answers: list[Answer]) -> list[Json]:
        return [{"role": "tool", "tool_call_id": a.call_id, "content": a.content} for a in answers]


class Responses(Dialect):
    def __init__(
        self, tools: Mapping[str, ToolSpec], on_call: Callable[[NativeCall], None]
    ) -> None:
        super().__init__(tools, on_call)
        self._items: list[Json] = []

    @staticmethod
    def definition(tool: Json) -> Json:
        # Strict, which is its default, would make every optional parameter required.
        return {"type": "function", "strict": False, **tool["function"]}

    def whole(self, response: Json) -> None:
        self.stopped = response.get("status", "completed") == "completed"
        for item in response["output"]:
            self._take(item)

    def event(self, event: Json) -> None:
        if event.get("type") == "response.output_item.done":
            self._take(event["item"])
        self.stopped |= event.get("type") == "response.completed"

    def _take(self, item: Json) -> None:
        self._items.append(item)
        if item.get("type") == "function_call":
            whole = item.get("status") != "incomplete"
            arguments = item.get("arguments", "") if whole else CUT_OFF
            self._on_call(NativeCall(item["call_id"], item["name"], arguments))

    def close(self) -> list[Json]:
        return self._items

    def results(self, answers: list[Answer]) -> list[Json]:
        kind = "function_call_output"
        return [{"type": kind, "call_id": a.call_id, "output": a.content} for a in answers]


class Anthropic(Dialect):
    def __init__(
        self, tools: Mapping[str, ToolSpec], on_call: Callable[[NativeCall], None]
    ) -> None:
        super().__init__(tools, on_call)
        self._blocks: list[Json] = []
        self._open: dict[int, tuple[Json, dict[str, list[str]]]] = {}
        self._bare: list[NativeCall] = []  # With no arguments, which may be a cut just before them.

    @staticmethod
    def definition(tool: Json) -> Json:
        function = dict(tool["function"])
        function["input_schema"] = function.pop("parameters")
        return function

    def whole(self, response: Json) -> None:
        self._blocks = response["content"]
        self.stopped = response.get("stop_reason", "end_turn") in (*STOPPED, "tool_use")
        for block in self._blocks:
            if block.get("type") == "tool_use":
                # The last one may be cut short, though it reads as whole.
                whole = self.stopped or block is not self._blocks[-1]
                arguments = _text(block.get("input")) if whole else CUT_OFF
                self._on_call(NativeCall(block["id"], block["name"], arguments))

    def event(self, event: Json) -> None:
        kind, delta = event.get("type"), event.get("delta") or {}
        if kind == "content_block_start":
            self._blocks.append(block := dict(event["content_block"]))
            self._open[event["index"]] = (block, defaultdict(list))
        elif kind == "content_block_delta":
            block, pieces = self._open[event["index"]]
            if "citation" in delta:
                block["citations"] = [*block.get("citations", ()), delta["citation"]]
            for key in delta.keys() & {"text", "thinking", "signature", "partial_json"}:
                pieces[key].append(delta[key])
        elif kind == "content_block_stop":
            self._end(event["index"])
        elif kind == "message_delta" and "stop_reason" in delta:
            self.stopped = delta["stop_reason"] in (*STOPPED, "tool_use")

    def _end(self, index: int) -> None:
        block, pieces = self._open.pop(index)
        arguments = "".join(pieces.pop("partial_json", ()))
        block |= {key: block.get(key, "") + "".join(parts) for key, parts in pieces.items()}
        with suppress(ValueError, RecursionError):
            block["input"] = json.loads(arguments)
        if block.get("type") == "tool_use":
            call = NativeCall(block["id"], block["name"], arguments or _text(block.get("input")))
            if arguments:
                self._on_call(call)
            else:
                self._bare.append(call)

    def close(self) -> list[Json]:
        for index in list(self._open):
            self._end(index)
        for call in self._bare:
            self._on_call(call if self.stopped else call._replace(arguments=CUT_OFF))
        return [{"role": "assistant", "content": self._blocks}]

    def results(self, answers: list[Answer]) -> list[Json]:
        order = {block.get("id"): at for at, block in enumerate(self._blocks)}
        blocks = [
            {"type": "tool_result", "tool_use_id": id, "content": content, "is_error": failed}
            for id, content, failed in sorted(answers, key=lambda answer: order[answer.call_id])
        ]
        return [{"role": "user", "content": blocks}] if blocks else []


CUT_OFF = '{"cut off": true}'
"""In place of the arguments of a call that the response ended in."""

DIALECTS: dict[str, type[Dialect]] = {
    "openai": Chat,
    "responses": Responses,
    "anthropic": Anthropic,
}
EXPECTED = "give a response of OpenAI's or Anthropic's API, its stream, or its message"


def of_response(response: Json) -> type[Dialect]:
    if isinstance(response.get("output"), list):
        return Responses
    is_message = response.get("role") == "assistant"
    if is_message and isinstance(response.get("content"), list) and "tool_calls" not in response:
        return Anthropic
    if is_message or "message" in (response.get("choices") or [{}])[0]:
        return Chat
    raise ConfigError(f"{EXPECTED}; this has no choices, output or assistant's role")


def of_event(event: Json) -> type[Dialect]:
    kind = str(event.get("type"))
    if "choices" in event or kind == "chunk":
        return Chat
    if kind.startswith("response."):
        return Responses
    if kind in ("message_start", "ping"):
        return Anthropic
    raise ConfigError(f"{EXPECTED}; this does not start as any of their streams does")


def _text(arguments: object) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments)
