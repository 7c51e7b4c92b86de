"""What an agent can ask of its host. Nothing is sent until it is awaited."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

from parl_agent.running import current

AGENT_NAME = "__parl_agent__"  # An attribute of an app agent's function.


async def call_tool(name: str | Callable[..., Any], args: Mapping[str, Any] | None = None) -> Any:
    """The tool's output, as JSON. Raises `CallError` if it fails.

    An app's agent may give the tool's function for its name, and then gets its return type.
    """
    if not isinstance(name, str):
        return await current().call_function(name, _object("args", args))
    return await _request("call", tool=name, args=_object("args", args))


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


async def ask_user(
    question: str, *, choices: Iterable[Any] | None = None, schema: Mapping[str, Any] | None = None
) -> Any:
    """A person's answer, from `run.respond`: one of `choices`, or a value that fits `schema`, a
    JSON Schema. Raises `CallError` if they decline, or don't answer in time."""
    args: dict[str, Any] = {"question": _text("question", question)}
    if isinstance(choices, str):
        raise TypeError("choices must be a list, not one string")
    if choices is not None:
        args["choices"] = list(choices)
    if schema is not None:
        args["schema"] = _object("schema", schema)
    return await call_tool("ask_user", args)


async def call_agent(
    name: str | Callable[..., Any], intent: Mapping[str, Any] | None = None
) -> Any:
    """Another agent's output, by its name or its function. Raises `CallError` if it fails."""
    name = getattr(name, AGENT_NAME, name)
    return await _request("agent", name=_text("name", name), intent=_object("intent", intent))


async def sleep(seconds: float | timedelta) -> None:
    """Waits on the host, so the wait outlives any process. `asyncio.sleep` does the same."""
    delay = seconds.total_seconds() if isinstance(seconds, timedelta) else seconds
    if delay > 0:
        await asyncio.sleep(delay)
    else:  # asyncio would not leave the turn, and a loop that polls would never end.
        await _request("sleep", ms=0)


async def receive(name: str, timeout: float | timedelta | None = None) -> Any:
    """The value of the next message of that name. Raises `TimeoutError` after `timeout` seconds."""
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    # With no time at all, asyncio would give up before the host could hand over a kept message.
    async with asyncio.timeout(None if seconds is None else max(seconds, 0.001)):
        return await _request("receive", name=_text("name", name))


def now() -> datetime:
    """The time, in UTC, when the agent was last woken. It is the same on every replay."""
    return datetime.fromtimestamp(0, UTC) + timedelta(microseconds=parl_clock_now() // 1000)


def random() -> float:
    """A number from 0 up to 1, the same on every replay. It is no source of secrets."""
    return (int.from_bytes(current().draw("random")[:7]) >> 3) / (1 << 53)


def uuid() -> UUID:
    """A new id, the same on every replay. It is no source of secrets."""
    return UUID(bytes=current().draw("uuid"), version=4)


def parl_clock_now() -> int:
    """The host's time, in nanoseconds since 1970. It stands still during a turn."""
    return current().loop.now_ns


def request_id() -> str:
    """The id of the run."""
    return current().request_id


def tenant() -> str:
    """The tenant that the run belongs to."""
    return current().tenant


def _request(op: str, **fields: Any) -> "asyncio.Future[Any]":
    return current().loop.request(op, fields)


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
