"""A Python function, sync or async, as a tool."""

import inspect
import logging
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from pydantic import ValidationError

from parl_executor.tool import Context, Tool
from parl_executor_python.signature import Arguments, SchemaArguments, Signature, TypedArguments
from parl_executor_python.threads import Threads
from parl_schemas.errors import ConfigError, explain, suggest
from parl_schemas.messages import Call
from parl_schemas.tools import TOOL_NAME, ToolProfile, ToolSpec

log = logging.getLogger("parl")

_threads = Threads()


class PythonTool(Tool):
    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        description: str | None,
        parameters: dict[str, Any] | None,
        profile: dict[str, Any],
    ) -> None:
        self._function = function
        self._is_async = inspect.iscoroutinefunction(function)
        try:
            if not re.fullmatch(TOOL_NAME, name):
                raise ConfigError("give it a name= of letters, digits, _, . and -, a letter first")
            self._signature = signature = Signature(function)
            self._arguments: Arguments = (
                TypedArguments(signature)
                if parameters is None
                else SchemaArguments(parameters, signature)
            )
            self.spec = ToolSpec(
                name=name,
                description=description or _docstring(function),
                parameters=self._arguments.schema,
                returns=signature.returns(),
                profile=_profile(name, profile),
                keyed=signature.keyed,
            )
        except ValidationError as error:
            raise ConfigError(f"tool {name}: {explain(error)}") from None
        except ConfigError as error:
            raise ConfigError(f"tool {name}: {error}") from None

    def bind(self, call: Call) -> Callable[[], Awaitable[object]]:
        signature, keywords = self._signature, self._arguments.check(call.args)
        if signature.keyed:
            keywords["idempotency_key"] = call.idempotency_key
        for name in signature.contexts:
            keywords[name] = Context.of(call)
        positional = [keywords.pop(p.name, p.default) for p in signature.positional]
        bound = partial(self._function, *positional, **keywords)
        return bound if self._is_async else partial(_in_thread, bound)


def _docstring(function: Callable[..., Any]) -> str:
    documented = function.func if isinstance(function, partial) else function
    return inspect.cleandoc(documented.__doc__ or "")


async def _in_thread(function: Callable[[], object]) -> object:
    result = await _threads.run(function)
    # An async function behind a plain decorator looks sync until it is called.
    return await result if inspect.isawaitable(result) else result


def _profile(tool: str, keys: dict[str, Any]) -> ToolProfile:
    for key in keys.keys() - ToolProfile.model_fields.keys():
        raise ConfigError(f"{key} is not a profile key{suggest(key, ToolProfile.model_fields)}")
    if "idempotent" not in keys:
        raise ConfigError("say whether it is safe to run twice: idempotent=True or False")
    return ToolProfile(**keys)
