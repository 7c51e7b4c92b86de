"""OpenAI's chat and responses APIs, and servers like them."""

from parl.tool_calls.deltas import merge
from parl.tool_calls.dialect import CUT_OFF, Dialect, Json, ToolResult, json_text
from parl_planner.native import STOPPED, Assembler, NativeCall, calls_in_text, text_of
from parl_planner.reasoning_filter import without_reasoning
from parl_planner.toolset import MAX_CHAT_TOOLS, Toolset
from parl_schemas.errors import ConfigError

_UNREADABLE = '{"cut off": true}'  # Servers refuse half a JSON text in a history.


class Chat(Dialect):
    def _reset(self) -> None:
        self._message: Json | None = None
        self._deltas: list[Json] = []
        self._calls: list[NativeCall] = []
        self._assembler = Assembler(self._tools, self._take)

    @staticmethod
    def definitions(tools: Toolset) -> list[Json]:
        if len(tools.specs) > MAX_CHAT_TOOLS:
            raise ConfigError(
                f"the chat API takes at most {MAX_CHAT_TOOLS} tools, and there are "
                f"{len(tools.specs)}, so {list(tools.specs)[MAX_CHAT_TOOLS]} and those after it "
                "don't fit; choose some with tools="
            )
        return tools.definitions

    def read_response(self, response: Json) -> None:
        choice = (response.get("choices") or [{"message": response}])[0]
        self._message = choice["message"]
        self._finish(choice.get("finish_reason") or "stop")
        for call in choice["message"].get("tool_calls") or ():
            function = call.get("function") or {}
            arguments = json_text(function.get("arguments"))
            self._take(NativeCall(call.get("id"), function.get("name", ""), arguments))

    def read_event(self, event: Json) -> None:
        # The SDK's helper wraps each chunk, and adds events of its own.
        chunk = event.get("chunk", event)
        for choice in chunk.get("choices") or ():
            if choice.get("index"):
                continue
            self._deltas.append(delta := dict(choice.get("delta") or {}))
            for fragment in delta.pop("tool_calls", None) or ():
                self._assembler.feed(fragment)
            if reason := choice.get("finish_reason"):
                self._finish(reason)

    def _finish(self, reason: str) -> None:
        self.stopped = reason.lower() in STOPPED

    def _take(self, call: NativeCall) -> None:
        call = call._replace(id=call.id or f"call_{len(self._calls)}")
        self._calls.append(call)
        self._on_call(call)

    def close(self) -> list[Json]:
        if self._message is not None and self._calls:
            return [self._message]
        if self.stopped:
            self._assembler.close()
        else:
            for call in self._assembler.unfinished:
                self._take(call._replace(fault=CUT_OFF))
        message = self._message or self._streamed_message()
        if not self._calls:
            message = self._take_markup(message)
        calls = {"tool_calls": list(map(_as_sent, self._calls))} if self._calls else {}
        return [message | calls]

    def _streamed_message(self) -> Json:
        """Keeps every field: a provider may refuse a turn without its reasoning or signature."""
        message = merge(self._deltas)
        return message | {"role": "assistant", "content": message.get("content") or None}

    def _take_markup(self, message: Json) -> Json:
        """Finds calls in the text, where a server with no parser for its model leaves them."""
        text = without_reasoning(text_of(message.get("content")), self.stopped)
        calls, rest = calls_in_text(text, self._tools)
        for call in calls:
            self._take(call)
        return message | {"content": rest.strip() or None} if calls else message

    def results(self, answers: list[ToolResult]) -> list[Json]:
        return [{"role": "tool", "tool_call_id": a.call_id, "content": a.content} for a in answers]


def _as_sent(call: NativeCall) -> Json:
    arguments = _UNREADABLE if call.fault else call.arguments or "{}"
    function = {"name": call.name or "unreadable", "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function} | merge(call.extras, False)


class Responses(Dialect):
    def _reset(self) -> None:
        self._items: list[Json] = []

    @staticmethod
    def definitions(tools: Toolset) -> list[Json]:
        # The API defaults to strict, which would make every optional parameter required.
        return [{"type": "function", "strict": False, **t["function"]} for t in tools.definitions]

    def read_response(self, response: Json) -> None:
        self.stopped = response.get("status", "completed") == "completed"
        for item in response["output"]:
            self._take(item)

    def read_event(self, event: Json) -> None:
        if event.get("type") == "response.output_item.done":
            self._take(event["item"])
        self.stopped |= event.get("type") == "response.completed"

    def _take(self, item: Json) -> None:
        self._items.append(item)
        if item.get("type") == "function_call":
            fault = CUT_OFF if item.get("status") == "incomplete" else ""
            arguments = item.get("arguments", "")
            self._on_call(NativeCall(item["call_id"], item["name"], arguments, fault))

    def close(self) -> list[Json]:
        return self._items

    def results(self, answers: list[ToolResult]) -> list[Json]:
        kind = "function_call_output"
        return [{"type": kind, "call_id": a.call_id, "output": a.content} for a in answers]
