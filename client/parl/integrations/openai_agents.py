"""An `Agent` of the OpenAI Agents SDK. Each run gets clones of it and of the agents that it
reaches, whose models, tools, guardrails and MCP servers make steps."""

import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, get_args

import agents as sdk
from agents import Agent, FunctionTool, Model, ModelResponse, RunConfig, Runner
from agents.lifecycle import AgentHooksBase, RunHooksBase
from agents.tool import get_function_tool_origin
from agents.tool import maybe_invoke_function_tool_failure_error_function as describe_failure
from mcp import types as mcp
from pydantic_core import to_jsonable_python

from parl.integrations import internals, user_code
from parl.integrations.base import Integration
from parl_agent import CallError
from parl_executor_python.agents.steps import Attempt, StepInstance
from parl_executor_python.contexts import wanted_by
from parl_executor_python.openai_agents import own_profile, raising
from parl_executor_python.step_work import openai_agents as work

# The provider runs these inside a model request, and they change nothing of yours.
_HOSTED = (
    sdk.WebSearchTool,
    sdk.FileSearchTool,
    sdk.CodeInterpreterTool,
    sdk.ImageGenerationTool,
    sdk.ToolSearchTool,
)
_GUARDRAILS = ("input_guardrails", "output_guardrails")
_ADDS_TOOLS = r"agent\w*\.(tools|handoffs|mcp_servers)(\s*\+?=[^=]|\.(append|extend|insert)\()"
_USE_IS_ENABLED = "list them all, and choose among them with is_enabled"
_Clones = dict[int, Agent[Any]]  # By the id of the user's agent.


