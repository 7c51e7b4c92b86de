"""A Python function, sync or async, as a tool."""

import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from parl_executor.declaring.tables import located, make_spec
from parl_executor.tool import BadArguments, Context, Tool
from parl_executor.verifiers import NotFound, Verifier, is_empty
from parl_executor_python.invocation import ToolFunction
from parl_executor_python.signature import (
    SchemaArguments,
    Signature,
    TypedArguments,
    refuse_unbound,
)
from parl_schemas.errors import ConfigError, NotApplied, PermanentError, suggest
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
        self.verifier: Verifier | None = None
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

    def received(self, call: Call) -> dict[str, Any]:
        checked = {
            name: value.get_secret_value() if hasattr(value, "get_secret_value") else value
            for name, value in self._arguments.check(call.args).items()
        }
        return dict(to_jsonable_python(checked, by_alias=True, fallback=str, bytes_mode="base64"))

    def _keywords(self, call: Call) -> dict[str, Any]:
        signature, keywords = self.signature, self._arguments.check(call.args)
        if signature.keyed or signature.contexts:
            keywords |= _supplied(signature, call)
        return keywords

    def set_bulk(self, function: Callable[..., Any]) -> None:
        """The function takes a list of dicts, each with all the arguments of one call."""
        self._check_hook(function, "bulk form", "one list of dicts", [])
        callee = ToolFunction(function, self.spec.profile.ledgered)

        def bulk(calls: list[Call]) -> Awaitable[object]:
            items = [self.signature.defaults | self._keywords(call) for call in calls]
            return callee.run([items], {}, sum(call.max_result_bytes for call in calls))

        self.bulk = bulk

    def set_verifier(self, function: Callable[..., Any]) -> None:
        """The function takes any of the write's parameters, `idempotency_key` and a `Context`."""
        with located(f"{self.where}: verify"):
            if not self.spec.profile.acts_as_write:
                raise ConfigError("it is for writes, and an idempotent tool is never in doubt")
            own, known = Signature(function), self.spec.parameters.get("properties", {})
            for name in (p.name for p in own.visible if p.default is p.empty):
                if name not in known:
                    raise ConfigError(f"the tool has no parameter {name}{suggest(name, known)}")
        callee = ToolFunction(function)
        names = {parameter.name for parameter in own.visible}

        async def find(keywords: dict[str, Any], max_bytes: int) -> object:
            positional = [keywords.pop(p.name, p.default) for p in own.positional]
            try:
                output = await callee.run(positional, keywords, max_bytes)
            except NotApplied as error:
                raise error if isinstance(error, PermanentError) else NotFound from None
            # A function that forgot to raise must not pass for a write that happened.
            if is_empty(output):
                advice = "return the write's output or True, or raise NotApplied"
                raise PermanentError(f"it gave {output!r}; {advice}")
            return output

        def bind(call: Call) -> Callable[[], Awaitable[object]]:
            given = self.signature.defaults | self._arguments.check(call.args)
            keywords = {k: v for k, v in given.items() if k in names or own.takes_extra}
            return partial(find, keywords | _supplied(own, call), call.max_result_bytes)

        self.verifier = Verifier(self, bind)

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


def _supplied(signature: Signature, call: Call) -> dict[str, Any]:
    """The arguments that the engine gives, and a plan does not."""
    supplied: dict[str, Any] = {name: Context.of(call) for name in signature.contexts}
    return supplied | {"idempotency_key": call.idempotency_key} if signature.keyed else supplied


def source_location(function: Callable[..., Any]) -> str:
    code = getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)
    if code is None or Path(code.co_filename).parent == Path(__file__).parent:  # An adapter.
        return ""
    return f"{Path(code.co_filename).name}:{code.co_firstlineno}: "


def docstring(function: Callable[..., Any]) -> str:
    documented = function.func if isinstance(function, partial) else function
    return inspect.cleandoc(documented.__doc__ or "")
