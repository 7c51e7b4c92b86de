"""An agent's versions, and the records that pass between an orchestrator and its executor.

An agent is a WASM module that was deployed, or an *app agent*: a function of a `parl.App`.
"""

from typing import Annotated, Any, Final, Literal

from pydantic import Field, PositiveInt

from parl_schemas.abi import AgentCommand, Fault
from parl_schemas.base import Model, Record, Versioned

ModuleName = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]  # The SHA-256 of the file.
VersionName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.+\-]*$", max_length=64)]


APP_VERSION = "python"  # An app agent's only version. Its runs follow the code that is running.
PROGRAM_MODULE: Final = "python"  # Stands for the executor's own module for plans in Python.


class AgentVersion(Model):
    """One deployed version of an agent. A version never changes."""

    module: ModuleName | Literal["", "python"] = ""
    """Empty for an app agent."""
    sdk: str = ""
    description: str = ""
    parameters: dict[str, Any] | None = None
    """A JSON Schema of the intent, for plans that call the agent."""
    tools: list[str] | None = None
    """The only tools and agents that this version may call."""
    max_exec_time_ms: PositiveInt | None = None
    wasm_memory_limit_mb: PositiveInt | None = None
    app: str | None = None
    """For an app agent: the app whose executors run it."""
    returns: dict[str, Any] | None = None
    """A JSON Schema of the answer, where the agent declares one."""
    schedule: str | None = None
    timezone: str | None = None
    framework: str | None = None
    """For an agent from `App.add_agent`: the framework that it was written for."""


def model_tool(agent: str) -> str:
    """The tool whose steps are a framework agent's model requests."""
    return f"{agent}.model"


def own_tools(agent: str) -> tuple[str, str, str]:
    """A framework agent's tools that are PARL's own, and that no list of allowed tools must name:
    for its model, for the framework's other work, and for the approvals that it asks for."""
    return model_tool(agent), f"{agent}.step", f"{agent}.approve"


class Bounds(Model):
    """The limits of one instance."""

    max_exec_time_ms: int
    wasm_memory_limit_mb: int
    max_agent_commands: int
    max_agent_output_bytes: int


class Turn(Record):
    """Asks an executor to run an agent's next turn. It may be delivered more than once."""

    created_at: int
    """When the run was created, which tells it from an expired run with the same request_id."""
    turn: int
    event: dict[str, Any]
    traceparent: str | None = None
    """The run's span, if it is traced."""
    earlier: list[tuple[dict[str, Any], str]] | None = None
    """Only after `replay_from`: the event and reply digest of each turn from that turn on."""


class AgentTurn(Turn):
    """A turn of a WASM agent, or of a plan in Python."""

    type: Literal["turn"] = "turn"
    module: ModuleName | Literal["python"]
    program: int | None = None
    """Counts the run's plans in Python. Each has its own instance, and begins at turn 0."""
    bounds: Bounds

    def reply(self, **fields: Any) -> "AgentReply":
        fields |= {"request_id": self.request_id, "tenant": self.tenant}
        return AgentReply(turn=self.turn, program=self.program, **fields)


class LoggedCall(Model):
    """Something that an app agent has asked for, as the step that makes it."""

    id: int
    step: int
    turn: int
    """The turn that asked for it."""
    tool: str
    args: dict[str, Any]
    write: bool | None = None
    """It has changed the world, or may have, or may yet."""
    cancelled: bool | None = None
    """The agent gave up on it, so no result will come that has not come."""


class AppTurn(Turn):
    """A turn of an app agent. It goes to the topic of the agent's name, as a tool's calls do."""

    type: Literal["app_turn"] = "app_turn"
    app: str
    agent: str
    after: str | None = None
    """The `digest` of the last reply in the log. Any other instance has another history."""
    calls: list[LoggedCall] | None = None
    """With `earlier`: all that the agent has asked for."""
    thread: str | None = None
    """For a framework agent: the thread whose earlier turns its executor reads for it."""


class ThreadMessages(Model):
    """What a framework agent's run adds to its thread, in that framework's own format."""

    framework: str
    items: list[Any]
    is_whole: bool | None = None
    """The run rewrote the conversation, so these stand for the earlier turns too."""


class ReleaseInstance(Record):
    """The run ended before its agent did, so the executor may free the instance and snapshot."""

    type: Literal["dismiss"] = "dismiss"
    created_at: int
    agent: str | None = None
    """Set for an app agent."""
    program: int | None = None


class Prepare(Versioned):
    """Asks an executor to compile a module, and to store "ok" or the error at `reply_key`."""

    type: Literal["prepare"] = "prepare"
    module: ModuleName
    reply_key: str


class AgentReply(Record):
    """What an agent did in one turn."""

    type: Literal["moves"] = "moves"
    turn: int
    program: int | None = None
    commands: list[AgentCommand] = Field(default_factory=list)
    """A `fail` command is sent as `fault` and `error` instead, and then only `log`s are here."""
    digest: str = ""
    """From WASM, a hash of the reply's bytes, which replaying the turn must give again. From an
    app agent, the name of the instance that replied."""
    mismatch: str | None = None
    """The turn did not run, because the app agent's code does not fit the run's log: how."""
    catalog: str | None = None
    """The catalog version of an app agent's executor, which may have tools that the run's lacks."""
    intent: dict[str, Any] | None = None
    """From an app agent's first turn: the intent with the values of its default factories."""
    messages: ThreadMessages | None = None
    """From a framework agent's last turn, if the run is in a thread."""
    fault: Fault | None = None
    error: str | None = None
    replay_from: int | None = None
    """The turn did not run: the executor has no instance, and needs the turns from this number."""
    restored: Literal["snapshot", "replay"] | None = None
    """How the instance was rebuilt for this turn, if it was no longer in memory."""
    memory_bytes: int = 0
    """The size of the instance's linear memory."""
    took_us: int = 0
    """The time spent in the guest, plus any spent restoring the instance."""