class OpenAIAgents(Integration):
    framework = "openai-agents"
    agent_type, run_function = Agent, Runner.run
    own_options = ("context", "session", "conversation_id", "previous_response_id")

    def inspect(self) -> None:
        config = self.options.pop("run_config", None) or {}
        config = RunConfig(**config) if isinstance(config, dict) else config
        if config.sandbox is not None:
            self.refuse("a sandbox", "remove it from run_config")
        self.provider = config.model_provider
        # The SDK sends traces from a thread, and a replay would send them again.
        self._config = replace(config, tracing_disabled=True)
        self._config.model = config.model and _DurableModel(self, config.model)
        self._servers: dict[int, Any] = {}
        self._is_inspecting = True
        self.context_type = next(iter(get_args(getattr(self.agent, "__orig_class__", None))), None)
        self._guard(config, copy(config), clones := _Clones())
        self._clone(self.agent, clones)
        self.screens_prompts = bool(self.agent.input_guardrails or config.input_guardrails)
        self._is_inspecting = False
        if self._servers:
            self.lifespans.append(self._connected)

    async def _connected(self) -> AsyncIterator[None]:
        """Unless a lifespan of the user's has connected a server already."""
        own = [s for s in self._servers.values() if getattr(s, "session", None) is None]
        async with AsyncExitStack() as stack:
            for server in own:
                await server.connect()
                stack.push_async_callback(server.cleanup)
            yield

    async def run(self, prompt: str, instance: StepInstance) -> Any:
        new: list[Any] = [{"role": "user", "content": prompt}]
        given: Any = [*history, *new] if (history := self.history(instance)) else prompt
        config, clones = copy(self._config), _Clones()
        self._guard(self._config, config, clones)
        agent = self._clone(self.agent, clones)
        options: dict[str, Any] = self.options | {"run_config": config}
        options["hooks"] = self._hooks(options.get("hooks"), clones)
        with sdk.trace(self.name, disabled=True):
            result = await Runner.run(agent, given, context=instance.context, **options)
            while result.interruptions:
                state = result.to_state()
                for call in result.interruptions:
                    args = work.arguments(call.arguments) or {}
                    refusal = await self.refusal(call.name or "", args)
                    if refusal is None:
                        state.approve(call)
                    else:
                        state.reject(call, rejection_message=refusal)
                result = await Runner.run(agent, state, **options)
        items = [item for item in result.new_items if not isinstance(item, sdk.ToolApprovalItem)]
        self.remember(instance, lambda: new + [item.to_input_item() for item in items])
        return result.final_output

    def as_messages(self, prompt: str, reply: str) -> list[Any]:
        return [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}]

    def _clone(self, agent: Agent[Any], clones: _Clones) -> Agent[Any]:
        if id(agent) in clones:
            return clones[id(agent)]
        kind = type(agent)
        if kind.__module__.startswith("agents.") and kind is not Agent:
            self.refuse(f"{agent.name}, which is a {kind.__name__}", "use an Agent")
        for method in ("get_all_tools", "get_mcp_tools"):
            if getattr(kind, method) is not getattr(Agent, method):
                self.refuse(f"{kind.__name__}.{method}, which may add tools", _USE_IS_ENABLED)
        model = _DurableModel(self, agent.model)
        clone = agent.clone(model=model, model_settings=agent.model_settings, tools=[])
        clones[id(agent)] = clones[id(clone)] = clone
        clone.tools = [self._tool(tool, clones) for tool in agent.tools]
        clone.handoffs = [self._handoff(each, clones) for each in agent.handoffs]
        clone.mcp_servers = [self._server(server) for server in agent.mcp_servers]
        clone.hooks = self._hooks(agent.hooks, clones)
        self._guard(agent, clone, clones)
        for key in ("instructions", "prompt"):
            if callable(given := getattr(agent, key)):
                setattr(clone, key, self._callback(f"{key} of {agent.name}", given, clones, copy))
        if callable(write := clone.instructions):  # The SDK counts its parameters.
            clone.instructions = lambda context, agent: write(context, agent)
        _fix_tools(clone)
        return clone

    def _swap(self, clones: _Clones) -> Callable[[Any], Any]:
        def swap(value: Any) -> Any:
            if isinstance(value, RunHooksBase):
                return self._hooks(value, clones)
            return self._clone(value, clones) if isinstance(value, Agent) else value

        return swap

    def _handoff(self, handoff: Any, clones: _Clones) -> Any:
        if isinstance(handoff, Agent):
            return self._clone(handoff, clones)
        function, name = handoff.on_invoke_handoff, handoff.tool_name
        held = [internals.handoff_target(handoff), *user_code.held_by(function, 2)]
        targets = [each for each in held if isinstance(each, Agent)]
        agents = {target.name: self._clone(target, clones) for target in targets}
        if self._is_inspecting:
            builds_one = user_code.source_has(function, r"\bAgent(\[\w+\])?\(|\.clone\(")
            if not agents or builds_one or len(agents) < len(set(map(id, targets))):
                advice = "let its function choose among existing agents with different names"
                self.refuse(f"the handoff {name}, whose agent a replay could not find", advice)
            self.declare(name, handoff.tool_description, handoff.input_json_schema)

        async def invoke(ctx: Any, text: str) -> Agent[Any]:
            """It is a tool's step, since it calls `on_handoff`."""
            call = partial(work.hand_off, handoff, targets, ctx, text)
            chosen = (await self.tool_step(name, work.arguments(text) or {}, call)).value()
            return agents[chosen if len(agents) > 1 else targets[0].name]

        own = copy(handoff)
        own.on_invoke_handoff = invoke
        return own

    def _hooks(self, hooks: Any, clones: _Clones) -> Any:
        base = RunHooksBase if isinstance(hooks, RunHooksBase) else AgentHooksBase
        own = copy(hooks)
        for name in (name for name in dir(base) if hooks and name.startswith("on_")):
            if getattr(hook := getattr(hooks, name), "__func__", None) is not getattr(base, name):
                setattr(own, name, self._callback(f"hook {name}", hook, clones))
        return own

    def _guard(self, source: Any, target: Any, clones: _Clones, prefix: str = "") -> None:
        verdict = sdk.ToolGuardrailFunctionOutput if prefix else sdk.GuardrailFunctionOutput

        def load(output: Any) -> Any:
            return verdict(**output)

        def durable(guard: Any) -> Any:
            name = guard.get_name()
            check = self._callback(f"guardrail {name}", guard.guardrail_function, clones, load)
            return replace(guard, guardrail_function=check, name=name)

        for key in (prefix + key for key in _GUARDRAILS):
            setattr(target, key, list(map(durable, getattr(source, key) or ())))

    def _callback(self, what: str, function: Any, clones: _Clones, load: Any = None) -> Any:
        """One step, or those of the agents or the app's tools that it runs. Its result is logged
        if `load` is there to read it."""
        self._refuse_new_tools(f"the {what}", function)
        has_steps = user_code.calls_app_tools(function)
        if user_code.agents_in(function, Agent) and user_code.only_delegates(function, Agent):
            function, has_steps = user_code.rebound(function, self._swap(clones)), True

        async def callback(*args: Any, **keywords: Any) -> Any:
            async def call(attempt: Attempt | None = None) -> Any:
                result = function(*args, **keywords)
                result = await result if inspect.isawaitable(result) else result
                return result if has_steps else load and to_jsonable_python(result, fallback=str)

            name = what
            if args and isinstance(args[0], sdk.ToolInputGuardrailData):  # Or of a tool's output.
                name += f" {args[0].context.tool_call_id}"  # Those of parallel calls must not mix.
            if has_steps:
                with self.delegating(name):
                    return await call()
            output = (await self.other_step(name, call)).value()
            return load and load(output)

        return callback

    def _refuse_new_tools(self, what: str, function: Any) -> None:
        if self._is_inspecting and user_code.source_has(function, _ADDS_TOOLS):
            self.refuse(f"{what}, which changes an agent's tools", _USE_IS_ENABLED)

    def _tool(self, tool: Any, clones: _Clones) -> Any:
        if isinstance(tool, _HOSTED):
            return tool
        if not isinstance(tool, FunctionTool):
            advice = "use a function tool, or an MCP server in mcp_servers"
            self.refuse(f"the {type(tool).__name__} {tool.name}", advice)
        own, function = raising(tool), getattr(tool, "__wrapped__", None)
        self._guard(tool, own, clones, "tool_")
        self._refuse_new_tools(f"the tool {tool.name}", function)
        if function is not None and self.context_type is None:
            self.context_type = wanted_by(function, sdk.RunContextWrapper)
        if (delegate := self._delegate(tool, function, clones)) is not None:
            own.on_invoke_tool = partial(self._run_delegate, tool, delegate)
            return own
        if self._is_inspecting:
            schema = tool.params_json_schema
            self.declare(tool.name, tool.description, schema, function, own_profile(tool))
        # The SDK's clock would count the wait for an approval, and take a write for undone.
        own.on_invoke_tool, own.timeout_seconds = partial(self._call, tool), None
        return own

    def _delegate(self, tool: FunctionTool, function: Any, clones: _Clones) -> Any:
        """What runs the tool with clones for its agents, if it has any."""
        origin, swap = get_function_tool_origin(tool), self._swap(clones)
        if self.sub_agents(tool.name, function):
            given: Any = {"strict_mode": tool.strict_json_schema, "failure_error_function": None}
            return sdk.function_tool(user_code.rebound(function, swap), **given).on_invoke_tool
        if self.has_profile(tool.name) or not (origin and origin.agent_name):
            return None
        advice = "give the tool a profile to make it all one step"
        if (found := internals.agent_tool(tool, swap)) is None:
            self.refuse(
                f"the agent tool {tool.name} in this version of the SDK",
                f"install openai-agents 0.30, or {advice}",
            )
        for key in found[1]:
            self.refuse(f"{key} in the agent tool {tool.name}", f"remove it, or {advice}")
        return found[0]

    async def _run_delegate(self, tool: FunctionTool, run: Any, ctx: Any, text: str) -> Any:
        try:
            with self.delegating(ctx.tool_call_id):
                return await run(ctx, text)
        except Exception as error:
            return await _tell_model(tool, ctx, error)

    async def _call(self, tool: FunctionTool, ctx: Any, text: str) -> Any:
        if (args := work.arguments(text)) is None:
            error = sdk.ModelBehaviorError(f"the arguments of {tool.name} are not a JSON object")
            return await _tell_model(tool, ctx, error)
        call = partial(work.call_tool, raising(tool), ctx, text)
        if (ended := await self.tool_step(tool.name, args, call)).error is not None:
            return await _tell_model(tool, ctx, ended.exception())
        return ended.typed_output()

    def _server(self, server: Any) -> Any:
        async def list_tools(*args: Any, **keywords: Any) -> list[mcp.Tool]:
            async def ask(attempt: Attempt) -> Any:
                return list(map(work.dump, await server.list_tools(*args, **keywords)))

            if not (listed and server.cache_tools_list and not callable(server.tool_filter)):
                listed[:] = [(await self.other_step("list tools", ask)).value()]
            return [mcp.Tool.model_validate(tool) for tool in listed[0]]

        async def call_tool(name: str, args: Any, **options: Any) -> Any:
            call = partial(work.call_mcp_tool, server, name, options)
            return work.load_mcp_result(await self.tool_step(name, args or {}, call))

        self.finds_tools_later, self._servers[id(server)] = True, server
        own, listed = copy(server), list[Any]()
        own.list_tools, own.call_tool = list_tools, call_tool
        return own


