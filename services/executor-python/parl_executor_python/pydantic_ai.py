"""A pydantic-ai tool as a function, with the schema that pydantic-ai would show a model."""

import inspect
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError
from pydantic_ai import ModelRetry, RunContext, RunUsage, Tool, ToolFailed, ToolReturn

from parl_executor.tool import Context
from parl_executor_python.contexts import ContextType, wanted_by
from parl_schemas.errors import Refused, explain

_NO_MODEL: Any = None


def adapt(tool: Tool[Any]) -> tuple[Callable[..., Any], dict[str, Any]]:
    """As `langchain.adapt`, with the `profile` that the tool's own settings imply."""
    schema, deps = tool.function_schema, ContextType(wanted_by(tool.function, RunContext))

    async def call(_call: Context, **args: Any) -> Any:
        run = RunContext(deps=deps.of(_call), model=_NO_MODEL, usage=RunUsage())
        run.tool_name, run.tool_call_id = tool.name, _call.idempotency_key
        run.tool_call_approved = tool.requires_approval
        try:
            args = schema.validator.validate_python(args)
        except ValidationError as error:  # From inside the tool, it would put a write in doubt.
            raise Refused(explain(error)) from None
        try:
            if tool.args_validator and inspect.isawaitable(
                done := tool.args_validator(run, **args)
            ):
                await done
            result = await schema.call(args, run)
        except (ModelRetry, ToolFailed) as error:
            raise Refused(error.message) from None
        return result.return_value if isinstance(result, ToolReturn) else result

    profile: dict[str, Any] = {"approval": True} if tool.requires_approval else {}
    if tool.timeout is not None:
        profile["timeout_ms"] = max(round(tool.timeout * 1000), 1)
    described = {"name": tool.name, "description": tool.description or "", "profile": profile}
    return call, described | {"parameters": schema.json_schema, "bodies": [tool.function]}
