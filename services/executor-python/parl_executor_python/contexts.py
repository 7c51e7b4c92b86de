"""A run's `context` as the dependencies or context that a framework's tool expects."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from typing_extensions import is_typeddict

from parl_executor.tool import Context
from parl_executor_python.annotations import Annotations, Unresolved
from parl_schemas.errors import Refused, explain


def has_fields(kind: Any) -> bool:
    """Whether the type can be made from a run's context, which is an object."""
    is_model = isinstance(kind, type) and issubclass(kind, BaseModel)
    return is_model or is_dataclass(kind) or is_typeddict(kind)


def wanted_by(function: Callable[..., Any], wrapper: type) -> Any:
    """The `T` of the function's parameter of the type `wrapper[T]`, or None."""
    for name in inspect.signature(function).parameters:
        with suppress(Unresolved):
            hint = Annotations(function).get(name)
            if isinstance(origin := get_origin(hint), type) and issubclass(origin, wrapper):
                return get_args(hint)[0]
    return None


class ContextType:
    def __init__(self, wanted: Any) -> None:
        self._adapter: TypeAdapter[Any] | None = None
        if has_fields(wanted):
            # Wrapped in a union, since Pydantic refuses a config for a type that may have one.
            config = ConfigDict(arbitrary_types_allowed=True)
            self._adapter = TypeAdapter(wanted | None, config=config)

    def of(self, call: Context) -> Any:
        if self._adapter is None:
            return _UntypedContext(call.context)
        try:
            return self._adapter.validate_python(call.context)
        except ValidationError as error:
            raise Refused(f"the request's context does not fit: {explain(error)}") from None


class _UntypedContext(dict[str, Any]):
    """Allows both `context.user` and `context["user"]`, as the tool's expected type is unknown."""

    __setattr__ = dict.__setitem__

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the request's context has no {name}")
        return self[name]
