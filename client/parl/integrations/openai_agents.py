"""An `Agent` of the OpenAI Agents SDK. Each run gets clones of it and of the agents that it
reaches, whose models, tools, guardrails and MCP servers make steps."""

import inspect
import json
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, suppress
from copy import copy
from dataclasses import fields, replace
from functools import partial
from typing import Any, get_args

import agents as sdk
from agents import Agent, FunctionTool, Model, ModelResponse, RunConfig, Runner, Usage
from agents.lifecycle import AgentHooksBase, RunHooksBase
from agents.tool import maybe_invoke_function_tool_failure_error_function as describe_failure
from agents.usage import deserialize_usage, serialize_usage
from mcp import types as mcp
from openai.types.responses import Response
from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from parl.integrations import delegation
from parl.integrations.base import Integration
from parl_agent import CallError
from parl_executor_python.agents import recording
from parl_executor_python.agents.steps import Attempt, Declined, StepInstance
from parl_executor_python.contexts import wanted_by
from parl_executor_python.openai_agents import is_bad_input, own_profile, raising
from parl_schemas.outcomes import as_text

# The provider runs these inside a model request, and they change nothing of yours.
_HOSTED = (
    sdk.WebSearchTool,
    sdk.FileSearchTool,
    sdk.CodeInterpreterTool,
    sdk.ImageGenerationTool,
    sdk.ToolSearchTool,
)
_TOKENS = {field.name for field in fields(Usage)} - {"requests"}
_GUARDRAILS = ("input_guardrails", "output_guardrails")
_Clones = dict[int, Agent[Any]]  # By the id of the user's agent.


