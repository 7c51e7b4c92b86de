"""An agent from LangChain's `create_agent`. Its graph is built again, with a step for each node:
a model request, one tool call, or a middleware's hook."""

import inspect
import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import replace
from enum import Enum
from functools import partial, wraps
from types import MethodType, SimpleNamespace
from typing import Any
from uuid import uuid4

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    messages_from_dict,
)
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.errors import GraphBubbleUp
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send
from langsmith import tracing_context
from pydantic import ValidationError
from pydantic_core import to_jsonable_python

import parl_agent
from parl.integrations import delegation
from parl.integrations.base import Integration
from parl.integrations.lost_calls import raise_if_lost
from parl_executor_python.agents import recording
from parl_executor_python.agents.steps import Attempt, Declined, StepInstance

_Graph = CompiledStateGraph[Any, Any, Any, Any]
_NO_DOUBT = (ToolException, ValidationError, type(None))
_USE_APPROVAL = 'give the tool the profile {"approval": True}'


class LangChain(Integration):
    framework = "langchain"
    run_function = CompiledStateGraph.ainvoke
    own_options = ("context", "stream_mode", "interrupt_before", "interrupt_after", "version")

    @staticmethod
    def name_of(agent: Any) -> str | None:
        return None if agent.name == "LangGraph" else Integration.name_of(agent)

    def inspect(self) -> None:
        self.context_type = self.agent.context_schema
        self._graphs: dict[int, _Graph | None] = {}  # By the id of the user's graph.
        self._rebuild(self.agent)

    async def run(self, prompt: str, instance: StepInstance) -> Any:
        history = [_load_message(item) for item in self.history(instance)]
        for message in history:
            message.id = message.id or str(parl_agent.uuid())
        state = {"messages": [*history, HumanMessage(prompt, id=str(parl_agent.uuid()))]}
        graph = self._graphs[id(self.agent)]
        assert graph is not None
        with tracing_context(enabled=False):  # A replay would send its traces again.
            result = await graph.ainvoke(state, context=instance.context, **self.options)
        messages = result["messages"]
        is_whole = messages[: len(history)] != history  # As after a summary.
        new = messages if is_whole else messages[len(history) :]
        self.remember(instance, lambda: list(map(_dump_message, new)), is_whole)
        typed = result.get("structured_response")
        return str(messages[-1].text) if typed is None else typed

    def as_messages(self, prompt: str, reply: str) -> list[Any]:
        return [_dump_message(HumanMessage(prompt)), _dump_message(AIMessage(reply))]

    def is_final(self, error: Exception) -> bool:
        is_middleware_limit = type(error).__module__.startswith("langchain.agents")
        return super().is_final(error) or is_middleware_limit

    def _rebuild(self, graph: _Graph) -> None:
        """With no checkpointer, since the run's log and its thread take that place."""
        if id(graph) in self._graphs:
            return
        if (graph.config or {}).get("metadata", {}).get(
            "ls_integration"
        ) != "langchain_create_agent":
            self.refuse("a graph that is not from create_agent", "see run_tool_calls")
        if graph.interrupt_before_nodes or graph.interrupt_after_nodes:
            self.refuse("interrupt_before or interrupt_after", _USE_APPROVAL)
        self._graphs[id(graph)], builder = None, copy(graph.builder)
        builder.nodes = {
            name: replace(spec, runnable=RunnableLambda(self._node(name, spec.runnable), name=name))
            for name, spec in builder.nodes.items()
        }
        rebuilt = builder.compile(store=graph.store, checkpointer=False, name=graph.name)
        self._graphs[id(graph)] = rebuilt.with_config(graph.config)

    def _node(self, name: str, node: Any) -> Callable[[Any, RunnableConfig], Awaitable[Any]]:
        if isinstance(node, ToolNode):
            return self._tool_node(node)
        owner = getattr(
            getattr(node, "afunc", None) or getattr(node, "func", None), "__self__", None
        )
        for kind in type(owner).__mro__:
            if kind.__name__ == "HumanInTheLoopMiddleware":
                self.refuse(kind.__name__, _USE_APPROVAL)
            if kind.__name__ == "ShellToolMiddleware":
                self.refuse(f"{kind.__name__}, whose shell dies with its process", "use a tool")

        async def run(state: Any, config: RunnableConfig) -> Any:
            async def work(attempt: Attempt) -> Any:
                return _dump(await _invoke(node, state, config, attempt))

            step = self.model_step(work) if name == "model" else self.other_step(name, work)
            return _load((await step).value())

        return run

    def _tool_node(self, node: ToolNode) -> Callable[[Any, RunnableConfig], Awaitable[Any]]:
        delegates: dict[str, BaseTool] = {}
        writes: dict[str, BaseTool] = {}
        for name, tool in node.tools_by_name.items():
            function = getattr(tool, "coroutine", None) or getattr(tool, "func", None)
            if graphs := self.sub_agents(name, function, CompiledStateGraph):
                for graph in graphs:
                    self._rebuild(graph)
                delegates[name] = tool.model_copy(update={"coroutine": self._delegate(function)})
            else:
                schema = convert_to_openai_function(tool).get("parameters", {})
                self.declare(name, tool.description, schema, function)
                if tool.handle_tool_error and self.is_write(name):
                    handler = partial(_handle_unless_lost, tool.handle_tool_error)
                    writes[name] = tool.model_copy(update={"handle_tool_error": handler})
        node = _with_tools(node, delegates | writes)

        async def run(calls: Any, config: RunnableConfig) -> Any:
            (call,) = calls  # The graph sends each call to the node by itself.
            if call["name"] in delegates:
                with self.delegating(call["id"]):
                    return await node.ainvoke(calls, config)
            return await self._call(node, call, config)

        return run

    async def _call(self, node: ToolNode, call: Any, config: RunnableConfig) -> Any:
        """The step's output is what the tool gave, for an undo and for people to read."""

        async def work(attempt: Attempt) -> Any:
            raised: list[Exception] = []
            update = await _invoke(node, [call | {"args": attempt.args}], config, attempt, raised)
            match update:
                case {"messages": [ToolMessage() as message]}:
                    if message.status == "error" and raised and attempt.is_write:
                        raise raised[0]  # A middleware has caught it, but the write is in doubt.
                    attempt.details["message"] = fields = _dump_message(message)
                    if message.status == "error":
                        raise Declined(str(message.text))
                    attempt.details["is_blocks"] = isinstance(message.content, list)
                    return _parsed(fields.pop("content"))
            return {"$update": _dump(update)}

        ended = await self.tool_step(call["name"], call["args"], work)
        output, fields = ended.output, ended.details.get("message", {})
        if isinstance(output, dict) and "$update" in output:
            return _load(output["$update"])
        if ended.error is not None and not fields:
            if not isinstance(error := ended.exception(), parl_agent.CallError):
                raise error
            fields = {"content": f"Error: {ended.error}", "status": "error"}
        if not (isinstance(output, str) or ended.details.get("is_blocks")):
            output = json.dumps(output, ensure_ascii=False)
        own = {"type": "tool", "tool_call_id": call["id"], "name": call["name"]}
        own |= {"id": str(parl_agent.uuid()), "content": output}
        return {"messages": [_load_message(own | fields)]}

    def _delegate(self, function: Any) -> Callable[..., Awaitable[Any]]:
        """A sync function can't wait for a step. But it does nothing else, so it is stopped at
        each `invoke`, and called again once that has its result."""

        @wraps(function)
        async def delegate(*args: Any, **keywords: Any) -> Any:
            results: list[Any] = []
            while True:
                swap = partial(self._stand_in, iter(results))
                try:
                    result = delegation.rebound(function, swap)(*args, **keywords)
                    return await result if inspect.isawaitable(result) else result
                except _Invoked as invoked:
                    results.append(await invoked.args[0]())

        return delegate

    def _stand_in(self, results: Iterator[Any], value: Any) -> Any:
        if not isinstance(value, CompiledStateGraph):
            return value
        self._rebuild(value)
        graph = self._graphs[id(value)]
        assert graph is not None

        def invoke(*args: Any, **keywords: Any) -> Any:
            for result in results:
                return result
            raise _Invoked(partial(graph.ainvoke, *args, **keywords))

        return SimpleNamespace(invoke=invoke, ainvoke=graph.ainvoke)


