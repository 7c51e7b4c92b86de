"""The `ToolRuntime` that LangGraph would give a LangChain tool, made from the run's context."""

from typing import Any, get_args, get_origin

from parl_executor.tool import Context
from parl_executor_python.contexts import ContextType


def is_runtime(hint: Any) -> bool:
    """Matches by name, as LangChain's tools can be used without LangGraph installed."""
    bases = getattr(get_origin(hint) or hint, "__mro__", ())
    return any(b.__name__ == "ToolRuntime" and b.__module__.startswith("langgraph.") for b in bases)


class RuntimeFactory:
    """Makes the value for a parameter of type `ToolRuntime` or `ToolRuntime[ContextType]`."""

    def __init__(self, hint: Any) -> None:
        self._class = get_origin(hint) or hint
        self._context = ContextType(next(iter(get_args(hint)), None))

    def of(self, call: Context) -> Any:
        return self._class(
            context=self._context.of(call),
            tool_call_id=call.idempotency_key,
            state={},
            config={},
            store=None,
            stream_writer=lambda chunk: None,
        )
