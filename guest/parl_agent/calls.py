"""What an agent can ask of its host. Nothing is sent until it is awaited."""

import asyncio
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

from parl_agent import turns


async def call_tool(name: str, args: Mapping[str, Any] | None = None) -> Any:
    """The tool's output. Raises `CallError` if it fails."""
    return await _request("call", tool=_text("name", name), args=_object("args", args))


async def ask(
    question: str, *, instructions: str | None = None, schema: Mapping[str, Any] | None = None
) -> Any:
    """The model's answer: text, or a value that fits `schema`, a JSON Schema."""
    return await _request("ask", **_question(question, instructions, schema))


async def plan(
    question: str,
    *,
    instructions: str | None = None,
    schema: Mapping[str, Any] | None = None,
    tools: Iterable[str] | None = None,
) -> Any:
    """Like `ask`, but the model may call tools first: those in `tools`, if it is given."""
    fields = _question(question, instructions, schema)
    if isinstance(tools, str):
        raise TypeError("tools must be a list of names, not one string")
    if tools is not None:
        fields["tools"] = [_text("a tool's name", name) for name in tools]
    return await _request("plan", **fields)


async def call_agent(name: str, intent: Mapping[str, Any] | None = None) -> Any:
    """Another agent's output. Raises `CallError` if it fails."""
    return await _request("agent", name=_text("name", name), intent=_object("intent", intent))


async def sleep(seconds: float | timedelta) -> None:
    """Waits on the host, so the wait outlives any process. `asyncio.sleep` does the same."""
    delay = seconds.total_seconds() if isinstance(seconds, timedelta) else seconds
    if delay > 0:
        await asyncio.sleep(delay)
    else:  # asyncio would not leave the turn, and a loop that polls would never end.
        await _request("sleep", ms=0)


def parl_clock_now() -> int:
    """The host's time, in nanoseconds since 1970. It stands still during a turn."""
    return turns.current().loop.now_ns


def request_id() -> str:
    """The id of the run."""
    return turns.current().request_id


def tenant() -> str:
    """The tenant that the run belongs to."""
    return turns.current().tenant


def _request(op: str, **fields: Any) -> "asyncio.Future[Any]":
    return turns.current().loop.request(op, fields)


def _question(
    question: str, instructions: str | None, schema: Mapping[str, Any] | None
) -> dict[str, Any]:
    fields: dict[str, Any] = {"question": _text("question", question)}
    if instructions is not None:
        fields["instructions"] = _text("instructions", instructions)
    if schema is not None:
        fields["schema"] = _object("schema", schema)
    return fields


# Types are checked here, as the host would end the run for a bad command with no line to point at.
def _text(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a string, not {type(value).__name__}")
    return value


def _object(what: str, value: object) -> dict[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise TypeError(f"{what} must be a dict, not {type(value).__name__}")
    return dict(value or {})
