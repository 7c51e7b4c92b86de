"""An async function as an agent: its parameters, its version in the catalog, and its instances."""

import inspect
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from copy import deepcopy
from typing import Any

from parl_agent.calls import AGENT_NAME
from parl_executor.declaring.tables import located, make_spec
from parl_executor.tool import AppAgent, BadArguments, Context
from parl_executor_python.agents import linting
from parl_executor_python.agents.instance import Instance
from parl_executor_python.agents.tool_functions import ToolFunctions
from parl_executor_python.agents.values import as_arguments
from parl_executor_python.signature import Signature, TypedArguments
from parl_executor_python.tool import docstring, source_location
from parl_infra.schedules import Schedule
from parl_schemas.agents import AgentVersion
from parl_schemas.errors import ConfigError
from parl_schemas.limits import DEFAULT_RUN_BYTES

AgentFunction = Callable[..., Coroutine[Any, Any, Any]]


class PythonAgent(AppAgent):
    def __init__(
        self,
        function: AgentFunction,
        name: str,
        app: str,
        functions: ToolFunctions,
        *,
        description: str | None = None,
        tools: Iterable[str | Callable[..., Any]] | None = None,
        schedule: str | None = None,
        timezone: str | None = None,
        framework: str | None = None,
    ) -> None:
        self._function, self._functions = function, functions
        self.where = f"{source_location(function)}agent {name}"
        with located(self.where):
            self._signature = signature = _checked_signature(function)
            self._arguments = TypedArguments(signature)
            self._has_factory = self._arguments.has_default_factory
            described: dict[str, Any] = {
                "description": description or docstring(function),
                "parameters": self._arguments.schema,
                "returns": signature.returns(),
            }
            # This checks the name. The profile that plans see is that of `AgentEntry.spec`.
            self.spec = make_spec(name, {"idempotent": True}, **described)
            _check_schedule(schedule, timezone, self._arguments.schema)
            self.version = AgentVersion(
                app=app,
                sdk="app",
                tools=None if tools is None else self._names(tools),
                schedule=schedule,
                timezone=timezone,
                framework=framework,
                **described,
            )
        with suppress(AttributeError):  # A bound method takes no attributes.
            setattr(function, AGENT_NAME, name)
        linting.warn_of_unstable_calls(function, name)

    def _names(self, tools: Iterable[str | Callable[..., Any]]) -> list[str]:
        if isinstance(tools, str) or callable(tools):
            raise ConfigError("tools is a list, of names or of tools' functions")
        try:
            return sorted({t if isinstance(t, str) else self._functions[t].name for t in tools})
        except TypeError as error:
            raise ConfigError(f"tools: {error}") from None

    def new_instance(self) -> Instance:
        return Instance(self._call, self._functions, self._fill_in if self._has_factory else None)

    def _fill_in(self, intent: dict[str, Any]) -> dict[str, Any]:
        checked = self._arguments.check(intent)
        with suppress(BadArguments, TypeError):  # A type may not read back all that it writes.
            filled: dict[str, Any] = _with_missing(intent, as_arguments(checked, DEFAULT_RUN_BYTES))
            self._arguments.check(filled)
            return filled
        return intent

    def _call(self, event: dict[str, Any]) -> Coroutine[Any, Any, Any]:
        """`event` is a run's first. Raises `BadArguments` if its intent does not fit."""
        keywords = self._arguments.check(event["intent"])
        for name in self._signature.contexts:
            context = deepcopy(event["context"] or {})
            run = (event["request_id"], event["tenant"])
            keywords[name] = Context(*run, 0, 1, event["seed"], context, None, _refuse_to_emit)
        positional = [keywords.pop(p.name, p.default) for p in self._signature.positional]
        return self._function(*positional, **keywords)


def _with_missing(given: Any, whole: Any) -> Any:
    """Only what is missing is taken from `whole`, so that no validator is applied twice."""
    if isinstance(given, dict) and isinstance(whole, dict):
        return whole | {key: _with_missing(value, whole.get(key)) for key, value in given.items()}
    if isinstance(given, list) and isinstance(whole, list) and len(given) == len(whole):
        return list(map(_with_missing, given, whole))
    return given


def _checked_signature(function: AgentFunction) -> Signature:
    signature = Signature(function)
    if not any(map(inspect.iscoroutinefunction, (function, inspect.unwrap(function)))):
        raise ConfigError("an agent is an `async def` that returns its answer")
    if signature.keyed:
        raise ConfigError("idempotency_key is a tool's parameter; an agent has parl.uuid()")
    return signature


def _check_schedule(schedule: str | None, timezone: str | None, parameters: dict[str, Any]) -> None:
    if schedule is not None:
        Schedule(schedule, timezone)
        for name in parameters.get("required", ()):
            raise ConfigError(f"a schedule gives no intent, so {name} needs a default")
    elif timezone is not None:
        raise ConfigError("timezone is for a schedule, and it has none")


def _refuse_to_emit(value: Any) -> None:
    raise RuntimeError("only a tool can emit progress")