class OpenAIAgents(Integration):
    framework = "openai-agents"
    run_function = Runner.run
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
                    refusal = await self.refusal(call.name or "", _object(call.arguments) or {})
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
        if type(agent).__module__.startswith("agents.") and type(agent) is not Agent:
            self.refuse(f"{agent.name}, which is a {type(agent).__name__}", "use an Agent")
        model = _DurableModel(self, agent.model)
        clone = agent.clone(model=model, model_settings=agent.model_settings, tools=[])
        clones[id(agent)] = clones[id(clone)] = clone
        clone.tools = [self._tool(tool, clones) for tool in agent.tools]
        clone.handoffs = [self._handoff(each, clones) for each in agent.handoffs]
        clone.mcp_servers = [self._server(server) for server in agent.mcp_servers]
        clone.hooks = self._hooks(agent.hooks, clones)
        self._guard(agent, clone, clones)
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
        function = handoff.on_invoke_handoff
        targets = delegation.agents_in(function, Agent)
        self.finds_tools_later |= not [self._clone(target, clones) for target in targets]
        inner = function.args[0] if isinstance(function, partial) and function.args else None
        if callback := _given(inner, "on_handoff"):
            step = self._callback(f"on_handoff {handoff.tool_name}", callback, clones)
            inner = delegation.rebound(inner, lambda value: step if value is callback else value)
            function = partial(function.func, inner, *function.args[1:])

        async def invoke(*args: Any) -> Agent[Any]:
            return self._clone(await function(*args), clones)

        own = copy(handoff)
        own.on_invoke_handoff = invoke
        return own

    def _hooks(self, hooks: Any, clones: _Clones) -> Any:
        base = RunHooksBase if isinstance(hooks, RunHooksBase) else AgentHooksBase
        own = copy(hooks)
        for name in (name for name in vars(base) if hooks and name.startswith("on_")):
            if getattr(hook := getattr(hooks, name), "__func__", None) is not getattr(base, name):
                vars(own)[name] = self._callback(f"hook {name}", hook, clones)
        return own

    def _guard(self, source: Any, target: Any, clones: _Clones, prefix: str = "") -> None:
        verdict = sdk.ToolGuardrailFunctionOutput if prefix else sdk.GuardrailFunctionOutput

        def durable(guard: Any) -> Any:
            name = guard.get_name()
            check = self._callback(f"guardrail {name}", guard.guardrail_function, clones, verdict)
            return replace(guard, guardrail_function=check, name=name)

        for key in (prefix + key for key in _GUARDRAILS):
            setattr(target, key, list(map(durable, getattr(source, key) or ())))

    def _callback(self, what: str, function: Any, clones: _Clones, gives: Any = None) -> Any:
        """One step, or those of the agents or the app's tools that it runs."""
        has_steps = delegation.calls_app_tools(function)
        if delegation.agents_in(function, Agent) and delegation.only_delegates(function, Agent):
            function, has_steps = delegation.rebound(function, self._swap(clones)), True

        async def callback(*args: Any, **keywords: Any) -> Any:
            async def call() -> Any:
                result = function(*args, **keywords)
                return await result if inspect.isawaitable(result) else result

            async def work(attempt: Attempt) -> Any:
                result = await call()
                return gives and to_jsonable_python(result, fallback=str)

            name = what
            if gives is sdk.ToolGuardrailFunctionOutput:  # Those of parallel calls must not mix.
                name += f" {args[0].context.tool_call_id}"
            if has_steps:
                with self.delegating(name):
                    return await call()
            output = (await self.other_step(name, work)).value()
            return gives and gives(**output)

        return callback

    def _tool(self, tool: Any, clones: _Clones) -> Any:
        if isinstance(tool, _HOSTED):
            return tool
        if not isinstance(tool, FunctionTool):
            advice = "use a function tool, or an MCP server in mcp_servers"
            self.refuse(f"the {type(tool).__name__} {tool.name}", advice)
        own, function = raising(tool), getattr(tool, "__wrapped__", None)
        self._guard(tool, own, clones, "tool_")
        if function is not None and self.context_type is None:
            self.context_type = wanted_by(function, sdk.RunContextWrapper)
        if (delegate := self._delegate(tool, function, clones)) is not None:
            own.on_invoke_tool = partial(self._run_delegate, tool, delegate)
            return own
        if self._is_inspecting:
            schema = tool.params_json_schema
            self.declare(tool.name, tool.description, schema, function, own_profile(tool))
        # The SDK's clock would count the wait for an approval, and take a write for undone.
        invoke, own.timeout_seconds = raising(tool).on_invoke_tool, None
        own.on_invoke_tool = partial(self._call, tool, invoke)
        return own

    def _delegate(self, tool: FunctionTool, function: Any, clones: _Clones) -> Any:
        """The SDK's own function for the tool, with clones for its agents, if it has any."""
        held = getattr(tool.on_invoke_tool, "__dict__", {}).values()
        inner = next((each for each in held if inspect.iscoroutinefunction(each)), None)
        swap = self._swap(clones)
        if function is None:  # As from `Agent.as_tool`.
            if (
                inner is None
                or self.has_profile(tool.name)
                or not delegation.agents_in(inner, Agent)
            ):
                return None
            for key in ("on_stream", "session", "conversation_id", "run_config"):
                if _given(inner, key) is not None:
                    advice = "remove it, or give the tool a profile to make it all one step"
                    self.refuse(f"{key} in the agent tool {tool.name}", advice)
            return delegation.rebound(inner, swap)
        if inner is None or not self.sub_agents(tool.name, function, Agent):
            return None
        durable = delegation.rebound(function, swap)
        return delegation.rebound(inner, lambda value: durable if value is function else value)

    async def _run_delegate(self, tool: FunctionTool, run: Any, ctx: Any, text: str) -> Any:
        try:
            with self.delegating(ctx.tool_call_id):
                return await run(ctx, text)
        except Exception as error:
            return await _tell_model(tool, ctx, error)

    async def _call(self, tool: FunctionTool, invoke: Any, ctx: Any, text: str) -> Any:
        if (args := _object(text)) is None:
            error = sdk.ModelBehaviorError(f"the arguments of {tool.name} are not a JSON object")
            return await _tell_model(tool, ctx, error)

        async def work(attempt: Attempt) -> Any:
            own, own_text = ctx, text
            if attempt.args != args:
                own_text, details = json.dumps(attempt.args), (ctx, ctx.tool_call_id, ctx.tool_call)
                own = type(ctx).from_agent_context(*details, ctx.agent, tool_arguments=own_text)
            try:
                result = await invoke(own, own_text)
            except sdk.ModelBehaviorError as error:
                if not is_bad_input(error):
                    raise
                attempt.details["raised"] = recording.dump_error(error)
                raise Declined(str(error)) from None
            output = to_jsonable_python(result, fallback=str)
            if str(output) != str(result) and not _is_content(result):
                attempt.details["value"] = _typed(result)
            return output

        ended = await self.tool_step(tool.name, args, work)
        if ended.error is not None:
            return await _tell_model(tool, ctx, ended.exception())
        if tool.output_json_schema or "value" not in ended.details:
            return ended.output
        return recording.load(ended.details["value"])

    def _server(self, server: Any) -> Any:
        async def list_tools(*args: Any, **keywords: Any) -> list[mcp.Tool]:
            async def work(attempt: Attempt) -> Any:
                return [_dump(tool) for tool in await server.list_tools(*args, **keywords)]

            if not (listed and server.cache_tools_list and not callable(server.tool_filter)):
                listed[:] = [(await self.other_step("list tools", work)).value()]
            return [mcp.Tool.model_validate(tool) for tool in listed[0]]

        async def call_tool(name: str, args: Any, *more: Any, **keywords: Any) -> Any:
            async def work(attempt: Attempt) -> Any:
                caller = server
                if attempt.is_write and getattr(server, "max_retry_attempts", None):
                    caller = copy(server)
                    caller.max_retry_attempts = 0
                result = await caller.call_tool(name, attempt.args, *more, **keywords)
                if result.is_error:
                    raise Declined(" ".join(getattr(part, "text", "") for part in result.content))
                return _dump(result)

            ended = await self.tool_step(name, args or {}, work)
            if ended.error is not None and isinstance(ended.exception(), CallError):
                return mcp.CallToolResult(
                    content=[mcp.TextContent(text=ended.error)], is_error=True
                )
            with suppress(ValidationError):
                return mcp.CallToolResult.model_validate(ended.value())
            return mcp.CallToolResult(content=[mcp.TextContent(text=as_text(ended.output))])

        self.finds_tools_later, self._servers[id(server)] = True, server
        own, listed = copy(server), list[Any]()
        own.list_tools, own.call_tool = list_tools, call_tool
        return own


