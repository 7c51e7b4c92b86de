"""The interface of a dialect: one provider's format for tools, calls and results."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from parl_planner.native import NativeCall
from parl_planner.toolset import Toolset
from parl_schemas.tools import ToolSpec

Json = dict[str, Any]

CUT_OFF = "it was not run, since the response was cut off"


class ToolResult(NamedTuple):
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
        self.paused = False
        """The provider has more to do in this turn, and goes on when the turn is sent back."""
        self._tools = tools
        self._on_call = on_call
        self._reset()

    @abstractmethod
    def _reset(self) -> None: ...

    @staticmethod
    @abstractmethod
    def definitions(tools: Toolset) -> list[Json]: ...

    @abstractmethod
    def read_response(self, response: Json) -> None: ...

    @abstractmethod
    def read_event(self, event: Json) -> None: ...

    @abstractmethod
    def close(self) -> list[Json]:
        """Passes on any calls that are left, and gives the model's turn as messages."""

    @abstractmethod
    def results(self, answers: list[ToolResult]) -> list[Json]: ...


def json_text(arguments: object) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments)
