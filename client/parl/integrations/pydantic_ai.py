"""A pydantic-ai `Agent`, made durable by a `BaseDurabilityCapability` that each run adds to it."""

import inspect
import math
import time
from collections.abc import AsyncIterable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from itertools import dropwhile
from typing import Any

from pydantic import ValidationError
from pydantic_ai import (
    AbstractConcurrencyLimiter,
    AbstractToolset,
    Agent,
    AgentStreamEvent,
    DeferredToolRequests,
    DeferredToolResults,
    ExternalToolset,
    FunctionToolset,
    MCPServerTool,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    ModelRetry,
    NativeOutput,
    PartDeltaEvent,
    PartStartEvent,
    PromptedOutput,
    RunContext,
    SystemPromptPart,
    TextOutput,
    TextPart,
    TextPartDelta,
    ToolDenied,
    ToolFailed,
    ToolOutput,
    UserError,
    WrapperToolset,
)
from pydantic_ai import durable_exec as durable
from pydantic_ai.capabilities import DynamicCapability
from pydantic_ai.exceptions import ToolRetryError
from pydantic_ai.models import Model
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.toolsets import DynamicToolset
from pydantic_core import to_jsonable_python

import parl_agent
from parl.integrations import delegation
from parl.integrations.base import Integration
from parl.integrations.lost_calls import raise_if_lost
from parl_executor_python.agents import recording, steps
from parl_executor_python.agents.steps import Attempt, Declined, StepInstance
from parl_executor_python.agents.values import with_secrets
from parl_schemas.errors import PermanentError, explain

_DECLINED = ("model_retry", "tool_failed", "approval_required", "call_deferred")
_WRAPPED = "parl-toolset-"
_HOSTED_MCP = "MCPServerTool, whose calls the provider makes"
_DEFAULT_TIMEOUT_S = 30

# Sync functions use it in a step. In the agent's own code, the loop calls them itself.
_threads = ThreadPoolExecutor(256, "parl-tool")
_running: ContextVar["PydanticAI"] = ContextVar("parl_pydantic_ai")
_shown_name: ContextVar[str] = ContextVar("parl_pydantic_ai_tool")  # With any prefix.
_attempt: ContextVar[Attempt] = ContextVar("parl_pydantic_ai_attempt")


