"""A scripted model that takes 1,200 ms a turn, with a real tokenizer's tokens evenly paced."""

import asyncio
import json
import time
from collections.abc import Iterator
from functools import cache, partial
from itertools import pairwise
from typing import Any

from tokenizers import Tokenizer

from parl.testing import Chunk, Item, ScriptedModel, ToolCall

TURN_S = 1.2
TOKENIZER = "HuggingFaceTB/SmolLM2-360M-Instruct"

Transition = str | list[ToolCall]


@cache
def _tokenizer() -> Tokenizer:
    return Tokenizer.from_pretrained(TOKENIZER)


def tokens(text: str) -> list[str]:
    starts = [start for start, _ in _tokenizer().encode(text).offsets[1:]]
    return [text[start:end] for start, end in pairwise([0, *starts, len(text)])]


class PacedModel(ScriptedModel):
    def __init__(self) -> None:
        super().__init__(responder=self._reply)
        self.expect([])

    def expect(self, turns: list[Transition]) -> None:
        self._turns = [list(_pieces(turn)) for turn in turns]
        self._asked: list[dict[str, Any]] = []

    @property
    def calls(self) -> int:
        return len(self._asked)

    @property
    def tokens(self) -> int:
        """In and out: the text of each message, call and tool, with no chat template around it."""
        texts = []
        for request in self._asked:
            texts += [json.dumps(tool["function"]) for tool in request.get("tools", ())]
            for message in request["messages"]:
                texts.append(message.get("content") or "")
                for call in message.get("tool_calls", ()):
                    texts += call["function"].values()
        return sum(len(tokens(text)) for text in texts if text) + sum(map(len, self._turns))

    def _reply(self, request: dict[str, Any]) -> list[Item]:
        pieces, began = self._turns[self.calls], time.perf_counter()
        self._asked.append(request)

        async def until(share: float) -> None:
            await asyncio.sleep(began + TURN_S * share - time.perf_counter())

        waits = (partial(until, number / len(pieces)) for number in range(1, len(pieces) + 1))
        return [item for pair in zip(waits, pieces, strict=True) for item in pair]


def _pieces(turn: Transition) -> Iterator[Item]:
    if isinstance(turn, str):
        yield from tokens(turn)
        return
    for index, call in enumerate(turn):
        for key, text in (("name", call.name), ("arguments", json.dumps(call.args))):
            for token in tokens(text):
                fragment = {"index": index, "function": {key: token}}
                yield Chunk({"choices": [{"index": 0, "delta": {"tool_calls": [fragment]}}]})