def _given(inner: Any, key: str) -> Any:
    """An argument of `handoff` or `as_tool`, which only the function that they made has kept."""
    return inspect.getclosurevars(inner).nonlocals.get(key) if inspect.isfunction(inner) else None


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
        reply = (await self._agent.model_step(partial(self._request, request))).value()
        output = Response.model_construct(output=reply["output"]).output
        return ModelResponse(output, deserialize_usage(reply["usage"]), reply["id"])

    def stream_response(self, *args: Any, **keywords: Any) -> AsyncIterator[Any]:
        raise sdk.UserError("a durable agent's text comes through run.events()")

    async def _request(self, request: dict[str, Any], attempt: Attempt) -> Any:
        given, provider = self._model, self._agent.provider
        model = given if isinstance(given, Model) else provider.get_model(given)
        try:
            response = await _stream(model, request, attempt.say)
        except NotImplementedError:
            response = await model.get_response(**request)
        attempt.count(response.usage.input_tokens, response.usage.output_tokens)
        output, usage = list(map(_dump, response.output)), serialize_usage(response.usage)
        return {"id": response.response_id, "output": output, "usage": usage}


async def _stream(
    model: Model, request: dict[str, Any], say: Callable[[str], None]
) -> ModelResponse:
    settings = request["model_settings"]
    if settings.include_usage is None:  # Other providers than OpenAI leave it out of a stream.
        request = request | {"model_settings": replace(settings, include_usage=True)}
    items, last = [], None
    async for event in model.stream_response(**request):
        if event.type == "response.output_text.delta":
            say(event.delta)
        elif event.type == "response.output_item.done":
            items.append(event.item)
        elif event.type == "response.completed":
            last = event.response
    if last is None:
        raise sdk.ModelBehaviorError("the model's reply ended before it was complete")
    usage = Usage(requests=1, **{k: v for k, v in last.usage or () if k in _TOKENS and v})
    return ModelResponse(last.output or items, usage, last.id)


def _dump(item: Any) -> Any:
    return item.model_dump(mode="json", by_alias=True, exclude_none=True, warnings=False)


def _object(text: str | None) -> dict[str, Any] | None:
    try:
        return args if isinstance(args := json.loads(text or "{}"), dict) else None
    except ValueError:
        return None


def _typed(result: Any) -> Any:
    """Hooks and `tool_use_behavior` get a tool's own object, and the model gets its text. One that
    can't be made again is only that text."""
    with suppress(TypeError, ValueError):
        if str(recording.load(dumped := recording.dump(result))) == str(result):
            return dumped
    return str(result)


def _is_content(result: Any) -> bool:
    """The SDK reads these back from their JSON."""
    kinds = (sdk.ToolOutputText, sdk.ToolOutputImage, sdk.ToolOutputFileContent)
    return any(isinstance(r, kinds) for r in (result if isinstance(result, list) else [result]))


INTEGRATION = OpenAIAgents
