"""Parses a guest's reply, which is untrusted input."""

from hashlib import blake2b

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from parl_executor_wasm.instance import BadReply
from parl_schemas.abi import AgentCommand, Ask, CallAgent, CallTool, CheckCall, Finish, StepReply
from parl_schemas.errors import explain
from parl_schemas.limits import MAX_NESTING
from parl_schemas.values import BadValue, plain, printable

_VALUES = {CallTool: "args", CheckCall: "args", CallAgent: "intent", Finish: "output"}
_VALUES |= {Ask: "answer_schema"}


def digest(data: bytes) -> str:
    return blake2b(data, digest_size=10).hexdigest()


def read(reply: bytes, max_commands: int) -> list[AgentCommand]:
    try:
        value = from_json(reply, allow_inf_nan=False)
    except ValueError as error:
        raise BadReply(f"is not JSON ({printable(str(error), 200)})") from None
    commands = value.get("commands") if type(value) is dict else None
    if type(commands) is not list:
        raise BadReply("is not an object with a list of commands")
    if len(commands) > max_commands:
        raise BadReply(
            f"has {len(commands):,} commands, over the limit of {max_commands:,} "
            "(max_agent_commands)"
        )
    try:
        commands = StepReply.model_validate(value).commands
    except ValidationError as error:
        raise BadReply(f"does not follow the ABI: {printable(explain(error), 500)}") from None
    # 1e999 is JSON, and is read as an infinity.
    if reply.count(b"[") + reply.count(b"{") > MAX_NESTING or b"Infinity" in to_json(value):
        _check_values(commands)
    return commands


def _check_values(commands: list[AgentCommand]) -> None:
    for command in commands:
        if (field := _VALUES.get(type(command))) is not None:
            try:
                plain(getattr(command, field), 1 << 62)
            except BadValue as error:
                raise BadReply(f"has a value that {error}") from None
