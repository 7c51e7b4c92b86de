"""Keeps a write to one try in a LangChain agent.

Middleware runs inside a step. It may catch a tool's exception, call the tool again, or add a tool
that the provider calls. These callbacks see what happens beneath it.
"""

from collections.abc import Iterable
from functools import partial
from traceback import walk_tb
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tools import BaseTool, ToolException
from pydantic import ValidationError

from parl.integrations.lost_calls import raise_if_lost
from parl_schemas.errors import PermanentError

HOSTED_MCP = "a hosted MCP tool, whose calls the provider makes"


class WriteWatcher(BaseCallbackHandler):
    raise_error = run_inline = True

    def __init__(self, tool: str) -> None:
        self.has_succeeded = False
        self.doubt: BaseException | None = None
        """Why the write may or may not have been made."""
        self._tool = tool
        self._run: UUID | None = None
        self._inside: set[UUID | None] = set()  # The tool may run an agent that has its namesake.

    def on_chain_start(self, *_: Any, run_id: UUID, **details: Any) -> None:
        if details.get("parent_run_id") in self._inside:
            self._inside.add(run_id)

    def on_tool_start(self, *args: Any, run_id: UUID, **details: Any) -> None:
        if details.get("parent_run_id") in self._inside:
            self._inside.add(run_id)
        elif args[0].get("name") == self._tool:
            if self.has_succeeded or self.doubt is not None:
                raise RuntimeError(f"{self._tool} is a write, so a middleware can't call it again")
            self._run, self._inside = run_id, {run_id}
            self.doubt = TimeoutError(f"a middleware stopped waiting for {self._tool}")

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        if run_id == self._run:
            self.has_succeeded, self.doubt = getattr(output, "status", None) != "error", None

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if run_id == self._run:
            try:
                _raise_unless_refusal(error)
                self.doubt = None
            except BaseException as cause:
                self.doubt = cause


def _raise_unless_refusal(error: BaseException) -> None:
    """A `ValidationError` is one only if it is of the arguments, and not from the tool's body."""
    frames = {frame.f_code.co_name for frame, _ in walk_tb(error.__traceback__)}
    if isinstance(error, ToolException):
        raise_if_lost(error)
    elif not isinstance(error, PermanentError) and (
        not isinstance(error, ValidationError) or frames & {"_run", "_arun"}
    ):
        raise error


def handling_only_refusals(tool: BaseTool) -> BaseTool:
    """The tool's own handlers would turn any such error into a message for the model."""

    def handle(handler: Any, error: Exception) -> Any:
        _raise_unless_refusal(error)
        if callable(handler):
            return handler(error)
        return handler if isinstance(handler, str) else str(error) or "The tool failed."

    keys = [key for key in ("handle_tool_error", "handle_validation_error") if getattr(tool, key)]
    handlers = {key: partial(handle, getattr(tool, key)) for key in keys}
    return tool.model_copy(update=handlers) if handlers else tool


class HostedToolWatcher(BaseCallbackHandler):
    """For the tools that show only in a request, such as a middleware's."""

    raise_error = run_inline = True

    def on_chat_model_start(self, *_: Any, **details: Any) -> None:
        request = details.get("invocation_params") or {}
        if request.get("mcp_servers") or has_hosted_mcp(request.get("tools") or ()):
            raise PermanentError(f"a durable agent can't use {HOSTED_MCP}; use an MCP adapter")


def has_hosted_mcp(tools: Iterable[Any]) -> bool:
    return any(type(t) is dict and t.get("type") in ("mcp", "mcp_toolset") for t in tools)
