"""An agent from LangChain's `create_agent`. Its graph is built again, with a step for each node:
a model request, one tool call, or a middleware's hook."""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial, wraps
from types import SimpleNamespace
from typing import Any

from langchain.agents import middleware
from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.channels import EphemeralValue, UntrackedValue
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import interrupt
from langsmith import tracing_context

import parl_agent
from parl.integrations import internals, user_code
from parl.integrations.base import Integration
from parl_executor_python.agents.steps import StepInstance
from parl_executor_python.langchain import is_async
from parl_executor_python.step_work import langchain as work
from parl_executor_python.step_work import langchain_state as logged

_Graph = CompiledStateGraph[Any, Any, Any, Any]
_Node = Callable[[Any, RunnableConfig], Awaitable[Any]]
_PER_TURN = ("messages", "structured_response")
_WRITES_HOSTED_MCP = r"""["']type["']\s*:\s*["']mcp(_toolset)?["']"""

_REFUSED = {
    "HumanInTheLoopMiddleware": work.USE_APPROVAL,
    "ShellToolMiddleware": "its shell dies with its process, so use a tool",
}


class LangChain(Integration):
    framework = "langchain"
    agent_type, run_function = CompiledStateGraph, CompiledStateGraph.ainvoke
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
        history = [logged.load_message(item) for item in items if "$state" not in item]
        saved = {key: value for item in items for key, value in item.get("$state", {}).items()}
        for message in history:
            message.id = message.id or str(parl_agent.uuid())
        state = {key: logged.load(saved[key]) for key in self._saved_keys if key in saved}
        state["messages"] = [*deepcopy(history), HumanMessage(prompt, id=str(parl_agent.uuid()))]
        graph = self._graphs[id(self.agent)]
        assert graph is not None
        given = {"context": instance.context, "output_keys": graph.stream_channels_list}
        with tracing_context(enabled=False):  # A replay would send its traces again.
            result = await graph.ainvoke(state, **given | self.options)
        messages = result["messages"]
        is_whole = messages[: len(history)] != history  # As after a summary.

        def dump() -> list[Any]:
            now = {
                key: logged.Recorder().dump(result[key])
                for key in self._saved_keys
                if key in result
            }
            changed = {k: v for k, v in now.items() if is_whole or k not in saved or saved[k] != v}
            new = messages if is_whole else messages[len(history) :]
            return [*map(logged.dump_message, new), *[{"$state": changed}] * bool(changed)]

        self.remember(instance, dump, is_whole)
        typed = result.get("structured_response")
        return str(messages[-1].text) if typed is None else typed

    def as_messages(self, prompt: str, reply: str) -> list[Any]:
        return [logged.dump_message(HumanMessage(prompt)), logged.dump_message(AIMessage(reply))]

    def is_final(self, error: Exception) -> bool:
        is_middleware_limit = type(error).__module__.startswith("langchain.agents")
        return super().is_final(error) or is_middleware_limit

    def _rebuild(self, graph: _Graph) -> None:
        """With no checkpointer, since the run's log and its thread take that place."""
        if id(graph) in self._graphs:
            return
        metadata = (graph.config or {}).get("metadata", {})
        if metadata.get("ls_integration") != "langchain_create_agent":
            self.refuse("a graph that is not from create_agent", "see run_tool_calls")
        if graph.interrupt_before_nodes or graph.interrupt_after_nodes:
            self.refuse("interrupt_before or interrupt_after", work.USE_APPROVAL)
        self._graphs[id(graph)], builder = None, copy(graph.builder)
        if graph is self.agent:  # So that a turn can be given the last one's private state.
            builder.input_schema = builder.state_schema
        builder.nodes = {
            name: replace(spec, runnable=RunnableLambda(self._node(name, spec.runnable), name=name))
            for name, spec in builder.nodes.items()
        }
        rebuilt = builder.compile(store=graph.store, checkpointer=False, name=graph.name)
        self._graphs[id(graph)] = rebuilt.with_config(graph.config)

    def _node(self, name: str, node: Any) -> _Node:
        parts = internals.parts_of(node)
        layers = [part for part in parts if isinstance(part, AgentMiddleware)]
        for part in parts:
            self._refuse_interrupts(f"the middleware of {name}", part)
        if isinstance(node, ToolNode):
            return self._tool_node(node, layers)
        for kind in {kind.__name__ for layer in layers for kind in type(layer).__mro__}:
            if kind in _REFUSED:
                self.refuse(kind, _REFUSED[kind])
        for part in parts if name == "model" else ():
            is_code = inspect.isfunction(part) or isinstance(part, AgentMiddleware)
            for held in user_code.held_by(part, 2 if is_code else 0):
                if work.is_hosted_mcp(held) or user_code.source_has(held, _WRITES_HOSTED_MCP):
                    self.refuse(work.HOSTED_MCP, "use an MCP adapter")
        is_sync = name == "model" and bool(_with_only("wrap_model_call", layers))

        async def run(state: Any, config: RunnableConfig) -> Any:
            messages = () if name == "model" else state["messages"]
            call = partial(work.update_state, node, is_sync, state, messages, config)
            step = self.model_step(call) if name == "model" else self.other_step(name, call)
            return logged.load((await step).value(), messages)

        return run

    def _refuse_interrupts(self, what: str, function: Any) -> None:
        functions = user_code.held_by(function, 1) if inspect.isroutine(function) else ()
        for each in filter(inspect.isroutine, functions):
            if each is not interrupt and any(v is interrupt for v in user_code.held_by(each, 1)):
                self.refuse(f"{what}, which calls interrupt()", work.USE_APPROVAL)

    def _tool_node(self, node: ToolNode, layers: list[Any]) -> _Node:
        delegates: dict[str, BaseTool] = {}
        writes: dict[str, BaseTool] = {}
        sync_only, async_only = (_with_only(f"{a}wrap_tool_call", layers) for a in ("", "a"))
        # A user's middleware may run a tool that the node does not have.
        self.finds_tools_later |= any(not _is_built_in(layer) for layer in layers)
        for name, tool in node.tools_by_name.items():
            function = getattr(tool, "coroutine", None) or getattr(tool, "func", None)
            self._refuse_interrupts(f"the tool {name}", function)
            if graphs := self.sub_agents(name, function):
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
                    writes[name] = work.handling_only_refusals(tool)
        node = deepcopy(node, {id(tool): tool for tool in node.tools_by_name.values()})
        node.tools_by_name.update(delegates | writes)

        async def run(calls: Any, config: RunnableConfig) -> Any:
            (call,) = calls  # The graph sends each call to the node by itself.
            if call["name"] in delegates:
                with self.delegating(call["id"]):
                    return await node.ainvoke(calls, config)
            tool = node.tools_by_name.get(call["name"])
            is_sync = bool(sync_only or not (async_only or tool is None or is_async(tool)))
            invoke = partial(work.call_tool, node, is_sync, call, config)
            ended = await self.tool_step(call["name"], call["args"], invoke)
            return work.load_tool_update(ended, call)

        return run

    def _delegate(self, function: Any) -> Callable[..., Awaitable[Any]]:
        """A sync function can't wait for a step. But it does nothing else, so it is stopped at
        each `invoke`, and called again once that has its result."""

        @wraps(function)
        async def delegate(*args: Any, **keywords: Any) -> Any:
            results: list[Any] = []
            while True:
                swap = partial(self._stand_in, iter(results))
                try:
                    result = user_code.rebound(function, swap)(*args, **keywords)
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


def _with_only(hook: str, layers: list[Any]) -> list[str]:
    """The middleware that has this hook, and not its sync or async twin."""
    twin = hook.removeprefix("a") if hook.startswith("a") else f"a{hook}"

    def has(layer: Any, name: str) -> bool:
        return getattr(type(layer), name) is not getattr(AgentMiddleware, name)

    return [layer.name for layer in layers if has(layer, hook) and not has(layer, twin)]


def _is_built_in(layer: Any) -> bool:
    """A decorator makes a class in LangChain's own module, which does not export it."""
    return getattr(middleware, type(layer).__name__, None) is type(layer)


INTEGRATION = LangChain
