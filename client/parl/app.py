"""An app: a named set of tools and agents."""

import asyncio
import inspect
import linecache
import re
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from importlib import import_module
from types import FrameType
from typing import Any, ParamSpec, Protocol, TypeVar, Unpack, cast, overload

from parl import integrations, lifespans
from parl.blocking import BlockingClient
from parl.connecting import is_embedded, open_client
from parl.interrupts import next_ctrl_c_ends_process
from parl.keywords import AgentKeywords, ProfileKeywords, SettingsKeywords
from parl.lifespans import Lifespan
from parl.request_options import Plan, SubmitKeywords
from parl_executor.tool import Context, Tool
from parl_executor_python.agents.agent import AgentFunction, PythonAgent
from parl_executor_python.agents.tool_functions import ToolFunctions, TypedTool, unwrapped
from parl_executor_python.invocation import is_generator
from parl_executor_python.tool import PythonTool
from parl_schemas.base import NAME_PATTERN
from parl_schemas.errors import ConfigError, suggest
from parl_schemas.outcomes import AnswerT, Outcome
from parl_schemas.settings import load_settings

F = TypeVar("F", bound=Callable[..., Any])
A = TypeVar("A", bound=AgentFunction)
L = TypeVar("L", bound=Lifespan)
P = ParamSpec("P")
R = TypeVar("R", covariant=True)

# An attribute that only one framework's tools have, and the module that makes functions of those.
_ADAPTERS = {
    "tool_call_schema": "langchain",
    "function_schema": "pydantic_ai",
    "on_invoke_tool": "openai_agents",
}


class ToolFunction(Protocol[P, R]):
    """A registered function, with three decorators of its own."""

    def __call__(self, *args: P.args, **keywords: P.kwargs) -> R: ...
    def batch(self, function: F) -> F: ...
    def warm(self, function: F) -> F: ...
    def verify(self, function: F) -> F: ...


class _RunKeywords(SubmitKeywords[AnswerT], SettingsKeywords):
    pass


