"""What every framework's integration does: it declares the agent's tools, and makes its steps."""

import inspect
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import replace
from difflib import get_close_matches
from typing import Any, ClassVar, NoReturn

from parl.integrations import user_code
from parl.lifespans import Lifespan
from parl_agent import Error
from parl_executor.tool import Context
from parl_executor_python.agents import steps
from parl_executor_python.agents.context_changes import ContextChanges
from parl_executor_python.agents.step_tool import StepTool
from parl_executor_python.agents.steps import Attempt, Ended, FrameworkAgent, StepInstance, Work
from parl_executor_python.agents.tool_functions import ToolFunctions
from parl_executor_python.contexts import ContextType, has_fields
from parl_executor_python.tool import PythonTool
from parl_schemas.agents import ThreadMessages, own_tools
from parl_schemas.built_ins import ANY_OBJECT
from parl_schemas.errors import ConfigError, Refused, suggest
from parl_schemas.masking import masked_args
from parl_schemas.outcomes import Status, as_text
from parl_schemas.plan_text import as_json
from parl_schemas.threads import Turn
from parl_schemas.values import canonical_digest

_WRITE = {"idempotent": False}
# One step serves all of an agent's models, so a breaker would also cut off a fallback model.
_MODEL: dict[str, Any] = {
    "idempotent": True,
    "timeout_ms": 600_000,
    "backoff_ms": 500,
    "error_rate": 1,
}
_RESERVED = ("model", "step", "approve", "tool")
_PASSING_STATUSES = (408, 409, 429)
_LONG_CHARS = 200
_WITHHELD = "[This message is left out.]"

_delegated_by: ContextVar[str | None] = ContextVar("parl_delegated_by", default=None)


