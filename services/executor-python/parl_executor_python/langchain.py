"""A LangChain tool as a function, with the schema that LangChain would show a model."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from langchain_core.tools import (
    BaseTool,
    InjectedToolArg,
    InjectedToolCallId,
    StructuredTool,
    Tool,
)
from langchain_core.utils.function_calling import convert_to_openai_function
from pydantic import BaseModel, ValidationError, create_model

from parl_executor.declaring.tables import located
from parl_executor.tool import Context
from parl_executor_python.annotations import Annotations, Unresolved, unwrapped
from parl_executor_python.langchain_runtime import RuntimeFactory, is_runtime
from parl_executor_python.signature import refuse_unbound
from parl_schemas.errors import Refused, explain

_KEY = "idempotency_key"


def adapt(tool: BaseTool) -> tuple[Callable[..., Any], dict[str, Any]]:
    """Returns the function, and its `name`, `description`, `parameters` and `bodies`, which are
    the user's own functions."""
    described = {"description": "", **convert_to_openai_function(tool)}
    schema = {"type": "object", "additionalProperties": False, **described.get("parameters", {})}
    shown = schema.get("properties", {})
    model = tool.args_schema
    if not (isinstance(model, type) and issubclass(model, BaseModel)) or isinstance(tool, Tool):
        model = None
    with located(f"tool {tool.name}"):
        hidden = {name: h for name, h in _hints(tool, model).items() if name not in shown}
        runtimes = {n: RuntimeFactory(kind) for n, (kind, _) in hidden.items() if is_runtime(kind)}
    call_ids = [name for name, (_, extras) in hidden.items() if _has(extras, InjectedToolCallId)]
    injected = [
        name
        for name, (_, extras) in hidden.items()
        if _has(extras, InjectedToolArg) or (model and name in model.model_fields)
    ]
    schema["properties"] = {name: rule for name, rule in shown.items() if name != _KEY}
    schema["required"] = [name for name in schema.get("required", ()) if name != _KEY]
    if model is not None and (filled := model.model_fields.keys() & {*runtimes, *call_ids}):
        tool = _untyped(tool, model, filled)
    # LangChain would put a sync tool on a small pool, where a hung call keeps its place for good.
    invoke = tool.ainvoke if is_async(tool) else tool.invoke

    def call(_call: Context, **args: Any) -> Any:
        args = {name: _call.context[name] for name in injected if name in _call.context} | args
        args |= {name: each.of(_call) for name, each in runtimes.items()}
        args |= dict.fromkeys(call_ids, _call.idempotency_key)
        try:
            if model is not None:
                model.model_validate(args)
        except ValidationError as error:  # From inside the tool, it would put a write in doubt.
            raise Refused(explain(error)) from None
        return invoke(args)

    def keyed(_call: Context, idempotency_key: str, **args: Any) -> Any:
        return call(_call, **args, idempotency_key=idempotency_key)

    function: Callable[..., Any] = keyed if _KEY in (*shown, *injected) else call
    bodies = [body for key in ("func", "coroutine") if (body := getattr(tool, key, None))]
    return function, described | {"parameters": schema, "bodies": bodies or [tool._run]}


def _hints(tool: BaseTool, model: type[BaseModel] | None) -> dict[str, tuple[Any, list[Any]]]:
    """Each parameter's type and metadata. An `args_schema` may leave out injected parameters."""
    function: Any = tool._arun if is_async(tool) else tool._run
    if isinstance(tool, StructuredTool):
        function = tool.coroutine or tool.func
    hints = {}
    for name, field in model.model_fields.items() if model else ():
        kind, extras = unwrapped(field.annotation)
        hints[name] = kind, extras + field.metadata
    if function is None or isinstance(tool, Tool):  # A Tool takes one string, and nothing else.
        return hints
    refuse_unbound(function)
    annotations = Annotations(function)
    for name in inspect.signature(function).parameters.keys() - hints.keys():
        with suppress(Unresolved):
            hints[name] = unwrapped(annotations.get(name))
    return hints


def _has(extras: list[Any], kind: type) -> bool:
    return any(issubclass(item if isinstance(item, type) else type(item), kind) for item in extras)


def _untyped(tool: BaseTool, model: type[BaseModel], names: set[str]) -> BaseTool:
    """A copy of the tool that passes the named arguments on without validating them.

    Given their types, LangChain would turn the result into a message's text because of the call's
    id, and would print the context in a warning that a bare `ToolRuntime` expects none.
    """
    fields: dict[str, Any] = dict.fromkeys(names, (Any, ...))
    schema = create_model(model.__name__, __base__=model, **fields)
    return tool.model_copy(update={"args_schema": schema})


def is_async(tool: BaseTool) -> bool:
    if isinstance(tool, StructuredTool | Tool):
        return tool.coroutine is not None
    return type(tool)._arun is not BaseTool._arun  # An async subclass overrides `_arun`.
