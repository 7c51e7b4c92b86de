"""Marking the function that a module runs, and finding it."""

import inspect
from collections.abc import Callable, Coroutine
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from parl_agent.errors import Error

AgentFunction = TypeVar("AgentFunction", bound=Callable[[Any], Coroutine[Any, Any, Any]])
ToolFunction = TypeVar("ToolFunction", bound=Callable[..., Any])

_MARK = "__parl_kind__"


def agent(function: AgentFunction) -> AgentFunction:
    """Makes an `async def` of one argument the agent. One named `handle_intent` needs no mark."""
    setattr(function, _MARK, "agent")
    return function


def tool(function: ToolFunction) -> ToolFunction:
    """Makes a plain function the module's tool. A call's arguments are its keyword arguments."""
    setattr(function, _MARK, "tool")
    return function


class Entry(NamedTuple):
    function: Callable[..., Any]
    is_tool: bool


def find(module: ModuleType) -> Entry:
    """The one agent or tool that the module defines or imports."""
    marked = {
        id(value): (name, value)
        for name, value in vars(module).items()
        if callable(value) and inspect.getattr_static(value, _MARK, None)
    }
    if len(marked) > 1:
        names = " and ".join(name for name, _ in marked.values())
        raise Error(f"{names} are each marked, but a module has one agent or one tool")
    unmarked = ("handle_intent", vars(module).get("handle_intent"))
    name, function = next(iter(marked.values()), unmarked)
    if not callable(function):
        raise Error(
            "there is no agent: define `async def handle_intent(intent)`,"
            " or mark a function with @agent or @tool"
        )
    waits = any(map(inspect.iscoroutinefunction, (function, inspect.unwrap(function))))
    if getattr(function, _MARK, None) == "tool":
        if waits:
            raise Error(f"the tool {name} must be a plain `def`; only an @agent can wait")
        return Entry(function, is_tool=True)
    if not waits:
        raise Error(f"the agent {name} must be an `async def`")
    try:
        inspect.signature(function).bind({})
    except TypeError:
        raise Error(f"the agent {name} must take one argument, the intent") from None
    return Entry(function, is_tool=False)
