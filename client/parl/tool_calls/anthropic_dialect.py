"""Anthropic's messages API.

Its streams can retract a call. A block that was cut off is closed like any other, or marked
`incomplete`, and a `fallback` block discards the calls of the previous model. So a read starts only
when the model has gone on to another block, and a call with effects only at the end.
"""

import json
from collections import defaultdict
from contextlib import suppress

from parl.tool_calls.dialect import CUT_OFF, Dialect, Json, ToolResult, json_text
from parl_planner.native import STOPPED, NativeCall
from parl_planner.toolset import Toolset

_PAUSES = ("pause_turn", "compaction")
_CLEAN_STOPS = (*STOPPED, "tool_use", *_PAUSES)
_REFUSED = "it was not run, since the model declined to go on"
# Blocks that the API refuses to take back if they came before a `fallback` block.
_MODEL_SPECIFIC = ("thinking", "redacted_thinking", "connector_text", "tool_use")


class Anthropic(Dialect):
    def _reset(self) -> None:
        self._reason: str | None = None
        self._blocks: list[Json] = []  # The blocks that are closed, and not discarded.
        self._open: dict[int, tuple[Json, dict[str, list[str]]]] = {}
        self._waiting: list[NativeCall] = []
        self._latest: NativeCall | None = None  # Set while the last block is a call.

    @staticmethod
    def definitions(tools: Toolset) -> list[Json]:
        functions = (tool["function"] for tool in tools.definitions)
        return [
            {"name": f["name"], "description": f["description"], "input_schema": f["parameters"]}
            for f in functions
        ]

    def read_response(self, response: Json) -> None:
        self._reason = response.get("stop_reason", "end_turn")
        for block in response.get("content") or ():
            self._add(block)

    def read_event(self, event: Json) -> None:
        kind, delta = event.get("type"), event.get("delta") or {}
        if kind == "message_start":  # A second start is a proxy's retry, and replaces the first.
            self._reset()
            self.read_response({"stop_reason": None, **event.get("message", {})})
        elif kind == "content_block_start":
            block = dict(event["content_block"])
            if block.get("type") == "fallback":
                self._open.clear()
            else:
                self._start_reads()
            self._open[event["index"]] = (block, defaultdict(list))
        elif kind == "content_block_delta":
            block, pieces = self._open[event["index"]]
            if "citation" in delta:
                block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
            for key, piece in delta.items():
                if key != "type" and isinstance(piece, str):
                    pieces[key].append(piece)
        elif kind == "content_block_stop":
            block, arguments = self._take_open(event["index"])
            if event.get("incomplete"):
                self._latest = None
            else:
                self._add(block, arguments)
        elif kind == "message_delta" and delta.get("stop_reason"):
            self._reason = delta["stop_reason"]
            if self._reason in _CLEAN_STOPS:
                self._start_reads()
        elif kind == "error":
            self._reason = "error"

    def _take_open(self, index: int) -> tuple[Json, str]:
        block, pieces = self._open.pop(index)
        arguments = "".join(pieces.pop("partial_json", ()))
        block |= {key: (block.get(key) or "") + "".join(parts) for key, parts in pieces.items()}
        with suppress(ValueError, RecursionError):
            if isinstance(value := json.loads(arguments), dict):
                block["input"] = value
        return block, arguments

    def _add(self, block: Json, arguments: str = "", fault: str = "") -> None:
        self._latest = None
        if block.get("type") == "fallback":
            answered = {earlier.get("tool_use_id") for earlier in self._blocks}
            self._blocks = [b for b in self._blocks if _survives_fallback(b, answered)]
            self._waiting = []
        elif block.get("type") == "tool_use":
            arguments = arguments or json_text(block.get("input"))
            self._latest = NativeCall(block["id"], block["name"], arguments, fault)
            self._waiting.append(self._latest)
        self._blocks.append(block)

    def _start_reads(self) -> None:
        waiting, self._waiting, self._latest = self._waiting, [], None
        for call in waiting:
            spec = self._tools.get(call.name)
            is_read = spec is not None and not spec.profile.ledgered
            (self._on_call if is_read else self._waiting.append)(call)

    def close(self) -> list[Json]:
        self.stopped = self._reason in _CLEAN_STOPS and not self._open
        self.paused = self._reason in _PAUSES
        for index in list(self._open):
            block, arguments = self._take_open(index)
            if block.get("type") == "tool_use" or block.get("text"):
                self._add(block, arguments, CUT_OFF)
        for call in self._waiting:
            if self._reason == "refusal":
                call = call._replace(fault=_REFUSED)
            elif call is self._latest and not self.stopped:  # It may be cut off, though it parses.
                call = call._replace(fault=CUT_OFF)
            self._on_call(call)
        # The API refuses a turn with no content.
        return [{"role": "assistant", "content": self._blocks}] if self._blocks else []

    def results(self, answers: list[ToolResult]) -> list[Json]:
        """Leaves out the result of a read whose block was later discarded."""
        by_id = {answer.call_id: answer for answer in answers}
        kept = [by_id[block["id"]] for block in self._blocks if block.get("type") == "tool_use"]
        blocks = [
            {"type": "tool_result", "tool_use_id": id, "content": content, "is_error": failed}
            for id, content, failed in kept
        ]
        return [{"role": "user", "content": blocks}] if blocks else []


def _survives_fallback(block: Json, answered: set[object]) -> bool:
    kind = str(block.get("type"))
    if kind in _MODEL_SPECIFIC:
        return False
    return not kind.endswith("_tool_use") or block.get("id") in answered