class Integration(ABC):
    framework: ClassVar[str]
    run_function: ClassVar[Callable[..., Any]]
    """The framework's own, which gets `options`."""
    own_options: ClassVar[tuple[str, ...]]
    """Its keywords that PARL gives, or that would go around the log."""
    agent_type: ClassVar[type]

    def __init__(
        self,
        agent: Any,
        name: str,
        functions: ToolFunctions,
        profiles: Mapping[str, Mapping[str, Any]],
        context: Callable[[Context], Any] | None,
        options: Mapping[str, Any],
    ) -> None:
        self.agent, self.name, self.options = agent, name, dict(options)
        self.lifespans: list[Lifespan] = []
        self.context_type: Any = None
        self.finds_tools_later = False
        """Some of its tools, such as an MCP server's, are known only to a run."""
        self.screens_prompts = False
        """It may refuse or redact a prompt, which its model must then not get from the thread."""
        self._functions, self._profiles, self._make_context = functions, profiles, context
        self._model, self._step, self._approve = own_tools(name)
        self._tools: dict[str, StepTool] = {}  # By the framework's name.
        self._unprofiled: dict[str, Any] = {}  # The functions of those that have no profile.
        self._check_arguments(context)
        self.inspect()
        kind = self.context_type
        if context is None and isinstance(kind, type) and not _is_made_from_json(kind):
            advice = "give add_agent a context= function that makes one"
            raise ConfigError(f"a run's JSON context can't become a {kind.__name__}; {advice}")
        self._context_from_json = ContextType(None if context else kind).of
        for tool in sorted(profiles.keys() - self._tools.keys() - {"model"}):
            self._declare_late_tool(tool)

    def _declare_late_tool(self, tool: str) -> None:
        """Its profile is refused if it may be meant for a tool that it would never apply to."""
        missing = f"profiles: the agent {self.name} has no tool named {tool}"
        for name, function in self._unprofiled.items():
            if any(isinstance(held, self.agent_type) for held in user_code.held_by(function, 3)):
                why = f"{name} reaches another agent through a helper, so its calls are not steps"
                raise ConfigError(f"{missing}; {why}. Name that agent in {name}, or profile {name}")
        unused = self._tools.keys() - self._profiles.keys()
        if get_close_matches(tool, unused, cutoff=0.85) or not self.finds_tools_later:
            raise ConfigError(missing + suggest(tool, self._tools))
        self.declare(tool, "", any_arguments(_named_in(self._profiles[tool])))

    def _check_arguments(self, context: object) -> None:
        if not isinstance(self._profiles, Mapping) or not all(
            isinstance(profile, Mapping) for profile in self._profiles.values()
        ):
            raise ConfigError('profiles is a dict of dicts, as {"track": {"idempotent": True}}')
        if context is not None and not callable(context):
            raise ConfigError("context is a function of the run's parl.Context, as lambda run: ...")
        parameters = inspect.signature(type(self).run_function).parameters.values()
        known = {p.name for p in parameters if p.default is not p.empty} - {*self.own_options}
        for key in self.options.keys() - known:
            raise ConfigError(
                f"options: {key} is not one that PARL can pass on{suggest(key, known)}"
            )

    @staticmethod
    def name_of(agent: Any) -> str | None:
        name: str | None = agent.name
        return name and re.sub(r"[^\w.\-]+", "_", name, flags=re.ASCII)

    @abstractmethod
    def inspect(self) -> None:
        """Declares the agent's tools, and refuses what can't be made durable."""

    @abstractmethod
    async def run(self, prompt: str, instance: StepInstance) -> Any:
        """Runs the framework's loop, as the agent's own code. Returns its answer."""

    @abstractmethod
    def as_messages(self, prompt: str, reply: str) -> list[Any]:
        """One exchange, as the JSON of the framework's messages."""

    def is_final(self, error: Exception) -> bool:
        """Whether another attempt at a model request would fail in the same way."""
        status = getattr(error, "status_code", None)
        return isinstance(status, int) and 400 <= status < 500 and status not in _PASSING_STATUSES

    # Declaring

    def refuse(self, what: str, advice: str) -> NoReturn:
        raise ConfigError(f"the agent {self.name} can't be made durable with {what}; {advice}")

    def declare(
        self,
        tool: str,
        description: str,
        parameters: dict[str, Any],
        function: Any = None,
        implied: Mapping[str, Any] | None = None,
    ) -> None:
        """`implied` is what the tool's own settings say of its profile."""
        profile = {**_WRITE, **(implied or {})}
        if not self.has_profile(tool):
            self._unprofiled[tool] = function
        with suppress(TypeError):  # A function that is also a tool of the app keeps its profile.
            spec = self._functions[function].spec
            profile |= spec.profile.model_dump(exclude_defaults=True) | {"secret": spec.secret}
        profile |= self._profiles.get(tool, {}) if tool != "model" else {}
        for key in ("cache_ttl_ms", "coalesce", "batch_size"):
            if profile.get(key):
                why = "a framework's tool can read more than its arguments"
                raise ConfigError(f"profiles: {tool} can't have {key}, since {why}")
        own = re.sub(r"[^\w.\-]", "_", tool, flags=re.ASCII) + "_" * (tool in _RESERVED)
        others = {each.spec.name for name, each in self._tools.items() if name != tool}
        while f"{self.name}.{own}" in others:
            own += "_"
        described = (description, {"type": "object", "properties": {}, **parameters})
        new = StepTool(self.name, f"{self.name}.{own}", profile, *described)
        if _safeguards(self._tools.setdefault(tool, new)) != _safeguards(new):
            self.refuse(f"two tools named {tool}, whose profiles differ", "rename one")

    def has_profile(self, tool: str) -> bool:
        return tool in self._profiles

    def is_write(self, tool: str) -> bool:
        return self._tools[tool].spec.profile.ledgered

    def sub_agents(self, tool: str, function: Any) -> list[Any]:
        """The agents whose steps take the place of this tool's. With a profile it is one step."""
        kind = self.agent_type
        agents = [] if self.has_profile(tool) else user_code.agents_in(function, kind)
        if agents and not user_code.only_delegates(function, kind):
            self.refuse(
                f"the tool {tool}, which runs another agent and does more besides",
                "move the rest to a tool of its own, or give it a profile to make it all one step",
            )
        return agents

    def as_agent(self, app: str, description: str | None) -> FrameworkAgent:
        async def agent(prompt: str, context: Context) -> Any:
            instance = steps.current()
            assert instance is not None
            try:
                instance.changes = self._context_of(context)
            except Refused as misfit:
                raise Error(f"{misfit}; give it context=, at submit or at add_agent") from None
            return await self.run(prompt, instance)

        for own in (
            getattr(self.agent, key, None) for key in ("description", "handoff_description")
        ):
            description = description or (own if isinstance(own, str) else None)
        details: dict[str, Any] = {"description": description, "framework": self.framework}
        return FrameworkAgent(agent, self.name, app, self._functions, **details)

    def _context_of(self, run: Context) -> ContextChanges:
        if self._make_context is None:
            return ContextChanges(self._context_from_json(run))
        apart = replace(run, context=deepcopy(run.context))
        return ContextChanges(self._make_context(run), self._make_context(apart))

    def step_tools(self) -> dict[str, PythonTool]:
        model = _MODEL | dict(self._profiles.get("model", {}))
        own: dict[str, tuple[Mapping[str, Any], str]] = {
            self._model: (model, "A request to the agent's model."),
            self._step: (_MODEL, f"Other work of {self.framework}, such as listing tools."),
            self._approve: ({"idempotent": True, "approval": True}, "Lets a call go ahead."),
            f"{self.name}.tool": (_WRITE, "A tool that the agent found while it ran."),
        }
        if model.get("cache_ttl_ms") or model.get("coalesce"):
            raise ConfigError("profiles: model can't share results, as its prompt is no argument")
        tools = list(self._tools.values())
        # A hook may have effects, and no framework would call it again after it has raised.
        finals = {self._model: self.is_final, self._step: lambda error: True}
        for name, (profile, text) in own.items():
            is_final = finals.get(name)
            tools.append(StepTool(self.name, name, dict(profile), text, ANY_OBJECT, is_final))
        return {tool.spec.name: tool for tool in tools}

    # In the agent's own code

    @contextmanager
    def delegating(self, call_id: str | None) -> Iterator[None]:
        """Around a sub-agent. Its steps name the call, so that two at once can't be mixed up."""
        token = _delegated_by.set(call_id or "")
        try:
            yield
        finally:
            _delegated_by.reset(token)

    async def model_step(self, work: Work) -> Ended:
        """A sub-agent's text is a tool's result, and not the answer, so it is not streamed."""
        if (call := _delegated_by.get()) is None:
            return await _make(self._model, {}, work)
        return await _make(self._model, {"for": call}, _silent(work))

    async def other_step(self, what: str, work: Work) -> Ended:
        """A long output is logged once, though a list of tools is asked for before each request."""
        call = {} if _delegated_by.get() is None else {"for": _delegated_by.get()}
        outputs = _instance().outputs

        async def once(attempt: Attempt) -> Any:
            digest = canonical_digest(output := await work(attempt))
            return {"$same": digest} if digest in outputs else output

        ended = await _make(self._step, {"what": what, **call}, _silent(once))
        match ended.output:
            case {"$same": digest} if digest in outputs:
                return ended._replace(output=deepcopy(outputs[digest]))
            case {"$same": _}:  # The code has changed, and has not made the step that had it.
                return await self.other_step(what, work)
            case output if len(as_json(output)) > _LONG_CHARS:
                outputs[canonical_digest(output)] = deepcopy(output)
        return ended

    async def tool_step(self, tool: str, args: dict[str, Any], work: Work) -> Ended:
        if tool in self._tools:
            return await _make(self._tools[tool].spec.name, args, _silent(work))

        async def unwrap(attempt: Attempt) -> Any:
            attempt.args = attempt.args["arguments"]
            return await work(attempt)

        return await _make(f"{self.name}.tool", {"name": tool, "arguments": args}, _silent(unwrap))

    async def refusal(self, tool: str, args: dict[str, Any]) -> str | None:
        """For a call that the framework holds for approval. None if a person lets it go ahead."""
        spec = self._tools[tool].spec if tool in self._tools else None
        if spec is not None and spec.profile.approval is True:
            return None  # The call's own step asks.
        asked = {"tool": tool, "arguments": masked_args(args, spec.secret if spec else ())}

        async def work(attempt: Attempt) -> bool:
            if attempt.args != asked:
                raise steps.Declined(f"approved only with changes: {as_json(attempt.args)}")
            return True

        return (await _make(self._approve, asked, work)).error

    def history(self, instance: StepInstance) -> list[Any]:
        """The JSON of the messages of the thread's earlier turns."""
        items: list[Any] = []
        for turn in instance.thread or ():
            if turn.messages is None or turn.messages.framework != self.framework:
                is_withheld = self.screens_prompts and turn.agent == self.name
                prompt = _WITHHELD if is_withheld else _prompt_of(turn)
                items += self.as_messages(prompt, _recap(turn))
            else:
                items = ([] if turn.messages.is_whole else items) + turn.messages.items
        return items

    def remember(
        self, instance: StepInstance, dump: Callable[[], list[Any]], is_whole: bool = False
    ) -> None:
        if instance.thread is not None:
            instance.messages = ThreadMessages(
                framework=self.framework, items=dump(), is_whole=is_whole or None
            )


