"""A pydantic-ai `Agent`, made durable by a `BaseDurabilityCapability` that each run adds to it."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, dropwhile
from typing import Any

import pydantic_ai as ai
from pydantic_ai import AbstractToolset, Agent, FunctionToolset, RunContext, UserError
from pydantic_ai import durable_exec as durable
from pydantic_ai.capabilities import DynamicCapability
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.toolsets import DynamicToolset

import parl_agent
from parl.integrations import internals, user_code
from parl.integrations.base import Integration, any_arguments
from parl_executor_python.agents import steps
from parl_executor_python.agents.steps import StepInstance
from parl_executor_python.step_work import pydantic_ai as work

_WRAPPED = "parl-toolset-"
_OWN_TOOLS = "a wrapper toolset that may have tools of its own"
_USE_TOOLSET = "return it from an @agent.toolset function, where it is all in steps"
_DEFAULT_TIMEOUT_S = 30

_NO_MODEL = FunctionModel(lambda messages, info: ai.ModelResponse([]))

# Sync functions use it in a step. In the agent's own code, the loop calls them itself.
_threads = ThreadPoolExecutor(256, "parl-tool")
_running: ContextVar["PydanticAI"] = ContextVar("parl_pydantic_ai")
_shown_name: ContextVar[str] = ContextVar("parl_pydantic_ai_tool")  # With any prefix.


class PydanticAI(Integration):
    framework = "pydantic-ai"
    agent_type, run_function = Agent, Agent.run
    own_options = (
        *("user_prompt", "deps", "message_history", "conversation", "deferred_tool_results"),
        *("model", "toolsets", "capabilities", "spec"),
    )

    def inspect(self) -> None:
        self.context_type = self.agent.deps_type
        self.replayed: set[str] = set()
        """The tools and output functions that make steps themselves, by name."""
        self._agents, self._models = [self.agent], dict[int, dict[str, Model]]()
        self._declare_output(self.options.get("output_type"))
        for agent in self._agents:
            self._inspect(agent)
            try:
                with _made_durable(agent, self._models[id(agent)]):
                    pass
            except UserError as error:
                self.refuse("its configuration", str(error))
        for name in self.replayed & self._tools.keys():
            self.refuse(f"two tools named {name}, of which one runs another agent", "rename one")

    def _inspect(self, agent: Agent[Any, Any]) -> None:
        root = agent.root_capability
        for part in user_code.held_by(list(root.get_native_tools()), 4):
            if isinstance(part, ai.MCPServerTool) or user_code.source_has(part, "MCPServerTool"):
                self.refuse(work.HOSTED_MCP, "use an MCPToolset")
        if internals.has_max_concurrency(agent):
            advice = 'give "model" or a tool the profile {"max_concurrency": ...}'
            self.refuse("max_concurrency, a lock that its runs share", advice)
        self._declare_output(agent.output_type)
        # A step can use only the models that are registered, such as a fallback or a selector's.
        models = [m for m in user_code.held_by(root.capabilities, 4) if isinstance(m, Model)]
        self._models[id(agent)] = {f"model-{id(m)}": m for m in models if m is not agent.model}
        for capability in root.capabilities:
            kind, empty = type(capability), FunctionToolset[Any]()
            if isinstance(capability, DynamicCapability) and capability.id is None:
                advice = "wrap it in DynamicCapability(function, id=...)"
                self.refuse("a capability function that has no id", advice)
            self.finds_tools_later |= _is_users(kind.for_run)
            wrapper = None if kind is Durability else capability.get_wrapper_toolset(empty)
            if wrapper and (_makes_tools(wrapper) or any(t is not empty for t in _leaves(wrapper))):
                what = f"{kind.__name__}, which adds tools in get_wrapper_toolset"
                self.refuse(what, "add them in get_toolset")
        for toolset in agent.toolsets:
            if wrapper_name := _makes_tools(toolset):
                self.refuse(f"{wrapper_name}, {_OWN_TOOLS}", _USE_TOOLSET)
            for leaf in _leaves(toolset):
                if isinstance(leaf, ai.ExternalToolset):
                    self.refuse("an ExternalToolset", "give the agent those tools themselves")
                self.finds_tools_later |= not isinstance(leaf, FunctionToolset)
                if isinstance(leaf, FunctionToolset):
                    for name, tool in leaf.tools.items():
                        self._declare(name, tool, tool.timeout or leaf.timeout or 0)

    def _declare(self, name: str, tool: Any, timeout_s: float) -> None:
        if user_code.source_has(tool.function, r"toolset\w*\.add_(function|tool)\("):
            advice = "a replay would lack them, so return them from an @agent.toolset function"
            self.refuse(f"the tool {name}, which adds tools to a toolset", advice)
        if not self._delegates(name, tool.function):
            # pydantic-ai keeps the tool's own time-out, so PARL's must not come first.
            longer = {"timeout_ms": round(timeout_s * 1000) + 1000}
            implied = longer if timeout_s >= _DEFAULT_TIMEOUT_S else {}
            schema = tool.function_schema.json_schema
            self.declare(name, tool.description or "", schema, tool.function, implied)

    def _delegates(self, name: str, function: Any) -> bool:
        if agents := self.sub_agents(name, function):
            self.replayed.add(name)
            self._agents += [new for new in agents if all(new is not a for a in self._agents)]
        return bool(agents)

    def _declare_output(self, output: Any, is_one_of_many: bool = False) -> None:
        """An output function is a tool whose result ends the run."""
        match output:
            case ai.NativeOutput(outputs=inner) | ai.PromptedOutput(outputs=inner):
                self._declare_output(inner, isinstance(inner, Sequence) and len(inner) > 1)
            case ai.ToolOutput(output=inner) | ai.TextOutput(output_function=inner):
                self._declare_output(inner)
            case list() | tuple():
                for inner in output:
                    self._declare_output(inner, is_one_of_many)
            case _ if inspect.isfunction(output) or inspect.ismethod(output):
                name = output.__name__
                if is_one_of_many:
                    self.refuse(f"the output function {name} in a union", "use ToolOutput")
                if user_code.calls_app_tools(output):
                    self.replayed.add(name)
                elif not self._delegates(name, output):
                    schema = any_arguments(inspect.signature(output).parameters)
                    self.declare(name, inspect.getdoc(output) or "", schema, output)

    async def run(self, prompt: str, instance: StepInstance) -> Any:
        _running.set(self)
        history = ai.ModelMessagesTypeAdapter.validate_python(self.history(instance))
        with ExitStack() as stack:
            stack.enter_context(Agent.using_thread_executor(_threads))
            stack.enter_context(durable.replay_scope(is_replaying=lambda: instance.is_replaying))
            for agent in self._agents:
                stack.enter_context(_made_durable(agent, self._models[id(agent)]))
            # pydantic-ai adds the system prompt only to a new conversation.
            if history and isinstance(first := history[0], ai.ModelRequest):
                known = {"deps": instance.context, "message_history": history, "prompt": prompt}
                system = await self.agent.system_prompt_parts(**known)
                history[0] = replace(first, parts=[*system, *first.parts])
            given = {"deps": instance.context, "message_history": history, "infer_name": False}
            result = await self.agent.run(prompt, **given | self.options)
        self.remember(instance, lambda: _dump(result.new_messages()))
        return result.output

    def as_messages(self, prompt: str, reply: str) -> list[Any]:
        return _dump(
            [ai.ModelRequest.user_text_prompt(prompt), ai.ModelResponse([ai.TextPart(reply)])]
        )

    def is_final(self, error: Exception) -> bool:
        return super().is_final(error) or durable.is_non_retryable(error)


def _dump(messages: Sequence[ai.ModelRequest | ai.ModelResponse]) -> list[Any]:
    """Without the instructions and the system prompt, since a later run brings its own."""
    bare = [
        replace(m, instructions=None) if isinstance(m, ai.ModelRequest) else m for m in messages
    ]
    if bare and isinstance(first := bare[0], ai.ModelRequest):
        parts = dropwhile(lambda part: isinstance(part, ai.SystemPromptPart), first.parts)
        bare[0] = replace(first, parts=list(parts))
    return list(ai.ModelMessagesTypeAdapter.dump_python(bare, mode="json"))


def _is_users(function: Any) -> bool:
    return not user_code.is_of_framework(function)


def _makes_tools(toolset: Any) -> str | None:
    """A user's wrapper that both lists and calls tools, outside the steps of what it wraps."""
    kind = type(toolset)
    inner = [toolset.wrapped] if isinstance(toolset, ai.WrapperToolset) else []
    if inner and _is_users(kind.get_tools) and _is_users(kind.call_tool):
        return kind.__name__
    inner += toolset.toolsets if isinstance(toolset, ai.CombinedToolset) else []
    return next(filter(None, map(_makes_tools, inner)), None)


