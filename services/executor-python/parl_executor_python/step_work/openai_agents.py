"""A model request or a call of the OpenAI Agents SDK, as the work of a step."""

import json
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import fields, replace
from typing import Any

import agents as sdk
from agents.usage import deserialize_usage, serialize_usage
from mcp import types as mcp
from openai.types.responses import Response
from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from parl_executor_python.agents import recording
from parl_executor_python.agents.steps import Attempt, Declined, Ended
from parl_executor_python.openai_agents import is_bad_input
from parl_schemas.outcomes import as_text

_TOKENS = {field.name for field in fields(sdk.Usage)} - {"requests"}
_CONTENT = (sdk.ToolOutputText, sdk.ToolOutputImage, sdk.ToolOutputFileContent)


async def request(model: sdk.Model, asked: dict[str, Any], attempt: Attempt) -> Any:
    try:
        response = await _stream(model, asked, attempt.say)
    except NotImplementedError:
        response = await model.get_response(**asked)
    attempt.count(response.usage.input_tokens, response.usage.output_tokens)
    output, usage = list(map(dump, response.output)), serialize_usage(response.usage)
    return {"id": response.response_id, "output": output, "usage": usage}


def load_response(reply: dict[str, Any]) -> sdk.ModelResponse:
    output = Response.model_construct(output=reply["output"]).output
    return sdk.ModelResponse(output, deserialize_usage(reply["usage"]), reply["id"])


async def _stream(model: sdk.Model, asked: Any, say: Callable[[str], None]) -> sdk.ModelResponse:
    settings = asked["model_settings"]
    if settings.include_usage is None:  # Other providers than OpenAI leave it out of a stream.
        asked = asked | {"model_settings": replace(settings, include_usage=True)}
    items, last = [], None
    async for event in model.stream_response(**asked):
        if event.type == "response.output_text.delta":
            say(event.delta)
        elif event.type == "response.output_item.done":
            items.append(event.item)
        elif event.type == "response.completed":
            last = event.response
    if last is None:
        raise sdk.ModelBehaviorError("the model's reply ended before it was complete")
    usage = sdk.Usage(requests=1, **{k: v for k, v in last.usage or () if k in _TOKENS and v})
    return sdk.ModelResponse(last.output or items, usage, last.id)


def arguments(text: str | None) -> dict[str, Any] | None:
    try:
        return args if isinstance(args := json.loads(text or "{}"), dict) else None
    except ValueError:
        return None


async def _invoke(function: Any, ctx: Any, text: str | None, attempt: Attempt) -> Any:
    """With the arguments as they were approved."""
    if attempt.args != (arguments(text) or {}):
        text = json.dumps(attempt.args)
        if hasattr(ctx, "tool_arguments"):  # A handoff's context has none.
            details = (ctx, ctx.tool_call_id, ctx.tool_call, ctx.agent)
            ctx = type(ctx).from_agent_context(*details, tool_arguments=text)
    try:
        return await function(ctx, text)
    except sdk.ModelBehaviorError as error:
        if not is_bad_input(error):
            raise
        attempt.details["raised"] = recording.dump_error(error)
        raise Declined(str(error)) from None


async def call_tool(tool: sdk.FunctionTool, ctx: Any, text: str, attempt: Attempt) -> Any:
    """Hooks and `tool_use_behavior` get a tool's own object, and the model gets its text. One that
    can't be made again is only that text. The SDK reads its own kinds of content from JSON."""
    result = await _invoke(tool.on_invoke_tool, ctx, text, attempt)
    output, parts = to_jsonable_python(result, fallback=str), result
    is_content = any(isinstance(p, _CONTENT) for p in (parts if type(parts) is list else [parts]))
    if str(output) != str(result) and not (tool.output_json_schema or is_content):
        attempt.details["value"] = str(result)
        with suppress(TypeError, ValueError):
            if str(recording.load(dumped := recording.dump(result))) == str(result):
                attempt.details["value"] = dumped
    return output


async def hand_off(handoff: Any, targets: Any, ctx: Any, text: str, attempt: Attempt) -> str:
    """Gives the name of one of `targets`, by which a replay finds that agent."""
    chosen = await _invoke(handoff.on_invoke_handoff, ctx, text, attempt)
    if all(chosen is not target for target in targets):
        raise sdk.UserError(f"{handoff.tool_name} chose an agent that its function does not name")
    return str(chosen.name)


async def call_mcp_tool(server: Any, name: str, options: Any, attempt: Attempt) -> Any:
    if attempt.is_write and getattr(server, "max_retry_attempts", None):
        server = copy(server)
        server.max_retry_attempts = 0
    result = await server.call_tool(name, attempt.args, **options)
    if result.is_error:
        raise Declined(" ".join(getattr(part, "text", "") for part in result.content))
    return dump(result)


def load_mcp_result(ended: Ended) -> mcp.CallToolResult:
    if (refusal := ended.refusal()) is None:
        with suppress(ValidationError):
            return mcp.CallToolResult.model_validate(ended.output)
    text = mcp.TextContent(text=refusal or as_text(ended.output))
    return mcp.CallToolResult(content=[text], is_error=refusal is not None)


def dump(item: Any) -> Any:
    return item.model_dump(mode="json", by_alias=True, exclude_none=True, warnings=False)
