"""The `ToolRuntime` that LangGraph would give a LangChain tool, made from the run's context."""

from dataclasses import is_dataclass
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from typing_extensions import is_typeddict

from parl_executor.tool import Context
from parl_schemas.errors import Refused, explain


def is_runtime(hint: Any) -> bool:
    """Matches by name, as LangChain's tools can be used without LangGraph installed."""
    bases = getattr(get_origin(hint) or hint, "__mro__", ())
    return any(b.__name__ == "ToolRuntime" and b.__module__.startswith("langgraph.") for b in bases)


class RuntimeFactory:
    """Makes the value for a parameter of type `ToolRuntime` or `ToolRuntime[ContextType]`."""

    def __init__(self, hint: Any) -> None:
        self._class = get_origin(hint) or hint
        wanted: Any = next(iter(get_args(hint)), None)
        is_model = isinstance(wanted, type) and issubclass(wanted, BaseModel)
        self._adapter: TypeAdapter[Any] | None = None
        if is_model or is_dataclass(wanted) or is_typeddict(wanted):
            # Wrapped in a union, since Pydantic refuses a config for a type that may have one.
            config = ConfigDict(arbitrary_types_allowed=True)
            self._adapter = TypeAdapter(wanted | None, config=config)

    def of(self, call: Context) -> Any:
        context: Any = _UntypedContext(call.context)
        if self._adapter is not None:
            try:
                context = self._adapter.validate_python(call.context)
            except ValidationError as error:
                raise Refused(f"the request's context does not fit: {explain(error)}") from None
        return self._class(
            context=context,
            tool_call_id=call.idempotency_key,
            state={},
            config={},
            store=None,
            stream_writer=lambda chunk: None,
        )


class _UntypedContext(dict[str, Any]):
    """Allows both `context.user` and `context["user"]`, as the tool's expected type is unknown."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the request's context has no {name}")
        return self[name]
