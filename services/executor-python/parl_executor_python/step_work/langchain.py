"""A node of a LangChain agent, as the work of a step.

Middleware runs inside the step. It may catch a tool's exception, call the tool again, or add a tool
that the provider calls. Callbacks see what happens beneath it, and keep a write to one try.
"""

import json
from contextlib import suppress
from functools import partial
from traceback import walk_tb
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.runnables.config import merge_configs
from langchain_core.tools import BaseTool, ToolException
from langgraph.errors import GraphBubbleUp
from pydantic import ValidationError

import parl_agent
from parl_executor_python.agents.steps import Attempt, Declined, Ended
from parl_executor_python.step_work.langchain_state import (
    Recorder,
    dump_message,
    load,
    load_message,
)
from parl_executor_python.step_work.lost_calls import raise_if_lost
from parl_executor_python.threads import Threads
from parl_schemas.errors import PermanentError

HOSTED_MCP = "a hosted MCP tool, whose calls the provider makes"
USE_APPROVAL = 'give the tool the profile {"approval": True}'

_threads = Threads()  # LangChain's own pool is small, and a write would time out in its queue.


async def update_state(
    node: Any, is_sync: bool, state: Any, messages: Any, config: RunnableConfig, attempt: Attempt
) -> Any:
    recorder = Recorder(messages)
    return recorder.dump(await _invoke(node, is_sync, state, config, attempt))


async def call_tool(
    node: Any, is_sync: bool, call: Any, config: RunnableConfig, attempt: Attempt
) -> Any:
    """The step's output is what the tool gave, for an undo and for people to read."""
    write = WriteWatcher(call["name"]) if attempt.is_write else None
    calls = [call | {"args": attempt.args}]
    try:
        update = await _invoke(node, is_sync, calls, config, attempt, write)
    except NotImplementedError:
        raise
    except Exception as error:
        raise (write and write.doubt) or error from None
    if write is not None and write.doubt is not None:
        raise write.doubt
    match update:
        case {"messages": [ToolMessage() as message]}:
            attempt.details["message"] = fields = dump_message(message)
            if message.status == "error" and not (write and write.has_succeeded):
                raise Declined(str(message.text))
            attempt.details["is_blocks"] = isinstance(message.content, list)
            return _parsed(fields.pop("content"))
    return {"$update": Recorder().dump(update)}


def load_tool_update(ended: Ended, call: Any) -> Any:
    output, fields = ended.output, ended.details.get("message", {})
    if isinstance(output, dict) and "$update" in output:
        return load(output["$update"])
    if not fields and ended.refusal() is not None:
        fields = {"content": f"Error: {ended.error}", "status": "error"}
    if not (isinstance(output, str) or ended.details.get("is_blocks")):
        output = json.dumps(output, ensure_ascii=False)
    own = {"type": "tool", "tool_call_id": call["id"], "name": call["name"]}
    own |= {"id": str(parl_agent.uuid()), "content": output}
    return {"messages": [load_message(own | fields)]}


async def _invoke(
    node: Any,
    is_sync: bool,
    state: Any,
    config: RunnableConfig,
    attempt: Attempt,
    watcher: "WriteWatcher | None" = None,
) -> Any:
    """Runs a node. Only a write may have a provider make calls, since it is not tried again."""
    results = []
    callbacks: list[BaseCallbackHandler] = [watcher or HostedToolWatcher()]

    async def call(state: Any, config: RunnableConfig) -> None:
        if is_sync:
            results.append(await _threads.run(partial(node.invoke, state, config)))
        else:
            results.append(await node.ainvoke(state, config))

    kinds, config = ["chat_model"], merge_configs(config, {"callbacks": callbacks})
    try:
        async for event in RunnableLambda(call).astream_events(state, config, include_types=kinds):
            data: Any = event["data"]
            if event["event"] == "on_chat_model_stream":
                attempt.say(str(data["chunk"].text))
            elif event["event"] == "on_chat_model_end":
                usage = getattr(data["output"], "usage_metadata", None) or {}
                attempt.count(usage.get("input_tokens", 0), usage.get("output_tokens", 0))
    except GraphBubbleUp:
        raise NotImplementedError(
            f"a durable agent can't use interrupt(); {USE_APPROVAL}"
        ) from None
    return results[0]


def _parsed(content: Any) -> Any:
    """LangChain has written a dict or a list as JSON. It is read only if that loses nothing."""
    with suppress(ValueError):
        if isinstance(content, str) and content.startswith(("{", "[")) and "$update" not in content:
            value = json.loads(content, parse_constant=int)
            if json.dumps(value, ensure_ascii=False) == content:
                return value
    return content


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
        if request.get("mcp_servers") or any(map(is_hosted_mcp, request.get("tools") or ())):
            raise PermanentError(f"a durable agent can't use {HOSTED_MCP}; use an MCP adapter")


def is_hosted_mcp(tool: Any) -> bool:
    return type(tool) is dict and tool.get("type") in ("mcp", "mcp_toolset")
