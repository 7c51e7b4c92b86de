"""The SDK for agents in Python, which `parl build` puts in a WASM module with real CPython.

    from parl_agent import call_tool

    async def handle_intent(intent):
        return await call_tool("weather", {"city": intent["city"]})

It imports anywhere, for editors and type checkers, but its calls work only in a running agent.
An app's agents use the same `calls`, `running` and `loop`, under the names that `parl` exports.
The other files serve only inside WASM, where `programs` runs plans that are written in Python.
"""

from parl_agent.calls import (
    ask,
    ask_user,
    call_agent,
    call_tool,
    now,
    parl_clock_now,
    plan,
    random,
    receive,
    request_id,
    sleep,
    tenant,
    uuid,
)
from parl_agent.entry import agent, tool
from parl_agent.errors import CallError, Error

__version__ = "0.1.0"

__all__ = [
    "CallError",
    "Error",
    "agent",
    "ask",
    "ask_user",
    "call_agent",
    "call_tool",
    "now",
    "parl_clock_now",
    "plan",
    "random",
    "receive",
    "request_id",
    "sleep",
    "tenant",
    "tool",
    "uuid",
]
