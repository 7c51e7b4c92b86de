"""The commands that a WASM module returns to its host, as parl_guest/wit/agent.wit defines them."""

from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from parl_schemas.base import Model

ABI_VERSION = 1
MANIFEST_SECTION = "parl"
MAX_MODULE_BYTES = 128 << 20

CommandId = Annotated[int, Field(ge=0, lt=1 << 53)]


class Fault(StrEnum):
    """Why an agent failed."""

    ERROR = "error"  # The agent returned or raised an error.
    PANIC = "panic"
    MEMORY = "memory"
    STACK = "stack"
    TIME = "time"
    TRAP = "trap"  # Any other WASM trap.
    OUTPUT = "output"  # The reply does not follow the ABI, or is over a limit.
    REFUSED = "refused"  # The agent asked for something forbidden, such as an unlisted tool.
    DIVERGED = "diverged"  # A replayed turn gave another reply.
    MODULE = "module"  # The module is missing from the store, or does not load.


class _Strict(Model):
    model_config = ConfigDict(strict=True)


class Manifest(_Strict):
    abi: int
    sdk: str = Field(default="", max_length=100)


class CallTool(_Strict):
    op: Literal["call"] = "call"
    id: CommandId
    tool: str
    args: dict[str, Any]


class Ask(_Strict):
    """`ask` has the model answer. `plan` lets it call tools first."""

    op: Literal["ask", "plan"]
    id: CommandId
    question: str
    instructions: str | None = None
    answer_schema: dict[str, Any] | None = Field(default=None, alias="schema")
    tools: list[str] | None = None

    model_config = ConfigDict(serialize_by_alias=True)


class CallAgent(_Strict):
    op: Literal["agent"] = "agent"
    id: CommandId
    name: str
    intent: dict[str, Any]


class Sleep(_Strict):
    op: Literal["sleep"] = "sleep"
    id: CommandId
    ms: int = Field(ge=0, lt=1 << 64)


class CancelCall(_Strict):
    op: Literal["cancel"] = "cancel"
    id: CommandId


class Log(_Strict):
    op: Literal["log"] = "log"
    text: str


class Finish(_Strict):
    op: Literal["finish"] = "finish"
    output: Any = None


class Fail(_Strict):
    op: Literal["fail"] = "fail"
    error: str
    cause: Literal["error", "panic", "memory", "stack"] = "error"


AgentCommand = Annotated[
    CallTool | Ask | CallAgent | Sleep | CancelCall | Log | Finish | Fail, Field(discriminator="op")
]


class StepReply(_Strict):
    commands: list[AgentCommand]