def _leaves(toolset: AbstractToolset[Any]) -> list[AbstractToolset[Any]]:
    leaves: list[AbstractToolset[Any]] = []
    toolset.apply(leaves.append)
    return leaves


def _as_dynamic(leaf: AbstractToolset[Any], id: str) -> AbstractToolset[Any]:
    """The capability takes only some kinds of toolset, and only with an id. A dynamic one is among
    them, and can hold any other."""
    id = f"{_WRAPPED}{'pure-' * isinstance(leaf, FunctionToolset)}{id}"
    return DynamicToolset(lambda ctx: work.Watched(leaf), per_run_step=False, id=id)


@contextmanager
def _made_durable(agent: Agent[Any, Any], models: dict[str, Model]) -> Iterator[None]:
    numbers = count(1)

    def with_id(leaf: AbstractToolset[Any]) -> AbstractToolset[Any]:
        is_ready = isinstance(leaf, FunctionToolset) and leaf.id
        return leaf if is_ready else _as_dynamic(leaf, str(next(numbers)))

    with ExitStack() as stack:
        if Durability.from_agent(agent) is None:
            toolsets = [toolset.visit_and_replace(with_id) for toolset in agent.toolsets[1:]]
            if next(numbers) > 1:
                stack.enter_context(agent.override(toolsets=toolsets))
            own = agent.effective_root_capability.capabilities
            stack.enter_context(agent.override(capabilities=[*own, Durability(models)]))
        yield


