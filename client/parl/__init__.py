"""PARL runs an AI agent's tool calls as a streamed, durable graph.

An `App` (in `app`) holds tools, agents and `lifespans`. `connecting` opens a `Client`, which
submits work and gives a `Run` for each request. The client reaches its engine through one of the
`transports`. `blocking` wraps the client and its runs for code that is not async. `decisions`,
`recovery` and `forgetting` are what people do to runs, and `scheduler` starts the runs of scheduled
agents. `tool_calls` serves other agent loops, and `testing` and `stack` give tests a scripted model
and real servers. What an agent calls, such as `receive`, comes from `parl_agent`.
"""

from parl.app import App
from parl.blocking import BlockingClient, BlockingRun, connect_blocking
from parl.client import Client
from parl.connecting import connect
from parl.keywords import ProfileKeywords, SettingsKeywords
from parl.run import Run
from parl.tool_calls import ToolMessages
from parl_agent import (
    CallError,
    ask,
    ask_user,
    call_agent,
    call_tool,
    now,
    plan,
    random,
    receive,
    sleep,
    uuid,
)
from parl_executor.tool import Context
from parl_executor_python.agents.checking import CodeCheck
from parl_schemas.errors import (
    ConfigError,
    Conflict,
    NotApplied,
    OverQuota,
    ParlError,
    PermanentError,
    Refused,
    ToolError,
    UnknownAgent,
    UnknownRun,
    Unreachable,
)
from parl_schemas.outcomes import (
    AgentOutcome,
    ErrorCode,
    Event,
    Outcome,
    Status,
    StepOutcome,
    Usage,
)
from parl_schemas.summaries import Summary
from parl_schemas.threads import Turn, TurnCall

__all__ = [
    "AgentOutcome",
    "App",
    "BlockingClient",
    "BlockingRun",
    "CallError",
    "Client",
    "CodeCheck",
    "ConfigError",
    "Conflict",
    "Context",
    "ErrorCode",
    "Event",
    "NotApplied",
    "Outcome",
    "OverQuota",
    "ParlError",
    "PermanentError",
    "ProfileKeywords",
    "Refused",
    "Run",
    "SettingsKeywords",
    "Status",
    "StepOutcome",
    "Summary",
    "ToolError",
    "ToolMessages",
    "Turn",
    "TurnCall",
    "UnknownAgent",
    "UnknownRun",
    "Unreachable",
    "Usage",
    "ask",
    "ask_user",
    "call_agent",
    "call_tool",
    "connect",
    "connect_blocking",
    "now",
    "plan",
    "random",
    "receive",
    "sleep",
    "uuid",
]