def _instance() -> StepInstance:
    if (instance := steps.current()) is None:
        raise RuntimeError("a durable agent's step can't be made from inside another step")
    return instance


async def _make(tool: str, args: dict[str, Any], work: Work) -> Ended:
    return await _instance().step(tool, args, work)


def _safeguards(tool: StepTool) -> tuple[Any, ...]:
    profile = tool.spec.profile
    return profile.ledgered, profile.approval, profile.undo, tool.spec.secret


def _silent(work: Work) -> Work:
    return lambda attempt: work(replace(attempt, say=lambda text: None))


def _is_made_from_json(kind: type) -> bool:
    return has_fields(kind) or kind in (type(None), object, Any) or issubclass(kind, Mapping)


def any_arguments(names: Iterable[str]) -> dict[str, Any]:
    """For a tool whose schema PARL does not have. Its profile may use these names."""
    return {"properties": {name: {} for name in names}, "additionalProperties": True}


def _named_in(profile: Mapping[str, Any]) -> list[str]:
    condition = profile.get("approval")
    names = re.findall(r"\$(\w+)", condition) if isinstance(condition, str) else []
    return [*names, *filter(None, [profile.get("lock")])]


def _prompt_of(turn: Turn) -> str:
    with suppress(ValueError, TypeError, KeyError):
        return str(json.loads(turn.question or "")["prompt"] if turn.agent else turn.question or "")
    return turn.question or ""


def _recap(turn: Turn) -> str:
    """For a turn with no messages of this framework. The model must still learn of its writes."""
    lines = [
        f"[{call.tool}({as_text(call.args)}) is {call.status}]" for call in turn.calls if call.write
    ]
    if turn.status is Status.SUCCESS:
        return "\n".join([*lines, as_text(turn.answer)])
    return "\n".join([*lines, f"[This turn ended as {turn.status}: {turn.error}]"])