class PydanticAI(Integration):
    framework = "pydantic-ai"
    run_function = Agent.run
    own_options = (
        *("user_prompt", "deps", "message_history", "conversation", "deferred_tool_results"),
        *("model", "toolsets", "capabilities", "spec"),
    )

    def inspect(self) -> None:
        self.context_type = self.agent.deps_type
        self.replayed: dict[str, Callable[..., Any]] = {}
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
        for name in self.replayed.keys() & self._tools.keys():
            self.refuse(f"two tools named {name}, of which one runs another agent", "rename one")

    def _inspect(self, agent: Agent[Any, Any]) -> None:
        for native in agent.root_capability.get_native_tools():
            if isinstance(native, MCPServerTool):
                self.refuse(_HOSTED_MCP, "use an MCPToolset")
        if any(isinstance(part, AbstractConcurrencyLimiter) for part in vars(agent).values()):
            advice = 'give "model" or a tool the profile {"max_concurrency": ...}'
            self.refuse("max_concurrency, a lock that its runs share", advice)
        self._declare_output(agent.output_type)
        # A step can use only the models that are registered, such as a fallback or a selector's.
        held = delegation.held_by(agent.root_capability.capabilities, 4)
        models = {id(model): model for model in held if isinstance(model, Model)}.values()
        others = (model for model in models if model is not agent.model)
        self._models[id(agent)] = {f"model-{n}": model for n, model in enumerate(others)}
        for capability in agent.root_capability.capabilities:
            if isinstance(capability, DynamicCapability) and capability.id is None:
                advice = "wrap it in DynamicCapability(function, id=...)"
                self.refuse("a capability function that has no id", advice)
            empty = FunctionToolset[Any]()
            is_own = isinstance(capability, Durability)
            wrapper = None if is_own else capability.get_wrapper_toolset(empty)
            if wrapper is not None and any(leaf is not empty for leaf in _leaves(wrapper)):
                what = f"{type(capability).__name__}, which adds tools in get_wrapper_toolset"
                self.refuse(what, "add them in get_toolset")
        for toolset in agent.toolsets:
            for leaf in _leaves(toolset):
                if isinstance(leaf, ExternalToolset):
                    self.refuse("an ExternalToolset", "give the agent those tools themselves")
                if not isinstance(leaf, FunctionToolset):
                    self.finds_tools_later = True
                    continue
                for name, tool in leaf.tools.items():
                    self._declare(name, tool, tool.timeout or leaf.timeout or 0)

    def _declare(self, name: str, tool: Any, timeout_s: float) -> None:
        if tool.durable is False:
            self.refuse(f"the tool {name}, which has durable=False", "remove that")
        if not self._delegates(name, tool.function):
            # pydantic-ai keeps the tool's own time-out, so PARL's must not come first.
            longer = {"timeout_ms": round(timeout_s * 1000) + 1000}
            schema, implied = tool.function_schema.json_schema, timeout_s >= _DEFAULT_TIMEOUT_S
            self.declare(
                name, tool.description or "", schema, tool.function, longer if implied else {}
            )

    def _delegates(self, name: str, function: Any) -> bool:
        if agents := self.sub_agents(name, function, Agent):
            self.replayed[name] = function
            self._agents += [new for new in agents if all(new is not a for a in self._agents)]
        return bool(agents)

    def _declare_output(self, output: Any, is_one_of_many: bool = False) -> None:
        """An output function is a tool whose result ends the run."""
        match output:
            case NativeOutput(outputs=inner) | PromptedOutput(outputs=inner):
                self._declare_output(inner, isinstance(inner, Sequence) and len(inner) > 1)
            case ToolOutput(output=inner) | TextOutput(output_function=inner):
                self._declare_output(inner)
            case list() | tuple():
                for inner in output:
                    self._declare_output(inner, is_one_of_many)
            case _ if inspect.isfunction(output) or inspect.ismethod(output):
                name = output.__name__
                if is_one_of_many:
                    self.refuse(f"the output function {name} in a union", "use ToolOutput")
                if delegation.calls_app_tools(output):
                    self.replayed[name] = output
                elif not self._delegates(name, output):
                    self.declare(name, inspect.getdoc(output) or "", _parameters(output), output)

    async def run(self, prompt: str, instance: StepInstance) -> Any:
        _running.set(self)
        history = ModelMessagesTypeAdapter.validate_python(self.history(instance))
        with ExitStack() as stack:
            stack.enter_context(Agent.using_thread_executor(_threads))
            stack.enter_context(durable.replay_scope(is_replaying=lambda: instance.is_replaying))
            for agent in self._agents:
                stack.enter_context(_made_durable(agent, self._models[id(agent)]))
            # pydantic-ai adds the system prompt only to a new conversation.
            if history and isinstance(first := history[0], ModelRequest):
                known = {"deps": instance.context, "message_history": history, "prompt": prompt}
                system = await self.agent.system_prompt_parts(**known)
                history[0] = replace(first, parts=[*system, *first.parts])
            given = {"deps": instance.context, "message_history": history, "infer_name": False}
            result = await self.agent.run(prompt, **given | self.options)
        self.remember(instance, lambda: _dump(result.new_messages()))
        return result.output

    def as_messages(self, prompt: str, reply: str) -> list[Any]:
        return _dump([ModelRequest.user_text_prompt(prompt), ModelResponse([TextPart(reply)])])

    def is_final(self, error: Exception) -> bool:
        return super().is_final(error) or durable.is_non_retryable(error)


def _dump(messages: Sequence[ModelRequest | ModelResponse]) -> list[Any]:
    """Without the instructions and the system prompt, since a later run brings its own."""
    bare = [replace(m, instructions=None) if isinstance(m, ModelRequest) else m for m in messages]
    if bare and isinstance(first := bare[0], ModelRequest):
        parts = dropwhile(lambda part: isinstance(part, SystemPromptPart), first.parts)
        bare[0] = replace(first, parts=list(parts))
    return list(ModelMessagesTypeAdapter.dump_python(bare, mode="json"))


def _parameters(function: Any) -> dict[str, Any]:
    """Any arguments, since pydantic-ai has checked them. A profile may name the function's own."""
    names = inspect.signature(function).parameters
    return {"properties": {name: {} for name in names}, "additionalProperties": True}


def _leaves(toolset: AbstractToolset[Any]) -> list[AbstractToolset[Any]]:
    leaves: list[AbstractToolset[Any]] = []
    toolset.apply(leaves.append)
    return leaves