@dataclass
class _AlwaysSteps(ai.WrapperToolset[Any]):
    """A tool with `durable=False` would be called again by every replay."""

    async def call_tool(self, name: str, tool_args: dict[str, Any], ctx: Any, tool: Any) -> Any:
        if tool.tool_def.durable is False and steps.current() is not None:
            tool = replace(tool, tool_def=replace(tool.tool_def, durable=None))
        return await super().call_tool(name, tool_args, ctx, tool)


class Durability(durable.BaseDurabilityCapability[Any]):
    engine_spec = durable.DurabilityEngineSpec(
        engine_name="PARL",
        durable_unit_noun="step",
        durable_container_noun="run",
        codec=durable.JSON_CODEC,
        toolset_lifecycles={
            "function": "enter-always",
            "mcp": "enter-outside-durable",
            "dynamic": "enter-never",
        },
        thread_wakeable_loop=False,
    )

    def __init__(self, models: dict[str, Model] | None = None) -> None:
        super().__init__(name="parl", models=models, event_stream_handler=work.say)

    @property
    def in_durable_context(self) -> bool:
        return steps.current() is not None

    @property
    def has_wrap_run_event_stream(self) -> bool:
        """This is what makes the run stream its requests, which not every model can."""
        return self.in_durable_context and _can_stream(self.agent and self.agent.model)

    def get_durable_operation_backend(self) -> "_Backend":
        return _Backend()

    def get_default_run_id(self) -> str | None:
        return str(parl_agent.uuid()) if self.in_durable_context else None

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return durable.conversation_id_from_run_id(run_id) if self.in_durable_context else None

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        """A toolset that a capability brings only to this run gets a capability of its own."""
        if not (self.in_durable_context and self.agent):
            return super().get_wrapper_toolset(toolset)
        known = {leaf.id for own in self.agent.toolsets for leaf in _leaves(own)} | {"<output>"}
        numbers = count(1)

        def with_steps(leaf: AbstractToolset[Any]) -> AbstractToolset[Any]:
            owner: Any = self
            if leaf.id not in known:
                leaf = _as_dynamic(leaf, f"late-{next(numbers)}")
                alone = Agent(_NO_MODEL, toolsets=[leaf], capabilities=[Durability()])
                owner = Durability.from_agent(alone)
            return durable.BaseDurabilityCapability.get_wrapper_toolset(owner, leaf) or leaf

        return _AlwaysSteps(toolset.visit_and_replace(with_steps))

    async def wrap_tool_execute(self, ctx: RunContext[Any], **call: Any) -> Any:
        if not self.in_durable_context:
            return await super().wrap_tool_execute(ctx, **call)
        if wrapper_name := _makes_tools(ctx.tool_manager and ctx.tool_manager.toolset):
            raise UserError(f"this run has added {wrapper_name}, {_OWN_TOOLS}; {_USE_TOOLSET}")
        _shown_name.set(call["call"].tool_name)
        with _running.get().delegating(ctx.tool_call_id):
            return await super().wrap_tool_execute(ctx, **call)

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: Any, output: Any, handler: Any
    ) -> Any:
        """The handler runs the output function, if there is one, and the validators. No hook tells
        whether an agent has validators, so every output is a step."""
        if not self.in_durable_context:
            return await handler(output)
        agent, name = _running.get(), output_context.function_name or "output"
        if output_context.has_function and name in agent.replayed:
            with agent.delegating(ctx.tool_call_id):
                return await handler(output)
        process = partial(work.process_output, handler, output)
        if output_context.has_function:
            args = given if isinstance(given := work.plain(output), dict) else {"input": given}
            ended = await agent.tool_step(name, args, partial(process, args))
        else:
            ended = await agent.other_step("validate output", partial(process, None))
        if (refusal := ended.refusal()) is not None:
            raise ai.ModelRetry(refusal)
        return output if ended.details.get("is_same") else ended.typed_output()

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: ai.DeferredToolRequests
    ) -> ai.DeferredToolResults | None:
        """A person is asked about the calls that the agent's own handlers have left."""
        if not (self.in_durable_context and requests.approvals):
            return None
        results = ai.DeferredToolResults()
        for call in requests.approvals:
            refusal = await _running.get().refusal(call.tool_name, call.args_as_dict())
            results.approvals[call.tool_call_id] = (
                True if refusal is None else ai.ToolDenied(refusal)
            )
        return results


