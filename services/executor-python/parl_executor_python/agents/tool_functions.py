"""A tool's function, as an agent sees it: calling it makes a step, instead of running it."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property, partial, wraps
from types import CodeType
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_json

from parl_agent import running
from parl_executor_python.agents.values import Unusable
from parl_executor_python.tool import PythonTool
from parl_schemas.errors import explain

in_callback: ContextVar[bool] = ContextVar("parl_in_callback", default=False)
"""Set in a framework agent's hook or model request, which is run again after a kill."""


class TypedTool:
    """Converts between a call in Python and a step's JSON."""

    def __init__(self, tool: PythonTool, function: Callable[..., Any]) -> None:
        self.name, self.spec, self.function = tool.spec.name, tool.spec, function
        self._signature = tool.signature
        self._positional = [p.name for p in tool.signature.visible if p.kind is not p.KEYWORD_ONLY]
        self._names = {parameter.name for parameter in tool.signature.visible}
        self._required = set(tool.spec.parameters.get("required", ()))

    def arguments(self, positional: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        """The engine gives a tool its `Context` and `idempotency_key`, so they take no place."""
        if len(positional) > len(self._positional):
            takes = ", ".join(self._positional) or "nothing"
            raise TypeError(f"{self.name}() got too many arguments; an agent gives it {takes}")
        given = dict(zip(self._positional, positional, strict=False))
        for name in keywords:
            if name in given:
                raise TypeError(f"{self.name}() got {name} twice")
            if name not in self._names and not self._signature.takes_extra:
                raise TypeError(f"{self.name}() has no parameter {name} that an agent can give")
        given |= keywords
        if missing := self._required - given.keys():
            raise TypeError(f"{self.name}() needs {min(missing)}")
        return given

    @cached_property
    def _result_type(self) -> TypeAdapter[Any] | None:
        hint = self._signature.result_type(may_load=True)
        with suppress(PydanticUserError):  # A type that can't be read from JSON, such as NumPy's.
            return None if hint is Any else TypeAdapter(hint)
        return None

    def result(self, output: Any) -> Any:
        if self._result_type is None or isinstance(output, Unusable):
            return output
        try:
            return self._result_type.validate_json(to_json(output), by_name=True)
        except ValidationError as error:
            misfit = f"the result of {self.name} does not fit its return type: {explain(error)}"
            raise TypeError(misfit) from None


_MARK = "__parl_tool__"


def _tool_of(function: object) -> TypedTool | None:
    """`functools.wraps` copies the mark to any outer wrapper, so the mark names its own."""
    wrapper, tool = (
        vars(function).get(_MARK, (None, None)) if inspect.isfunction(function) else (None, None)
    )
    return tool if wrapper is function else None


def unwrapped(function: Callable[..., Any]) -> Callable[..., Any]:
    """The user's own function, if this is what `ToolFunctions.wrap` made of it."""
    return function if (tool := _tool_of(function)) is None else tool.function


class ToolFunctions:
    """One app's tools, by their functions."""

    def __init__(self) -> None:
        self.unwrapped_code: dict[CodeType, str] = {}
        """The tools that user code can reach without a wrapper, for `guards` to watch."""
        self._tools: list[TypedTool] = []
        self._by_id: dict[int, TypedTool] = {}

    def add(self, tool: PythonTool, function: Callable[..., Any]) -> TypedTool:
        self._tools.append(typed := TypedTool(tool, function))
        self._by_id.setdefault(id(function), typed)
        return typed

    def watch(self, function: object, name: str) -> None:
        inner: Any = function
        while isinstance(inner, partial):
            inner = inner.func
        if callable(inner):
            inner = inspect.unwrap(inner)
            call = inner if inspect.isroutine(inner) else type(inner).__call__
            if (code := getattr(call, "__code__", None)) is not None:
                self.unwrapped_code.setdefault(code, name)

    def __getitem__(self, function: Any) -> TypedTool:
        """A tool of another app is found too, by its wrapper."""
        own = unwrapped(function)
        # Each look-up of a bound method makes a new object, which is only equal to the last.
        found = self._by_id.get(id(own)) or next(
            (t for t in self._tools if t.function == own), None
        )
        if (found := found or _tool_of(function)) is None:
            name = getattr(function, "__name__", type(function).__name__)
            raise TypeError(f"{name} is not a tool of this app; register it, or give a tool's name")
        return found

    def wrap(self, tool: TypedTool) -> Callable[..., Any]:
        """Outside an agent, the wrapper is the plain function."""
        function = tool.function

        def step(agent: running.Agent, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            return agent.call_function(wrapper, tool.arguments(args, keywords))

        def call_plainly(args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            if in_callback.get() and tool.spec.profile.ledgered:
                raise RuntimeError(
                    f"{tool.name} has effects, so an agent's hook, validator or middleware can't "
                    "call it, around the ledger; give it to the agent as a tool"
                )
            return function(*args, **keywords)

        async def call_async(*args: Any, **keywords: Any) -> Any:
            if (agent := running.turn.agent) is None:
                return await call_plainly(args, keywords)
            return await step(agent, args, keywords)

        def call(*args: Any, **keywords: Any) -> Any:
            if (agent := running.turn.agent) is None:
                return call_plainly(args, keywords)
            return _MustBeAwaited(agent, tool.name, partial(step, agent, args, keywords))

        wrapper = wraps(function)(call_async if inspect.iscoroutinefunction(function) else call)
        setattr(wrapper, _MARK, (wrapper, tool))
        return wrapper


class _MustBeAwaited(Unusable, Coroutine[Any, Any, Any]):
    """What a sync tool gives in an agent. Its caller may expect the result, so any use but `await`
    raises, and dropping it fails the run."""

    def __init__(self, agent: running.Agent, name: str, step: Callable[[], Awaitable[Any]]) -> None:
        super().__init__(f"{name} is a tool, so an agent must await it: `await {name}(...)`")
        self._loop, self._step = agent.loop, step
        self._started: Coroutine[Any, Any, Any] | None = None

    @property
    def _coroutine(self) -> Coroutine[Any, Any, Any]:
        async def make_step() -> Any:
            return await step()

        if self._started is None:
            step, self._started = self._step, make_step()
        return self._started

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, None, Any]:
        return self._coroutine.__await__()

    def __del__(self) -> None:
        if self._started is None and not self.was_used:
            self._loop.fault = self._loop.fault or TypeError(self.why)
