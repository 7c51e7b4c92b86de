"""The agent whose turn is being taken, which the SDK's functions act on."""

import threading
from collections import Counter
from collections.abc import Awaitable
from hashlib import blake2b
from typing import Any

from parl_agent.loop import Loop


class Agent:
    """One run of an agent, in WASM or in its app's process."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.request_id = ""
        self.tenant = ""
        self._seed = ""
        self._draws: Counter[str] = Counter()

    def begin(self, event: dict[str, Any]) -> None:
        """Takes the run's first event."""
        self.request_id, self.tenant = event.get("request_id", ""), event.get("tenant", "")
        self._seed = event["seed"]

    def draw(self, series: str) -> bytes:
        """The series' next 16 bytes. Drawing from one series does not move another."""
        self._draws[series] += 1
        name = f"{self._seed}/{series}/{self._draws[series]}"
        return blake2b(name.encode(), digest_size=16).digest()

    def call_function(self, tool: object, args: dict[str, Any]) -> Awaitable[Any]:
        """Calls a tool that was given as its function."""
        raise TypeError(f"name must be a string, not {type(tool).__name__}")


class _Turn(threading.local):
    agent: Agent | None = None


turn = _Turn()


def current() -> Agent:
    if turn.agent is None:
        raise RuntimeError(
            "this works only while PARL runs the agent: not at import, in a tool, or in a direct "
            "call of the agent's function"
        )
    return turn.agent
