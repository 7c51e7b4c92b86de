"""An agent's versions, and the records that pass between an orchestrator and a WASM executor."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from parl_schemas.abi import AgentCommand, Fault
from parl_schemas.base import Model, Record, Versioned

ModuleName = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]  # The SHA-256 of the file.
VersionName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.+\-]*$", max_length=64)]


class AgentVersion(Model):
    """It never changes once deployed."""

    module: ModuleName
    sdk: str = ""
    description: str = ""
    parameters: dict[str, Any] | None = None
    """A JSON Schema of the intent, for plans that call the agent."""
    tools: list[str] | None = None
    """The only tools and agents that it may call."""
    max_exec_time_ms: PositiveInt | None = None
    wasm_memory_limit_mb: PositiveInt | None = None


class Bounds(Model):
    """The limits of one instance."""

    max_exec_time_ms: int
    wasm_memory_limit_mb: int
    max_agent_commands: int
    max_agent_output_bytes: int


class AgentTurn(Record):
    """Asks for an agent's next step. It may be delivered more than once."""

    type: Literal["turn"] = "turn"
    created_at: int
    """Of the run. It tells this run from an expired one of the same name."""
    module: ModuleName
    bounds: Bounds
    turn: int
    event: dict[str, Any]
    traceparent: str | None = None
    """The run's span, if it is traced."""
    earlier: list[tuple[dict[str, Any], str]] | None = None
    """After a reply with `replay_from`: each turn from that one on, with its reply's digest."""


class ReleaseInstance(Record):
    """The run has ended before its agent did, so the instance and its snapshot may go."""

    type: Literal["dismiss"] = "dismiss"
    created_at: int


class Prepare(Versioned):
    """Compile this module, and then put "ok", or why not, in the store at `reply_key`."""

    type: Literal["prepare"] = "prepare"
    module: ModuleName
    reply_key: str


class AgentReply(Record):
    """What an agent did in one turn."""

    type: Literal["moves"] = "moves"
    turn: int
    commands: list[AgentCommand] = Field(default_factory=list)
    """Never a `fail`, which comes as `fault` and `error`. With those, only `log`."""
    digest: str = ""
    """Of the reply's bytes, which a replay must give again."""
    fault: Fault | None = None
    error: str | None = None
    replay_from: int | None = None
    """Nothing ran: the executor needs the turns from this one on."""
    restored: Literal["snapshot", "replay"] | None = None
    """How the instance came back for this turn, if it was gone."""
    memory_bytes: int = 0
    """The size of the instance's linear memory."""
    took_us: int = 0
    """In the guest, and in bringing it back."""
