"""What a kind of executor supplies: tools that can check their arguments and be called."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Protocol

from parl_executor.progress import emitter
from parl_infra.telemetry import tracing
from parl_schemas.agents import AgentReply, AgentVersion, AppTurn
from parl_schemas.catalog import AppEntry, Catalog
from parl_schemas.messages import Call
from parl_schemas.shapes import Shape, as_received
from parl_schemas.tools import ToolSpec


class BadArguments(Exception):
    """The arguments don't fit the tool's schema."""


Bulk = Callable[[list[Call]], Awaitable[object]]
"""Runs a batch of calls that passed `bind`. Returns a list of results, or exceptions among them."""


class Tool(ABC):
    spec: ToolSpec
    where: str  # Where the tool is declared, as the start of an error message.
    bulk: Bulk | None = None
    is_check = False  # A health check, hidden from plans. It fails by raising or returning False.

    @abstractmethod
    def bind(self, call: Call) -> Callable[[], Awaitable[object]]:
        """Checks the arguments, or raises `BadArguments`. Returns a function that does the work."""

    def argument(self, call: Call, name: str) -> Any:
        """One argument as canonical JSON: equal for all calls that give the tool the same value."""
        given = {name: call.args[name]} if name in call.args else {}
        return as_received(given, Shape.of(self.spec.parameters)).get(name)

    def received(self, call: Call) -> dict[str, Any]:
        """The arguments as JSON, after any validators of the tool's own."""
        return call.args

    def bind_look_up(self, call: Call) -> Callable[[], Awaitable[object]]:
        """As `bind`, for a read that verifies a write. Its work may raise `verifiers.NotFound`."""
        return self.bind(call)

    async def warm(self) -> None:  # noqa: B027
        """Gets ready for a call that is expected soon. Called only if `spec.warms`."""


class AgentInstance(Protocol):
    """One run of an app agent, in memory between its turns."""

    @property
    def size(self) -> int:
        """How many calls a replay would have to go through."""

    @property
    def only_waits(self) -> bool:
        """Whether all that it awaits is messages and timers."""

    def take(self, turn: AppTurn, catalog: Catalog) -> AgentReply:
        """Runs the agent's code, and so blocks. Call it from a callback, not from a task."""

    def awaits(self, call: Call) -> bool:
        """Whether it has the work of this call, which is a framework agent's step."""

    def close(self) -> None: ...


class AppAgent(Tool):
    """An agent of the app. It is loaded and named as a tool is, but takes turns, not calls."""

    version: AgentVersion

    @abstractmethod
    def new_instance(self) -> AgentInstance: ...

    def bind(self, call: Call) -> Callable[[], Awaitable[object]]:
        raise BadArguments(f"{self.spec.name} is now an agent")


def is_callable(tool: Tool) -> bool:
    """Whether an executor takes calls for it."""
    return not (tool.is_check or isinstance(tool, AppAgent))


def entry_of(app: str, tools: Sequence[Tool]) -> AppEntry:
    agents = {tool.spec.name: tool.version for tool in tools if isinstance(tool, AppAgent)}
    return AppEntry(app=app, tools=[t.spec for t in tools if is_callable(t)], agents=agents)


@dataclass(frozen=True, slots=True)
class Context:
    """About the current call. A tool gets it through a parameter of this type."""

    request_id: str
    tenant: str
    step: int
    attempt: int
    idempotency_key: str
    """The same for every attempt of this call, and for no other call."""
    context: dict[str, Any] = field(default_factory=dict)
    """What the request gave as `context`, which the model never sees."""
    traceparent: str | None = None
    """If the run is traced: this attempt's span, as the value of W3C's header."""
    _emit: Callable[[Any], None] = field(default=lambda value: None, repr=False, compare=False)

    def emit(self, value: Any) -> None:
        """Gives the run's readers an event of the kind `progress`, with a JSON value of up to
        64 kB. It does not wait, and any thread may call it."""
        self._emit(value)

    @classmethod
    def of(cls, call: Call) -> "Context":
        key, context = call.idempotency_key, deepcopy(call.context or {})
        span, attempt = tracing.current.get(), call.attempt - (call.returns or 0)
        return cls(
            call.request_id, call.tenant, call.step, attempt, key, context, span, emitter(call)
        )


class AppTools(Protocol):
    """What an engine needs of a `parl.App`."""

    @property
    def name(self) -> str: ...

    def tools(self) -> list[Tool]: ...

    def serving(self) -> AbstractAsyncContextManager[None]:
        """Runs the app's lifespans around a block that may call its tools."""
