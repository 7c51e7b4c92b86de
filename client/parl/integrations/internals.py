"""The four facts about an agent that its framework has no public way to tell. No other module reads
a framework's private names or closures, and `test_public_hooks.py` checks that.

Only `add_agent` and the features that need a fact ask for it, so a version of a framework that has
moved one affects nothing else. docs/reference/frameworks.md says what happens then.
"""

import inspect
from collections.abc import Callable
from typing import Any

from parl.integrations import user_code

_AS_TOOL_SETTINGS = ("on_stream", "session", "conversation_id", "run_config")


def handoff_target(handoff: Any) -> Any:
    """The agent in the OpenAI Agents SDK's `handoff(agent)`, whose public fields have only its
    name. None for a `Handoff` that was built by hand."""
    reference = getattr(handoff, "_agent_ref", None)
    return reference and reference()


def agent_tool(tool: Any, swap: Callable[[Any], Any]) -> tuple[Any, list[str]] | None:
    """For that SDK's `agent.as_tool()`: its function with `swap(agent)` and `swap(hooks)` in their
    places, and which of `_AS_TOOL_SETTINGS` it was given. None if the SDK has moved them."""
    function = getattr(tool.on_invoke_tool, "_invoke_tool_impl", None)
    held = user_code.closure_of(function) if inspect.isfunction(function) else {}
    if not held.keys() >= {"self", "hooks", *_AS_TOOL_SETTINGS}:
        return None
    own = user_code.with_values(function, {key: swap(held[key]) for key in ("self", "hooks")})
    return own, [key for key in _AS_TOOL_SETTINGS if held[key] is not None]


def parts_of(node: Any) -> list[Any]:
    """What LangChain's `create_agent` put in a node: its middleware, the user's functions behind
    that, and the provider's tools. The graph has no list of these."""
    pending, found = list(vars(node).values()), dict[int, Any]()
    while pending:
        if id(part := pending.pop()) in found:
            continue
        found[id(part)] = part
        if inspect.ismethod(part):
            pending += [part.__self__, part.__func__]
        elif inspect.isfunction(part) and user_code.is_of_framework(part):
            pending += user_code.closure_of(part).values()
        elif isinstance(part, list):
            pending += part
    return list(found.values())


def has_max_concurrency(agent: Any) -> bool:
    """pydantic-ai's `Agent` takes that argument, and has no property for it."""
    return getattr(agent, "_concurrency_limiter", None) is not None
