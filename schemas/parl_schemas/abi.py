"""The commands that an agent gives at the end of a turn, as parl_guest/wit/agent.wit defines."""

from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from parl_schemas.base import ID_PATTERN, Model
from parl_schemas.built_ins import AGENT, ASK, PLAN, RECEIVE, SLEEP

ABI_VERSION = 1
MANIFEST_SECTION = "parl"
MAX_MODULE_BYTES = 128 << 20

CommandId = Annotated[int, Field(ge=0, lt=1 << 53)]
MessageName = Annotated[str, Field(pattern=ID_PATTERN, max_length=256)]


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
    INTENT = "intent"  # The intent does not fit the parameters of an app's agent.
    MODULE = "module"  # The module is missing from the store, or does not load.


class _Strict(Model):
    model_config = ConfigDict(strict=True)


class Manifest(_Strict):
    abi: int
    sdk: str = Field(default="", max_length=100)


class _Placed(_Strict):
    line: CommandId | None = None
    """From a plan in Python: the line that gave the command."""


class CallTool(_Placed):
    op: Literal["call"] = "call"
    id: CommandId
    tool: str
    args: dict[str, Any]


class CheckCall(_Placed):
    """From a plan in Python: some arguments of a call that it is going to make."""

    op: Literal["check"] = "check"
    tool: str
    args: dict[str, Any]


class Ask(_Placed):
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


class Sleep(_Placed):
    op: Literal["sleep"] = "sleep"
    id: CommandId
    ms: int = Field(ge=0, lt=1 << 64)


class Receive(_Strict):
    op: Literal["receive"] = "receive"
    id: CommandId
    name: MessageName


class CancelCall(_Strict):
    op: Literal["cancel"] = "cancel"
    id: CommandId


class Log(_Placed):
    op: Literal["log"] = "log"
    text: str


class Finish(_Strict):
    op: Literal["finish"] = "finish"
    output: Any = None


class Fail(_Strict):
    op: Literal["fail"] = "fail"
    error: str
    cause: Literal["error", "panic", "memory", "stack"] = "error"


AgentRequest = CallTool | Ask | CallAgent | Sleep | Receive  # The commands that ask for a result.
AgentCommand = Annotated[
    AgentRequest | CheckCall | CancelCall | Log | Finish | Fail, Field(discriminator="op")
]


class ProgramEnd(_Strict):
    """The output with which a plan in Python finishes."""

    value: Any = None
    is_answer: bool = False
    """The value was given to `finish`. Otherwise it is the last expression's."""
    is_empty: bool = False
    """The text had no statement."""
    error: str | None = None
    line: int | None = None
    call: int | None = None
    """The id of the call whose failure the program did not catch."""
    name: str | None = None
    """The unknown name that the error is about."""


def as_step(request: AgentRequest) -> tuple[str, dict[str, Any]]:
    """The tool and the arguments of the step that makes the request."""
    match request:
        case CallTool():
            return request.tool, request.args
        case Sleep():
            return SLEEP, {"ms": request.ms}
        case Receive():
            return RECEIVE, {"name": request.name}
        case CallAgent():
            return AGENT, {"name": request.name, "intent": request.intent}
    args = request.model_dump(exclude={"op", "id", "line"}, exclude_none=True)
    return ASK if request.op == "ask" else PLAN, args


class StepReply(_Strict):
    commands: list[AgentCommand]
