"""An agent from LangChain's `create_agent`. Its graph is built again, with a step for each node:
a model request, one tool call, or a middleware's hook."""

import inspect
import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial, wraps
from types import MethodType, SimpleNamespace
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.runnables.config import merge_configs
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.channels import EphemeralValue, UntrackedValue
from langgraph.errors import GraphBubbleUp
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import interrupt
from langsmith import tracing_context

import parl_agent
from parl.integrations import delegation
from parl.integrations.base import Integration
from parl.integrations.langchain_state import Recorder, dump_message, load, load_message
from parl.integrations.langchain_writes import (
    HOSTED_MCP,
    HostedToolWatcher,
    WriteWatcher,
    handling_only_refusals,
    has_hosted_mcp,
)
from parl_executor_python.agents.steps import Attempt, Declined, StepInstance
from parl_executor_python.langchain import is_async
from parl_executor_python.threads import Threads

_Graph = CompiledStateGraph[Any, Any, Any, Any]
_PER_TURN = ("messages", "structured_response")
_USE_APPROVAL = 'give the tool the profile {"approval": True}'

_threads = Threads()  # LangChain's own pool is small, and a write would time out in its queue.


class LangChain(Integration):
    framework = "langchain"
    run_function = CompiledStateGraph.ainvoke
    own_options = (
        *("context", "stream_mode", "output_keys"),
        *("interrupt_before", "interrupt_after", "version"),
    )

    @staticmethod
    def name_of(agent: Any) -> str | None:
        return None if agent.name == "LangGraph" else Integration.name_of(agent)

    def inspect(self) -> None:
        self.context_type = self.agent.context_schema
        self._graphs: dict[int, _Graph | None] = {}  # By the id of the user's graph.
        self._rebuild(self.agent)
        self.screens_prompts = any(".before_" in name for name in self.agent.nodes)
        self._saved_keys = [  # What its checkpointer would carry from turn to turn.
            key
            for key in self.agent.stream_channels_list
            if self.agent.checkpointer
            and key not in _PER_TURN
            and not isinstance(self.agent.channels[key], EphemeralValue | UntrackedValue)
        ]

    async def run(self, prompt: str, instance: StepInstance) -> Any:
        items = self.history(instance)
        history = [load_message(item) for item in items if "$state" not in item]
        saved = {key: value for item in items for key, value in item.get("$state", {}).items()}
        for message in history:
            message.id = message.id or str(parl_agent.uuid())
        state = {key: load(saved[key]) for key in self._saved_keys if key in saved}
        state["messages"] = [*deepcopy(history), HumanMessage(prompt, id=str(parl_agent.uuid()))]
        graph = self._graphs[id(self.agent)]
        assert graph is not None
        given = {"context": instance.context, "output_keys": graph.stream_channels_list}
        with tracing_context(enabled=False):  # A replay would send its traces again.
            result = await graph.ainvoke(state, **given | self.options)
        messages = result["messages"]
        is_whole = messages[: len(history)] != history  # As after a summary.

        def dump() -> list[Any]:
            now = {key: Recorder().dump(result[key]) for key in self._saved_keys if key in result}
            changed = {k: v for k, v in now.items() if is_whole or k not in saved or saved[k] != v}
            new = messages if is_whole else messages[len(history) :]
            return [*map(dump_message, new), *[{"$state": changed}] * bool(changed)]

        self.remember(instance, dump, is_whole)
        typed = result.get("structured_response")
        return str(messages[-1].text) if typed is None else typed

    def as_messages(self, prompt: str, reply: str) -> list[Any]:
        return [dump_message(HumanMessage(prompt)), dump_message(AIMessage(reply))]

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
        if graph is self.agent:  # So that a turn can be given the last one's private state.
            builder.input_schema = builder.state_schema
        builder.nodes = {
            name: replace(spec, runnable=RunnableLambda(self._node(name, spec.runnable), name=name))
            for name, spec in builder.nodes.items()
        }
        rebuilt = builder.compile(store=graph.store, checkpointer=False, name=graph.name)
        self._graphs[id(graph)] = rebuilt.with_config(graph.config)

    def _node(self, name: str, node: Any) -> Callable[[Any, RunnableConfig], Awaitable[Any]]:
        if isinstance(node, ToolNode):
            return self._tool_node(node)
        function = getattr(node, "afunc", None) or getattr(node, "func", None)
        owner = getattr(function, "__self__", None)
        for kind in type(owner).__mro__:
            if kind.__name__ == "HumanInTheLoopMiddleware":
                self.refuse(kind.__name__, _USE_APPROVAL)
            if kind.__name__ == "ShellToolMiddleware":
                self.refuse(f"{kind.__name__}, whose shell dies with its process", "use a tool")
        if name == "model" and has_hosted_mcp(delegation.held_by(function, 3)):
            self.refuse(HOSTED_MCP, "use an MCP adapter")
        if name != "model":
            self._refuse_interrupts(f"the hook {name}", function)
        is_sync = name == "model" and bool(_with_only("wrap_model_call", function))

        async def run(state: Any, config: RunnableConfig) -> Any:
            messages = () if name == "model" else state["messages"]

            async def work(attempt: Attempt) -> Any:
                recorder = Recorder(messages)
                return recorder.dump(await _invoke(node, is_sync, state, config, attempt))

            step = self.model_step(work) if name == "model" else self.other_step(name, work)
            return load((await step).value(), messages)

        return run

    def _refuse_interrupts(self, what: str, function: Any) -> None:
        """LangChain's MCP tools have one that only a server's question reaches."""
        for each in filter(inspect.isroutine, delegation.held_by(function, 1)):
            is_own = not str(getattr(each, "__module__", "")).startswith("langchain.mcp")
            if is_own and any(value is interrupt for value in delegation.held_by(each, 1)):
                self.refuse(f"{what}, which calls interrupt()", _USE_APPROVAL)

    def _tool_node(self, node: ToolNode) -> Callable[[Any, RunnableConfig], Awaitable[Any]]:
        delegates: dict[str, BaseTool] = {}
        writes: dict[str, BaseTool] = {}
        parts = vars(node).values()
        sync_only, async_only = (_with_only(f"{a}wrap_tool_call", *parts) for a in ("", "a"))
        for name, tool in node.tools_by_name.items():
            function = getattr(tool, "coroutine", None) or getattr(tool, "func", None)
            self._refuse_interrupts(f"the tool {name}", function)
            if graphs := self.sub_agents(name, function, CompiledStateGraph):
                for kind in sync_only:  # It could not wait for the sub-agent's steps.
                    advice = "make it async, or give the tool a profile to make it all one step"
                    self.refuse(f"the sync middleware {kind} around the agent tool {name}", advice)
                for graph in graphs:
                    self._rebuild(graph)
                delegates[name] = tool.model_copy(update={"coroutine": self._delegate(function)})
            else:
                schema = convert_to_openai_function(tool).get("parameters", {})
                self.declare(name, tool.description, schema, function)
                if self.is_write(name):
                    writes[name] = handling_only_refusals(tool)
        node = _with_tools(node, delegates | writes)

        async def run(calls: Any, config: RunnableConfig) -> Any:
            (call,) = calls  # The graph sends each call to the node by itself.
            if call["name"] in delegates:
                with self.delegating(call["id"]):
                    return await node.ainvoke(calls, config)
            tool = node.tools_by_name.get(call["name"])
            is_sync = bool(sync_only or not (async_only or tool is None or is_async(tool)))
            return await self._call(partial(_invoke, node, is_sync), call, config)

        return run

    async def _call(self, invoke: Any, call: Any, config: RunnableConfig) -> Any:
        """The step's output is what the tool gave, for an undo and for people to read."""

        async def work(attempt: Attempt) -> Any:
            write = WriteWatcher(call["name"]) if attempt.is_write else None
            try:
                update = await invoke([call | {"args": attempt.args}], config, attempt, write)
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

        ended = await self.tool_step(call["name"], call["args"], work)
        output, fields = ended.output, ended.details.get("message", {})
        if isinstance(output, dict) and "$update" in output:
            return load(output["$update"])
        if ended.error is not None and not fields:
            if not isinstance(error := ended.exception(), parl_agent.CallError):
                raise error
            fields = {"content": f"Error: {ended.error}", "status": "error"}
        if not (isinstance(output, str) or ended.details.get("is_blocks")):
            output = json.dumps(output, ensure_ascii=False)
        own = {"type": "tool", "tool_call_id": call["id"], "name": call["name"]}
        own |= {"id": str(parl_agent.uuid()), "content": output}
        return {"messages": [load_message(own | fields)]}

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


def _with_only(hook: str, *parts: Any) -> set[str]:
    """The middleware in a node's closures that has this hook, and not its sync or async twin."""
    twin = hook.removeprefix("a") if hook.startswith("a") else f"a{hook}"
    pending, seen, found = list(parts), set[int](), set[str]()
    while pending:
        if id(part := pending.pop()) in seen:
            continue
        seen.add(id(part))
        if inspect.ismethod(part) and isinstance(owner := part.__self__, AgentMiddleware):
            has = [getattr(type(owner), h) is not getattr(AgentMiddleware, h) for h in (hook, twin)]
            found |= {owner.name} if has == [True, False] else set()
        elif inspect.isfunction(part):
            pending += delegation.closure_of(part).values()
    return found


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
    is_sync: bool,
    state: Any,
    config: RunnableConfig,
    attempt: Attempt,
    watcher: WriteWatcher | None = None,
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


INTEGRATION = LangChain