class App:
    def __init__(self, name: str) -> None:
        """The name is also that of the app's data folder and its executors' consumer group."""
        if not re.fullmatch(NAME_PATTERN, name):
            raise ConfigError(f"an app's name has letters, digits, _, . and -, unlike {name!r}")
        self.name = name
        self._tools: dict[str, PythonTool] = {}
        self._agents: dict[str, PythonAgent] = {}
        self._functions = ToolFunctions()
        self._lifespans: list[Lifespan] = []

    def tool(
        self,
        bare: None = None,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        parameters: dict[str, Any] | None = None,
        **profile: Unpack[ProfileKeywords],
    ) -> Callable[[Callable[P, R]], ToolFunction[P, R]]:
        """Registers a function, sync or async, which can still be called as before. In an agent,
        awaiting such a call makes it a durable step.

        Its schema comes from its signature, or from `parameters`, a JSON Schema. The other
        keywords are its profile, of which `idempotent` is required.
        """
        if bare is not None:
            raise ConfigError("write @app.tool(idempotent=True), or False if it is a write")

        def register(function: Callable[P, R]) -> ToolFunction[P, R]:
            tool = self._add(function, name, description, parameters, profile)
            if not (inspect.isfunction(function) and _is_decorator_line(sys._getframe(1))):
                self._functions.watch(function, tool.name)
            if inspect.isfunction(function):
                function = self._functions.wrap(tool)
            with suppress(AttributeError):  # A bound method takes no attributes: see `App.batch`.
                for hook in (self.batch, self.warm, self.verify):
                    setattr(function, hook.__name__, hook(tool.name))
            return cast("ToolFunction[P, R]", function)

        return register

    def add(
        self,
        *tools: Any,
        name: str | None = None,
        description: str | None = None,
        **profile: Unpack[ProfileKeywords],
    ) -> None:
        """Registers plain functions, or the tools of LangChain, pydantic-ai or the OpenAI Agents
        SDK, or lists of them, all with this profile."""
        each = [t for item in tools for t in (item if isinstance(item, list | tuple) else [item])]
        if len(each) > 1 and (name or description):
            raise ConfigError("name and description are for one tool; add it by itself")
        for tool in each:
            if adapter := next((a for key, a in _ADAPTERS.items() if hasattr(tool, key)), None):
                function, own = import_module(f"parl_executor_python.{adapter}").adapt(tool)
                whole = {**own.get("profile", {}), **profile}
                details = (description or own["description"], own["parameters"], whole)
                added = self._add(function, name or own["name"], *details)
                for body in own["bodies"]:
                    self._functions.watch(body, added.name)
            elif callable(tool):
                added = self._add(tool, name, description, None, profile)
                if added.function is tool:
                    self._functions.watch(tool, added.name)
            else:
                kind = type(tool).__name__
                hint = "; pass its get_tools()" if hasattr(tool, "get_tools") else ""
                raise ConfigError(f"add takes functions and frameworks' tools, not {kind}{hint}")

    def batch(self, tool: str) -> Callable[[F], F]:
        """Registers a tool's bulk form: `list[dict] -> list`, where an item may be an exception."""
        return partial(_hook, self._named(tool).set_bulk)

    def warm(self, tool: str) -> Callable[[F], F]:
        """Registers a function that runs shortly before a call to the tool, to warm it up."""
        return partial(_hook, self._named(tool).set_warm)

    def verify(self, tool: str) -> Callable[[F], F]:
        """Registers a function that looks up a write in doubt. It takes the write's arguments, and
        returns the write's output if that happened, or else raises `NotApplied`."""
        return partial(_hook, self._named(tool).set_verifier)

    def check(self, function: F) -> F:
        """Registers a health check, for `implicit_deps`. It raises or gives False if unhealthy."""
        if is_generator(function):  # A list of yielded items would count as healthy, even [False].
            raise ConfigError("a check can't be a generator; return False instead of yielding it")
        self._named(
            self._add(function, None, None, None, {"idempotent": True}).name
        ).is_check = True
        return function

    @overload
    def agent(self, function: A, /, **options: Unpack[AgentKeywords]) -> A: ...

    @overload
    def agent(self, /, **options: Unpack[AgentKeywords]) -> Callable[[A], A]: ...

    def agent(
        self, function: A | None = None, /, **options: Unpack[AgentKeywords]
    ) -> A | Callable[[A], A]:
        """Registers an async function as an agent. Each tool that it awaits is a durable step, and
        its parameters come from a run's intent."""
        for key in options.keys() - AgentKeywords.__annotations__.keys():
            hint = suggest(key, AgentKeywords.__annotations__)
            raise ConfigError(f"{key} is not a keyword of an agent{hint}")
        if function is None:
            return partial(self.agent, **options)
        if not callable(function):
            raise ConfigError("write @app.agent, or give its name as @app.agent(name=...)")
        details: dict[str, Any] = {**options}
        name = self._free_name(details.pop("name", None), function)
        self._agents[name] = PythonAgent(function, name, self.name, self._functions, **details)
        return function

    def add_agent(
        self,
        agent: Any,
        *,
        name: str | None = None,
        description: str | None = None,
        profiles: Mapping[str, Mapping[str, Any]] | None = None,
        context: Callable[[Context], Any] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        """Registers an agent of pydantic-ai, the OpenAI Agents SDK or LangChain's `create_agent`.
        Its intent is `{"prompt": "..."}`, and each model request and tool call is a durable step.

        `profiles` has its tools' profiles by name, and a tool with none is a write. `context` makes
        a run's dependencies or context. `options` are keywords for the framework's own run.
        """
        kind = integrations.kind_of(agent)
        if not (name := name or kind.name_of(agent)):
            raise ConfigError("the agent has no name; give add_agent a name=")
        added = kind(agent, name, self._functions, profiles or {}, context, options or {})
        whole, tools = added.as_agent(self.name, description), added.step_tools()
        for each in (name, *tools):
            self._free_name(each, added.run)
        self._agents[name] = whole
        self._tools |= tools
        self._lifespans += added.lifespans

    def lifespan(self, function: L) -> L:
        """Registers an async generator that opens what tools share, yields, and then closes it.
        It runs in each process that serves the app."""
        lifespans.check(function)
        self._lifespans.append(function)
        return function

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Runs the app's lifespans around the block, as an engine does."""
        async with AsyncExitStack() as stack:
            for lifespan in self._lifespans:
                await stack.enter_async_context(lifespans.entered(lifespan))
            yield

    def _add(self, function: Callable[..., Any], name: str | None, *details: Any) -> TypedTool:
        function, name = unwrapped(function), self._free_name(name, function)
        tool = self._tools[name] = PythonTool(function, name, *details)
        return self._functions.add(tool, function)

    def _free_name(self, name: str | None, function: Callable[..., Any]) -> str:
        name = name or str(getattr(function, "__name__", ""))
        if name in self._tools or name in self._agents:
            what = "a tool" if name in self._tools else "an agent"
            raise ConfigError(f"the app {self.name} already has {what} named {name}")
        return name

    def _named(self, tool: str) -> PythonTool:
        if tool not in self._tools:
            hint = suggest(tool, self._tools)
            raise ConfigError(f"the app {self.name} has no tool named {tool}{hint}")
        return self._tools[tool]

    def tools(self) -> list[Tool]:
        """The app's tools, health checks, verifiers and agents."""
        verifiers = [tool.verifier for tool in self._tools.values() if tool.verifier]
        return [*self._tools.values(), *verifiers, *self._agents.values()]

    def run(
        self,
        question: str | None = None,
        *,
        plan: Plan | None = None,
        code: Plan | None = None,
        **keywords: Unpack[_RunKeywords[AnswerT]],
    ) -> Outcome[AnswerT]:
        """One run, for a script or a notebook. It blocks, and Ctrl-C cancels it.

        The keywords are those of `Client.submit`, such as `plan`, and any settings.
        """
        options: dict[str, Any] = {
            k: v for k, v in keywords.items() if k in SubmitKeywords.__annotations__
        }
        settings: dict[str, Any] = {k: v for k, v in keywords.items() if k not in options}
        if options.get("model") is not None and not _names_a_table(options["model"], settings):
            settings["model"] = options.pop("model")

        async def work() -> Outcome:
            async with open_client(self, settings) as client:
                try:
                    return await client.run(question, plan=plan, code=code, **options)
                except asyncio.CancelledError:
                    arm()
                    raise

        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            with BlockingClient(self, False, **settings) as client:
                return client.run(question, plan=plan, code=code, **options)
        with next_ctrl_c_ends_process() as arm:
            return asyncio.run(work())


def _names_a_table(model: str, given: dict[str, Any]) -> bool:
    """`model` is both a request's keyword and a setting. A fleet's tables are its planners'."""
    settings = load_settings(**given)
    return model in settings.models or not (is_embedded(settings, given) or "model_url" in given)


def _is_decorator_line(caller: FrameType) -> bool:
    """If so, the function's name is about to mean the wrapper, so nothing calls it unwrapped."""
    return linecache.getline(caller.f_code.co_filename, caller.f_lineno).lstrip().startswith("@")


def _hook(register: Callable[[Callable[..., Any]], None], function: F) -> F:
    register(function)
    return function