class _Invoked(BaseException):
    """Not an `Exception`, which the tool might catch."""


def _handle_unless_lost(handler: Any, error: ToolException) -> Any:
    raise_if_lost(error)
    if callable(handler):
        return handler(error)
    return handler if isinstance(handler, str) else next(iter(error.args), "The tool failed.")


def _with_tools(node: ToolNode, tools: dict[str, BaseTool]) -> ToolNode:
    """A copy with these tools in place of their namesakes, and with the same middleware."""
    own = copy(node)
    for key, value in vars(node).items():
        if value is node.tools_by_name:
            setattr(own, key, value | tools)
        elif isinstance(value, MethodType) and value.__self__ is node:
            setattr(own, key, MethodType(value.__func__, own))
    return own


async def _invoke(
    node: Any,
    state: Any,
    config: RunnableConfig,
    attempt: Attempt,
    raised: list[Exception] | None = None,
) -> Any:
    """Runs a node. `raised` gets what its tools raise, other than their refusals."""
    results = []

    async def call(state: Any, config: RunnableConfig) -> None:
        results.append(await node.ainvoke(state, config))

    kinds = ["chat_model", "tool"]
    try:
        async for event in RunnableLambda(call).astream_events(state, config, include_types=kinds):
            data: Any = event["data"]
            if event["event"] == "on_chat_model_stream":
                attempt.say(str(data["chunk"].text))
            elif event["event"] == "on_chat_model_end":
                usage = getattr(data["output"], "usage_metadata", None) or {}
                attempt.count(usage.get("input_tokens", 0), usage.get("output_tokens", 0))
            elif raised is not None and not isinstance(data.get("error"), _NO_DOUBT):
                raised.append(data["error"])
    except GraphBubbleUp:
        raise NotImplementedError(
            f"a durable agent can't use interrupt(); {_USE_APPROVAL}"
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


def _dump_message(message: BaseMessage) -> dict[str, Any]:
    """With an id, or each replay would make up another, and a later step may refer to it."""
    message.id = message.id or str(uuid4())
    fields = {key: value for key, value in message if value or key == "content"}
    if "artifact" in fields:
        fields["artifact"] = to_jsonable_python(fields["artifact"], fallback=str)
    return dict(to_jsonable_python(fields))


def _load_message(fields: dict[str, Any]) -> BaseMessage:
    data = {k: v for k, v in fields.items() if fields["type"] != "remove" or k == "id"}
    return messages_from_dict([{"type": fields["type"], "data": data}])[0]


def _dump(value: Any) -> Any:
    """A node's update to the graph's state."""
    match value:
        case BaseMessage():
            return {"$message": _dump_message(value)}
        case Command():
            return {"$command": _dump({k: getattr(value, k) for k in ("update", "goto", "graph")})}
        case Send():
            return {"$send": [value.node, _dump(value.arg)]}
        case list() | tuple():
            return [_dump(item) for item in value]
        case dict() if all(isinstance(key, str) and key[:1] != "$" for key in value):
            return {key: _dump(item) for key, item in value.items()}
        case None | str() | int() | float() if not isinstance(value, Enum):
            return value
    return {"$value": recording.dump(value)}


def _load(value: Any) -> Any:
    match value:
        case {"$message": fields}:
            return _load_message(fields)
        case {"$command": fields}:
            return Command(**_load(fields))
        case {"$send": [node, arg]}:
            return Send(node, _load(arg))
        case {"$value": recorded}:
            return recording.load(recorded)
        case list():
            return [_load(item) for item in value]
        case dict():
            return {key: _load(item) for key, item in value.items()}
    return value


INTEGRATION = LangChain