@contextmanager
def _made_durable(agent: Agent[Any, Any], models: dict[str, Model]) -> Iterator[None]:
    """The capability takes only some kinds of toolset, and only with an id. A dynamic one is among
    them, and can hold any other."""
    wrapped: list[AbstractToolset[Any]] = []

    def with_id(leaf: AbstractToolset[Any]) -> AbstractToolset[Any]:
        if isinstance(leaf, FunctionToolset) and leaf.id:
            return leaf
        wrapped.append(leaf)
        id = f"{_WRAPPED}{'pure-' * isinstance(leaf, FunctionToolset)}{len(wrapped)}"
        return DynamicToolset(lambda ctx: _Watched(leaf), per_run_step=False, id=id)

    with ExitStack() as stack:
        if Durability.from_agent(agent) is None:
            toolsets = [toolset.visit_and_replace(with_id) for toolset in agent.toolsets[1:]]
            if wrapped:
                stack.enter_context(agent.override(toolsets=toolsets))
            own = agent.effective_root_capability.capabilities
            stack.enter_context(agent.override(capabilities=[*own, Durability(models)]))
        yield


@dataclass
class _Watched(WrapperToolset[Any]):
    async def call_tool(self, name: str, tool_args: dict[str, Any], ctx: Any, tool: Any) -> Any:
        try:
            return await super().call_tool(name, tool_args, ctx, tool)
        except (ModelRetry, ToolFailed) as refusal:
            if _attempt.get().is_write:
                raise_if_lost(refusal)
            raise


async def _say(ctx: RunContext[Any], events: AsyncIterable[AgentStreamEvent]) -> None:
    async for event in events:
        match event:
            case (
                PartStartEvent(part=TextPart(content=text))
                | PartDeltaEvent(delta=TextPartDelta(content_delta=text))
            ):
                _attempt.get().say(text)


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
        super().__init__(name="parl", models=models, event_stream_handler=_say)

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
        """A capability may bring a toolset that it did not have when the agent was added."""
        if self.in_durable_context and self.agent is not None:
            known = {leaf.id for own in self.agent.toolsets for leaf in _leaves(own)}
            for leaf in _leaves(toolset):
                if leaf.id not in known | {"<output>"}:
                    advice = "give it to the agent with @agent.toolset"
                    raise UserError(
                        f"{leaf.label} is new in this run, so would run unlogged; {advice}"
                    )
        return super().get_wrapper_toolset(toolset)

    async def wrap_tool_execute(self, ctx: RunContext[Any], **call: Any) -> Any:
        if not self.in_durable_context:
            return await super().wrap_tool_execute(ctx, **call)
        if call["tool_def"].durable is False:
            raise UserError(f"{call['tool_def'].name} has durable=False, so it would run unlogged")
        _shown_name.set(call["call"].tool_name)
        with _running.get().delegating(ctx.tool_call_id):
            return await super().wrap_tool_execute(ctx, **call)

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: Any, output: Any, handler: Any
    ) -> Any:
        if not self.in_durable_context:
            return await handler(output)
        agent, name = _running.get(), output_context.function_name or "output"
        if not output_context.has_function or name in agent.replayed:
            with agent.delegating(ctx.tool_call_id):
                return await handler(output)
        args = to_jsonable_python(with_secrets(output), by_alias=True, fallback=str)
        args = args if isinstance(args, dict) else {"input": args}

        async def work(attempt: Attempt) -> Any:
            if attempt.args != args:
                raise Declined("it was approved only with changes")
            try:
                result = await handler(output)
            except (ModelRetry, ToolRetryError) as retry:
                raise Declined(str(retry)) from None
            plain = to_jsonable_python(result, by_alias=True, fallback=str)
            with suppress(TypeError, ValueError):
                if (typed := recording.dump(result)) != plain:
                    attempt.details["value"] = typed
            return plain

        ended = await agent.tool_step(name, args, work)
        if ended.error is not None:
            error = ended.exception()
            raise ModelRetry(ended.error) if isinstance(error, parl_agent.CallError) else error
        return recording.load(ended.details["value"]) if "value" in ended.details else ended.output

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        """A person is asked about the calls that the agent's own handlers have left."""
        if not (self.in_durable_context and requests.approvals):
            return None
        results = DeferredToolResults()
        for call in requests.approvals:
            refusal = await _running.get().refusal(call.tool_name, call.args_as_dict())
            results.approvals[call.tool_call_id] = True if refusal is None else ToolDenied(refusal)
        return results


def _can_stream(model: Any) -> bool:
    if inner := getattr(model, "models", None) or list(
        filter(None, [getattr(model, "wrapped", None)])
    ):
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
        return _Operation(operation)

    def config_for_tool(self, operation: Any, *, tool: Any, tool_name: str) -> Any:
        """False runs the tool as the agent's own code."""
        own = getattr(getattr(tool, "toolset", None), "tools", {}).get(tool_name)
        return False if own and tool_name in _running.get().replayed else {}

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()


