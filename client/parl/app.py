"""An app: a named set of tools."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, ParamSpec, Protocol, TypeVar, Unpack, cast

from parl.blocking import BlockingClient
from parl.connecting import open_client
from parl.interrupts import next_ctrl_c_ends_process
from parl.keywords import ProfileKeywords, SettingsKeywords
from parl.request_options import Plan, SubmitKeywords
from parl_executor.tool import Tool
from parl_executor_python.invocation import is_generator
from parl_executor_python.tool import PythonTool
from parl_schemas.base import NAME_PATTERN
from parl_schemas.errors import ConfigError, suggest
from parl_schemas.outcomes import AnswerT, Outcome

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")
R = TypeVar("R", covariant=True)


class ToolFunction(Protocol[P, R]):
    """A registered function, with two decorators of its own."""

    def __call__(self, *args: P.args, **keywords: P.kwargs) -> R: ...
    def batch(self, function: F) -> F: ...
    def warm(self, function: F) -> F: ...


class _RunKeywords(SubmitKeywords[AnswerT], SettingsKeywords):
    pass


class App:
    def __init__(self, name: str) -> None:
        """The name is also that of the app's data folder and its executors' consumer group."""
        if not re.fullmatch(NAME_PATTERN, name):
            raise ConfigError(f"an app's name has letters, digits, _, . and -, unlike {name!r}")
        self.name = name
        self._tools: dict[str, PythonTool] = {}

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
        """Registers a function, sync or async, which can still be called as before.

        Its schema comes from its signature, or from `parameters`, a JSON Schema. The other
        keywords are its profile, of which `idempotent` is required.
        """
        if bare is not None:
            raise ConfigError("write @app.tool(idempotent=True), or False if it is a write")

        def register(function: Callable[P, R]) -> ToolFunction[P, R]:
            tool = self._add(function, name, description, parameters, profile)
            with suppress(AttributeError):  # A bound method takes no attributes: see `App.batch`.
                for hook in (self.batch, self.warm):
                    setattr(function, hook.__name__, hook(tool.spec.name))
            return cast("ToolFunction[P, R]", function)

        return register

    def add(
        self,
        *tools: Any,
        name: str | None = None,
        description: str | None = None,
        **profile: Unpack[ProfileKeywords],
    ) -> None:
        """Registers LangChain tools or plain functions, or lists of them, all with this profile."""
        each = [t for item in tools for t in (item if isinstance(item, list | tuple) else [item])]
        if len(each) > 1 and (name or description):
            raise ConfigError("name and description are for one tool; add it by itself")
        for tool in each:
            if hasattr(tool, "tool_call_schema"):
                from parl_executor_python.langchain import adapt

                function, own = adapt(tool)
                details = (description or own["description"], own["parameters"], profile)
                self._add(function, name or own["name"], *details)
            elif callable(tool):
                self._add(tool, name, description, None, profile)
            else:
                kind = type(tool).__name__
                hint = "; pass its get_tools()" if hasattr(tool, "get_tools") else ""
                raise ConfigError(f"add takes LangChain tools and functions, not {kind}{hint}")

    def batch(self, tool: str) -> Callable[[F], F]:
        """Registers a tool's bulk form: `list[dict] -> list`, where an item may be an exception."""
        return partial(_hook, self._named(tool).set_bulk)

    def warm(self, tool: str) -> Callable[[F], F]:
        """Registers a function that runs shortly before a call to the tool, to warm it up."""
        return partial(_hook, self._named(tool).set_warm)

    def check(self, function: F) -> F:
        """Registers a health check, for `implicit_deps`. It raises or gives False if unhealthy."""
        if is_generator(function):  # A list of yielded items would count as healthy, even [False].
            raise ConfigError("a check can't be a generator; return False instead of yielding it")
        self._add(function, None, None, None, {"idempotent": True}).is_check = True
        return function

    def _add(self, function: Callable[..., Any], name: str | None, *details: Any) -> PythonTool:
        name = name or str(getattr(function, "__name__", ""))
        if name in self._tools:
            raise ConfigError(f"the app {self.name} already has a tool named {name}")
        tool = self._tools[name] = PythonTool(function, name, *details)
        return tool

    def _named(self, tool: str) -> PythonTool:
        if tool not in self._tools:
            hint = suggest(tool, self._tools)
            raise ConfigError(f"the app {self.name} has no tool named {tool}{hint}")
        return self._tools[tool]

    def tools(self) -> list[Tool]:
        """The app's tools and health checks."""
        return list(self._tools.values())

    def run(
        self,
        question: str | None = None,
        *,
        plan: Plan | None = None,
        **keywords: Unpack[_RunKeywords[AnswerT]],
    ) -> Outcome[AnswerT]:
        """One run, for a script or a notebook. It blocks, and Ctrl-C cancels it.

        The keywords are those of `Client.submit`, such as `plan`, and any settings.
        """
        options: dict[str, Any] = {
            k: v for k, v in keywords.items() if k in SubmitKeywords.__annotations__
        }
        settings: dict[str, Any] = {k: v for k, v in keywords.items() if k not in options}

        async def work() -> Outcome:
            async with open_client(self, settings) as client:
                try:
                    return await client.run(question, plan=plan, **options)
                except asyncio.CancelledError:
                    arm()
                    raise

        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            with BlockingClient(self, False, **settings) as client:
                return client.run(question, plan=plan, **options)
        with next_ctrl_c_ends_process() as arm:
            return asyncio.run(work())


def _hook(register: Callable[[Callable[..., Any]], None], function: F) -> F:
    register(function)
    return function