def _can_stream(model: Any) -> bool:
    if isinstance(model, FallbackModel | WrapperModel):
        inner = model.models if isinstance(model, FallbackModel) else [model.wrapped]
        return all(map(_can_stream, inner))
    if isinstance(model, FunctionModel):
        return model.stream_function is not None
    return not isinstance(model, Model) or type(model).request_stream is not Model.request_stream


class _NoSharedSession:
    """With any transport but the default, each step opens its dynamic toolset for itself. One that
    the run held would be closed by the agent's own code, which has no I/O."""

    def dump(self, params: Any) -> Any:
        return params

    def load(self, payload: Any, *, runtime: object) -> Any:
        return payload


class _Transports(durable.ParameterTransports):
    def dynamic_get_tools(self, toolset: Any) -> Any:
        return _NoSharedSession()


class _Backend(durable.DurableOperationBackend[bool]):
    parameter_transports = _Transports()

    def bind(self, operation: Any) -> Any:
        bound: Any = partial(_as_step, operation)
        bound.operation = operation
        return bound

    def config_for_tool(self, operation: Any, *, tool: Any, tool_name: str) -> Any:
        """False runs the tool as the agent's own code."""
        own = getattr(getattr(tool, "toolset", None), "tools", {}).get(tool_name)
        return False if own and tool_name in _running.get().replayed else {}

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()


async def _as_step(operation: Any, params: Any, *, config: object = None) -> Any:
    agent, id = _running.get(), operation.operation_id
    is_pure = getattr(id, "toolset_id", "").startswith(f"{_WRAPPED}pure")
    match id:
        case durable.EventStreamHandlerId():
            return None  # `say` wants only the model's events, which it gets in their step.
        case durable.ToolsetGetToolsId() if is_pure:
            return await operation.handler(params)
        case durable.ToolsetCallToolId() if is_pure and params.name in agent.replayed:
            return await operation.handler(params)
        case durable.ToolsetCallToolId():
            name = shown if agent.has_profile(shown := _shown_name.get("")) else params.name
            call = partial(work.call_tool, operation, params)
            ended = await agent.tool_step(name, work.plain(params.tool_args), call)
            if "reply" not in ended.details and (refusal := ended.refusal()) is not None:
                raise ai.ToolFailed(refusal)
            reply = ended.details.get("reply", {"kind": "tool_return"})
            return operation.result_codec.load(reply | {"result": ended.output})
        case durable.ModelRequestId() | durable.ModelCompactMessagesId():
            ended = await agent.model_step(partial(work.request, operation, params))
        case _:
            what = durable.JournalOperationNamer("").operation_name(id).lstrip("_")
            ended = await agent.other_step(what, partial(work.operate, operation, params))
    return operation.result_codec.load(ended.value())


INTEGRATION = PydanticAI