@dataclass
class _Operation:
    operation: durable.DurableOperation[Any, Any, Any]

    async def __call__(self, params: Any, *, config: object = None) -> Any:
        agent, id = _running.get(), self.operation.operation_id
        match id:
            case durable.EventStreamHandlerId():
                return None  # `_say` wants only the model's events, which it gets in their step.
            case durable.ToolsetGetToolsId() if id.toolset_id.startswith(f"{_WRAPPED}pure"):
                return await self.operation.handler(params)
            case durable.ToolsetCallToolId() if _delegates(agent, id.toolset_id, params):
                return await self.operation.handler(params)
            case durable.ToolsetCallToolId():
                return await self._call_tool(agent, params)
            case durable.ModelRequestId() | durable.ModelCompactMessagesId():
                ended = await agent.model_step(lambda attempt: self._request(attempt, params))
            case _:
                what = durable.JournalOperationNamer("").operation_name(id).lstrip("_")
                ended = await agent.other_step(what, lambda attempt: self._work(attempt, params))
        return self.operation.result_codec.load(ended.value())

    async def _work(self, attempt: Attempt, params: Any) -> Any:
        _attempt.set(attempt)
        with durable.durable_unit_scope():
            return self.operation.result_codec.dump(await self.operation.handler(params))

    async def _request(self, attempt: Attempt, params: Any) -> Any:
        offered = getattr(params, "model_request_parameters", None)
        if offered and any(isinstance(tool, MCPServerTool) for tool in offered.native_tools):
            raise PermanentError(f"a durable agent can't use {_HOSTED_MCP}; use an MCPToolset")
        reply = await self._work(attempt, params)
        usage = reply.get("response", reply)["usage"]
        attempt.count(usage["input_tokens"], usage["output_tokens"])
        return reply

    async def _call_tool(self, agent: PydanticAI, params: Any) -> Any:
        """The step's output is the tool's own result, for an undo and for people to read."""
        args = to_jsonable_python(with_secrets(params.tool_args), by_alias=True, fallback=str)

        async def work(attempt: Attempt) -> Any:
            given, began = params, time.monotonic()
            if attempt.args != args:
                given = replace(params, tool_args=_validated(params, attempt.args))
            reply = await self._work(attempt, given)
            kind, has_timed_out = reply["kind"], time.monotonic() - began >= _time_limit(params)
            if kind == "model_retry" and has_timed_out and attempt.is_write:
                raise TimeoutError(reply.get("message"))  # pydantic-ai would have it tried again.
            output = reply.pop("result", None)
            if kind != "tool_return" or any(reply[key] for key in reply.keys() - {"kind"}):
                attempt.details["reply"] = reply
            if kind in _DECLINED:
                raise Declined(reply.get("message") or kind.replace("_", " "))
            if kind in ("validation_error", "run_cancelled"):  # From inside the tool.
                raise RuntimeError(reply.get("message") or f"{reply['title']} is not valid")
            return output

        shown = _shown_name.get(params.name)
        ended = await agent.tool_step(
            shown if agent.has_profile(shown) else params.name, args, work
        )
        reply = ended.details.get("reply", {"kind": "tool_return"})
        if ended.error is not None and "reply" not in ended.details:
            error = ended.exception()
            raise ToolFailed(ended.error) if isinstance(error, parl_agent.CallError) else error
        return self.operation.result_codec.load(reply | {"result": ended.output})


def _delegates(agent: PydanticAI, toolset_id: str, params: Any) -> bool:
    """For a `FunctionToolset` that `_made_durable` has wrapped."""
    return toolset_id.startswith(f"{_WRAPPED}pure") and params.name in agent.replayed


def _time_limit(params: Any) -> float:
    """For a dynamic toolset, `_Watched` sees a time-out."""
    tool = getattr(params, "tool", None)
    return (tool and (tool.tool_def.timeout or getattr(tool.toolset, "timeout", None))) or math.inf


def _validated(params: Any, args: dict[str, Any]) -> Any:
    """A dynamic toolset's step validates them itself."""
    if not hasattr(params, "tool"):
        return args
    try:
        return params.tool.args_validator.validate_python(args)
    except ValidationError as error:
        raise Declined(f"the approved arguments do not fit: {explain(error)}") from None


INTEGRATION = PydanticAI
