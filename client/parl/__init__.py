"""PARL runs an AI agent's tool calls as a streamed, durable graph."""

from parl.app import App
from parl.client import Client, connect
from parl.run import Run
from parl_executor.tool import Context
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
from parl_schemas.outcomes import AgentOutcome, Event, Outcome, Status, StepOutcome, Summary, Usage

__all__ = [
    "AgentOutcome",
    "App",
    "Client",
    "ConfigError",
    "Conflict",
    "Context",
    "Event",
    "NotApplied",
    "Outcome",
    "OverQuota",
    "ParlError",
    "PermanentError",
    "Refused",
    "Run",
    "Status",
    "StepOutcome",
    "Summary",
    "ToolError",
    "UnknownAgent",
    "UnknownRun",
    "Unreachable",
    "Usage",
    "connect",
]
