"""A pydantic-ai operation, such as a model request or a tool call, as the work of a step."""

import math
import time
from collections.abc import AsyncIterable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import pydantic_ai as ai
from pydantic import ValidationError
from pydantic_ai.durable_exec import DurableOperation, durable_unit_scope
from pydantic_ai.exceptions import ToolRetryError
from pydantic_core import to_jsonable_python

from parl_executor_python.agents.steps import Attempt, Declined
from parl_executor_python.agents.values import with_secrets
from parl_executor_python.step_work.lost_calls import raise_if_lost
from parl_schemas.errors import PermanentError, explain

HOSTED_MCP = "MCPServerTool, whose calls the provider makes"
_DECLINED = ("model_retry", "tool_failed", "approval_required", "call_deferred")
_Operation = DurableOperation[Any, Any, Any]

_attempt: ContextVar[Attempt] = ContextVar("parl_pydantic_ai_attempt")


def plain(value: Any) -> Any:
    return to_jsonable_python(with_secrets(value), by_alias=True, fallback=str)


async def operate(operation: _Operation, params: Any, attempt: Attempt) -> Any:
    _attempt.set(attempt)
    with durable_unit_scope():
        return operation.result_codec.dump(await operation.handler(params))


async def request(operation: _Operation, params: Any, attempt: Attempt) -> Any:
    offered = getattr(params, "model_request_parameters", None)
    if offered and any(isinstance(tool, ai.MCPServerTool) for tool in offered.native_tools):
        raise PermanentError(f"a durable agent can't use {HOSTED_MCP}; use an MCPToolset")
    reply = await operate(operation, params, attempt)
    usage = reply.get("response", reply)["usage"]
    attempt.count(usage["input_tokens"], usage["output_tokens"])
    return reply


async def say(ctx: ai.RunContext[Any], events: AsyncIterable[ai.AgentStreamEvent]) -> None:
    async for event in events:
        match event:
            case (
                ai.PartStartEvent(part=ai.TextPart(content=text))
                | ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text))
            ):
                _attempt.get().say(text)


async def call_tool(operation: _Operation, params: Any, attempt: Attempt) -> Any:
    """The step's output is the tool's own result, for an undo and for people to read."""
    tool, began = getattr(params, "tool", None), time.monotonic()  # None in a dynamic toolset.
    if attempt.args != plain(params.tool_args):
        try:
            args = tool.args_validator.validate_python(attempt.args) if tool else attempt.args
        except ValidationError as error:
            raise Declined(f"the approved arguments do not fit: {explain(error)}") from None
        params = replace(params, tool_args=args)
    reply = await operate(operation, params, attempt)
    limit = tool and (tool.tool_def.timeout or getattr(tool.toolset, "timeout", None))
    kind, has_timed_out = reply["kind"], time.monotonic() - began >= (limit or math.inf)
    if kind == "model_retry" and has_timed_out and attempt.is_write:
        raise TimeoutError(reply.get("message"))  # pydantic-ai would have it tried again.
    output = reply.pop("result", None)
    if kind != "tool_return" or any(reply[key] for key in reply.keys() - {"kind"}):
        attempt.details["reply"] = reply
    if kind in _DECLINED:
        raise Declined(reply.get("message") or kind.replace("_", " "))
    if kind in ("validation_error", "run_cancelled"):  # From inside the tool.
        raise RuntimeError(reply.get("message") or f"{reply['title']} is not valid")
    return output


@dataclass
class Watched(ai.WrapperToolset[Any]):
    """Inside a dynamic toolset, where it sees a write's time-out or lost connection."""

    async def call_tool(self, name: str, tool_args: dict[str, Any], ctx: Any, tool: Any) -> Any:
        try:
            return await super().call_tool(name, tool_args, ctx, tool)
        except (ai.ModelRetry, ai.ToolFailed) as refusal:
            if _attempt.get().is_write:
                raise_if_lost(refusal)
            raise


async def process_output(handler: Any, output: Any, args: Any, attempt: Attempt) -> Any:
    """`args` are those of the output function. With none, the handler runs only the validators, and
    an output that they leave as it is does not go into the log again."""
    if args is not None and attempt.args != args:
        raise Declined("it was approved only with changes")
    before = plain(output)
    try:
        result = await handler(output)
    except (ai.ModelRetry, ToolRetryError) as retry:
        raise Declined(str(retry)) from None
    if args is None and type(result) is type(output) and plain(result) == before:
        attempt.details["is_same"] = True
        return None
    return attempt.keep(result)
