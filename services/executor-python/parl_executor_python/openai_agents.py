"""A tool of the OpenAI Agents SDK as a function, with the schema that it would show a model."""

import inspect
import json
from collections.abc import Callable
from copy import copy
from typing import Any

from agents import FunctionTool, ModelBehaviorError, RunContextWrapper
from agents.tool import set_function_tool_failure_error_function
from agents.tool_context import ToolContext

from parl_executor.tool import Context
from parl_executor_python.contexts import ContextType, wanted_by
from parl_schemas.errors import ConfigError, Refused


def raising(tool: FunctionTool) -> FunctionTool:
    """A copy that raises. The SDK would turn an exception into a result, so that a write that had
    broken off would pass for one that succeeded."""
    return set_function_tool_failure_error_function(copy(tool), None)


def is_bad_input(error: Exception) -> bool:
    """Whether the SDK refused the arguments, before it called the user's function."""
    frames, inside = error.__traceback__, set[str]()
    while frames is not None:
        inside.add(frames.tb_frame.f_globals.get("__name__", "").partition(".")[0])
        frames = frames.tb_next
    return isinstance(error, ModelBehaviorError) and inside <= {"agents", "parl", __package__}


def own_profile(tool: FunctionTool) -> dict[str, Any]:
    seconds = tool.timeout_seconds
    return {} if seconds is None else {"timeout_ms": max(round(seconds * 1000), 1)}


def adapt(tool: FunctionTool) -> tuple[Callable[..., Any], dict[str, Any]]:
    """As `langchain.adapt`, with the `profile` that the tool's own settings imply."""
    if tool.tool_input_guardrails or tool.tool_output_guardrails:
        raise ConfigError(f"{tool.name} has guardrails, which only its agent runs; use add_agent")
    invoke, function = raising(tool).on_invoke_tool, getattr(tool, "__wrapped__", None)
    context = ContextType(function and wanted_by(function, RunContextWrapper))

    async def call(_call: Context, **args: Any) -> Any:
        text, key = json.dumps(args), _call.idempotency_key
        run = ToolContext(
            context.of(_call), tool_name=tool.name, tool_call_id=key, tool_arguments=text
        )
        try:
            return await invoke(run, text)
        except ModelBehaviorError as error:
            raise Refused(str(error)) if is_bad_input(error) else error from None

    schema = dict(tool.params_json_schema)
    if function is not None:  # A strict schema requires even the parameters that have defaults.
        parameters = inspect.signature(function).parameters.values()
        optional = {p.name for p in parameters if p.default is not p.empty}
        schema["required"] = [name for name in schema.get("required", ()) if name not in optional]
    profile = own_profile(tool) | ({"approval": True} if tool.needs_approval else {})
    described = {"name": tool.name, "description": tool.description, "profile": profile}
    return call, described | {"parameters": schema, "bodies": [function] if function else []}