def _fix_tools(agent: Any) -> None:
    """A tool that a run added would be no step, and a replay would not have it."""
    known, get_all_tools = [*agent.tools, *agent.handoffs, *agent.mcp_servers], agent.get_all_tools

    async def checked(context: Any) -> Any:
        now = (*agent.tools, *agent.handoffs, *agent.mcp_servers)
        if [*map(id, now)] != [*map(id, known)]:
            raise sdk.UserError(f"a run changed the tools of {agent.name}; {_USE_IS_ENABLED}")
        return await get_all_tools(context)

    agent.get_all_tools = checked


async def _tell_model(tool: FunctionTool, ctx: Any, error: Exception) -> str:
    """The tool's own `failure_error_function` words it, unless it is PARL's, such as a denial."""
    if isinstance(error, CallError):
        return f"Error: {error}"
    if (text := await describe_failure(function_tool=tool, context=ctx, error=error)) is None:
        raise error
    return text


class _DurableModel(Model):
    def __init__(self, agent: OpenAIAgents, model: str | Model | None) -> None:
        self._agent, self._model = agent, model

    async def get_response(self, *args: Any, **keywords: Any) -> ModelResponse:
        request = inspect.signature(Model.get_response).bind(self, *args, **keywords).arguments
        del request["self"]

        async def ask(attempt: Attempt) -> Any:
            given, provider = self._model, self._agent.provider
            model = given if isinstance(given, Model) else provider.get_model(given)
            return await work.request(model, request, attempt)

        return work.load_response((await self._agent.model_step(ask)).value())

    def stream_response(self, *args: Any, **keywords: Any) -> AsyncIterator[Any]:
        raise sdk.UserError("a durable agent's text comes through run.events()")


INTEGRATION = OpenAIAgents
