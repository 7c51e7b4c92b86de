"""A Python function, sync or async, as a tool."""

import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from parl_executor.declaring.tables import located, make_spec
from parl_executor.tool import BadArguments, Context, Tool
from parl_executor_python.invocation import ToolFunction
from parl_executor_python.signature import (
    SchemaArguments,
    Signature,
    TypedArguments,
    refuse_unbound,
)
from parl_schemas.errors import ConfigError
from parl_schemas.messages import Call
from parl_schemas.shapes import Shape, as_received, canonical_value


class PythonTool(Tool):
    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        description: str | None,
        parameters: dict[str, Any] | None,
        profile: dict[str, Any],
    ) -> None:
        self._warm: ToolFunction | None = None
        self.where = f"{source_location(function)}tool {name}"
        with located(self.where):
            self.signature = signature = Signature(function)
            self._arguments: TypedArguments | SchemaArguments = (
                TypedArguments(signature)
                if parameters is None
                else SchemaArguments(parameters, signature)
            )
            self.spec = make_spec(
                name,
                profile,
                description=description or docstring(function),
                parameters=self._arguments.schema,
                returns=signature.returns(),
                keyed=signature.keyed,
            )
        self._function = ToolFunction(function, self.spec.profile.ledgered)

    def bind(self, call: Call) -> Callable[[], Awaitable[object]]:
        keywords = self._keywords(call)
        positional = [keywords.pop(p.name, p.default) for p in self.signature.positional]
        return partial(self._function.run, positional, keywords, call.max_result_bytes)

    def argument(self, call: Call, name: str) -> Any:
        """The value after its type's validators, which may fold case or strip spaces."""
        with suppress(BadArguments, KeyError, ValueError):
            value = self._arguments.check(call.args)[name]
            if isinstance(self._arguments, TypedArguments):
                return as_received(canonical_value(value), Shape.of(None))
        return super().argument(call, name)

    def _keywords(self, call: Call) -> dict[str, Any]:
        signature, keywords = self.signature, self._arguments.check(call.args)
        if signature.keyed:
            keywords["idempotency_key"] = call.idempotency_key
        for name in signature.contexts:
            keywords[name] = Context.of(call)
        return keywords

    def set_bulk(self, function: Callable[..., Any]) -> None:
        """The function takes a list of dicts, each with all the arguments of one call."""
        self._check_hook(function, "bulk form", "one list of dicts", [])
        callee = ToolFunction(function, self.spec.profile.ledgered)
        defaults = {p.name: p.default for p in self.signature.visible if p.default is not p.empty}

        def bulk(calls: list[Call]) -> Awaitable[object]:
            items = [defaults | self._keywords(call) for call in calls]
            return callee.run([items], {}, sum(call.max_result_bytes for call in calls))

        self.bulk = bulk

    def set_warm(self, function: Callable[..., Any]) -> None:
        self._check_hook(function, "warm hook", "no arguments")
        self._warm = ToolFunction(function)
        self.spec = self.spec.model_copy(update={"warms": True})

    async def warm(self) -> None:
        if self._warm is not None:
            await self._warm.run([], {})

    def _check_hook(self, hook: Callable[..., Any], what: str, takes: str, *given: object) -> None:
        with located(f"{self.where}: its {what}"):
            refuse_unbound(hook)
        try:
            inspect.signature(hook).bind(*given)
        except TypeError:
            raise ConfigError(f"{self.where}: its {what} must take {takes}") from None


def source_location(function: Callable[..., Any]) -> str:
    code = getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)
    if code is None or Path(code.co_filename).parent == Path(__file__).parent:  # An adapter.
        return ""
    return f"{Path(code.co_filename).name}:{code.co_firstlineno}: "


def docstring(function: Callable[..., Any]) -> str:
    documented = function.func if isinstance(function, partial) else function
    return inspect.cleandoc(documented.__doc__ or "")
