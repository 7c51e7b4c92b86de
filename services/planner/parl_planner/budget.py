"""What is left of a run's `max_tokens`, for one request to the model.

Only the provider can count tokens. Before it has, and if it never does, they are estimated.
"""

from typing import Any

from pydantic_core import to_json

from parl_planner.prompts import Message
from parl_schemas.outcomes import Usage
from parl_schemas.streams import tokens_in

OUT_OF_TOKENS = "out_of_tokens"


class Budget:
    def __init__(self, tokens_left: int, messages: list[Message], tools: Any) -> None:
        size = sum(len(message["content"].encode()) for message in messages)
        self.prompt_tokens = tokens_in(size + len(to_json(tools) if tools else b""))
        self.for_reply = tokens_left - self.prompt_tokens

    def estimate(self, reply_bytes: int) -> Usage:
        return Usage(0, self.prompt_tokens, tokens_in(reply_bytes))
