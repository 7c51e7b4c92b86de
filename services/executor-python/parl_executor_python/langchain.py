"""A LangChain tool as a function, with the schema that LangChain would show a model."""

from collections.abc import Callable
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool, Tool
from langchain_core.utils.function_calling import convert_to_openai_function
from pydantic import BaseModel, ValidationError

from parl_executor.tool import Context
from parl_schemas.errors import Refused, explain

_KEY = "idempotency_key"


def adapt(tool: BaseTool) -> tuple[Callable[..., Any], dict[str, Any]]:
    """Gives the function, and its `name`, `description` and `parameters`."""
    described = {"description": "", **convert_to_openai_function(tool)}
    schema = {"type": "object", "additionalProperties": False, **described.get("parameters", {})}
    shown = schema.get("properties", {})
    model = tool.args_schema
    if not (isinstance(model, type) and issubclass(model, BaseModel)) or isinstance(tool, Tool):
        model = None
    injected = [name for name in (model.model_fields if model else ()) if name not in shown]
    schema["properties"] = {name: rule for name, rule in shown.items() if name != _KEY}
    schema["required"] = [name for name in schema.get("required", ()) if name != _KEY]
    # LangChain would put a sync tool on a small pool, where a hung call keeps its place for good.
    invoke = tool.ainvoke if _is_async(tool) else tool.invoke

    def call(_call: Context, **args: Any) -> Any:
        args = {name: _call.context[name] for name in injected if name in _call.context} | args
        try:
            if model is not None:
                model.model_validate(args)
        except ValidationError as error:  # Raised by the tool, it would leave a write in doubt.
            raise Refused(explain(error)) from None
        return invoke(args)

    def keyed(_call: Context, idempotency_key: str, **args: Any) -> Any:
        return call(_call, **args, idempotency_key=idempotency_key)

    function: Callable[..., Any] = keyed if _KEY in (*shown, *injected) else call
    return function, described | {"parameters": schema}


def _is_async(tool: BaseTool) -> bool:
    if isinstance(tool, StructuredTool | Tool):
        return tool.coroutine is not None
    return type(tool)._arun is not BaseTool._arun  # The method that a subclass overrides for it.
