"""A function's parameters and result as JSON Schemas, and checking arguments against them."""

import inspect
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Generator,
    Iterable,
    Iterator,
)
from functools import partial
from typing import Annotated, Any, NotRequired, get_args, get_origin

from pydantic import (
    ConfigDict,
    PydanticUndefinedAnnotation,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
    with_config,
)
from pydantic.fields import FieldInfo
from pydantic_core import PydanticSerializationError, from_json, to_json, to_jsonable_python
from typing_extensions import TypedDict

from parl_executor.declaring.schemas import Validator, check_schema
from parl_executor.tool import BadArguments, Context
from parl_executor_python.annotations import Annotations, Unresolved, unwrapped
from parl_executor_python.invocation import is_generator
from parl_executor_python.json_schemas import ToolSchemas
from parl_schemas.errors import ConfigError, describe_error, explain

Parameter = inspect.Parameter

_STREAMS = (Iterable, Iterator, Generator, AsyncIterable, AsyncIterator, AsyncGenerator)


def refuse_unbound(function: Callable[..., Any]) -> None:
    """Refuses a method that has no instance yet, since a plan would be asked for `self`."""
    if isinstance(function, classmethod | property):
        name = getattr(function, "__name__", "method")
    elif not callable(function):
        raise ConfigError(f"expected a function, not {type(function).__name__}")
    else:
        *scopes, name = getattr(function, "__qualname__", "").split(".")
        first = next(iter(inspect.signature(function).parameters.values()), None)
        if first is None or scopes[-1:] in ([], ["<locals>"]):
            return
        # A static method may well have a `cls: str`.
        if first.name != "self" and (first.name != "cls" or first.annotation is not first.empty):
            return
    raise ConfigError(
        "it is a method with no instance; register it from one, outside the class, "
        f"as in app.add(instance.{name}, idempotent=...)"
    )


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        refuse_unbound(function)
        parameters = inspect.signature(function).parameters.values()
        self._annotations, self._yields = Annotations(function), is_generator(function)
        self.takes_extra = any(p.kind is Parameter.VAR_KEYWORD for p in parameters)
        if any(p.kind is Parameter.VAR_POSITIONAL for p in parameters):
            raise ConfigError("it takes *args, which a plan can't name; take a list instead")
        named = [p for p in parameters if p.kind is not Parameter.VAR_KEYWORD]
        self.positional = [p for p in named if p.kind is Parameter.POSITIONAL_ONLY]
        self.keyed = any(p.name == "idempotency_key" for p in named)
        # What a partial has bound, such as a client or a key, is not for a model to see or set.
        bound = function.keywords if isinstance(function, partial) else {}
        self.contexts = [p.name for p in named if self._is_context(p.name, p.name in bound)]
        hidden = {*self.contexts, "idempotency_key", *bound}
        self.visible = [p for p in named if p.name not in hidden]
        self.defaults = {p.name: p.default for p in self.visible if p.default is not p.empty}

    def _is_context(self, name: str, is_bound: bool) -> bool:
        try:
            return unwrapped(self._annotations.get(name, may_load=not is_bound))[0] is Context
        except Unresolved:
            return False

    def fields(self) -> dict[str, Any]:
        fields = {}
        for parameter in self.visible:
            try:
                hint = self._annotations.get(parameter.name)
            except Unresolved as error:
                raise ConfigError(
                    f"the type of {parameter.name} can't be resolved ({error}); import or define "
                    "it at the top of the module, outside TYPE_CHECKING"
                ) from None
            if isinstance(parameter.default, FieldInfo):
                hint = Annotated[hint, parameter.default]
            elif parameter.default is None and hint is not Any:
                hint = NotRequired[hint | None]
            elif parameter.default is not Parameter.empty:
                hint = NotRequired[hint]
            fields[parameter.name] = hint
        return fields

    def result_type(self, *, may_load: bool) -> Any:
        """`Any` if it is not known. A generator's result is the list of what it yields."""
        try:
            hint = self._annotations.get("return", may_load=may_load)
        except Unresolved:
            hint = Any
        if (get_origin(hint) or hint) in _STREAMS:
            return list[next(iter(get_args(hint)), Any)]  # type: ignore[misc]
        return list if self._yields else hint

    def returns(self) -> dict[str, Any] | None:
        """The result's schema is only a hint for planners. So a type without a schema is no error,
        and no package is imported for its sake."""
        try:
            adapter = TypeAdapter(self.result_type(may_load=False))
            return adapter.json_schema(mode="serialization", schema_generator=ToolSchemas) or None
        except PydanticUserError:
            return None


class TypedArguments:
    """Checks arguments against the function's annotations."""

    def __init__(self, signature: Signature) -> None:
        shape: Any = TypedDict("Arguments", signature.fields())  # type: ignore[misc]
        config = ConfigDict(extra="allow" if signature.takes_extra else "forbid")
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(with_config(config)(shape))
            self._adapter.rebuild()  # Only this reports which type a model's field is missing.
            self.schema = self._adapter.json_schema(schema_generator=ToolSchemas)
        except PydanticUndefinedAnnotation as error:
            raise ConfigError(
                f"a parameter's type has a field of the type {error.name}, which is not defined; "
                "import or define that before the tool, outside TYPE_CHECKING"
            ) from None
        except PydanticUserError as error:
            cause = error.message.split(". ")[0]
            raise ConfigError(f"a parameter's type can't be read from JSON ({cause})") from None
        del self.schema["title"]
        for parameter in signature.visible:
            default = parameter.default
            if default is not Parameter.empty and not isinstance(default, FieldInfo):
                self._show_default(parameter.name, default)

    @property
    def has_default_factory(self) -> bool:
        """At any depth. Pydantic's core schema is plain data, with that as a key."""
        return "'default_factory'" in repr(self._adapter.core_schema)

    def _show_default(self, name: str, default: Any) -> None:
        try:
            shown = from_json(to_json(to_jsonable_python(default)), allow_inf_nan=False)
        except (PydanticSerializationError, ValueError):
            return
        self.schema["properties"].get(name, {}).setdefault("default", shown)

    def check(self, args: dict[str, Any]) -> dict[str, Any]:
        """Returns a copy, since a tool may change its arguments while the run still holds them."""
        try:
            return dict(self._adapter.validate_json(to_json(args)))
        except ValidationError as error:
            raise BadArguments(explain(error)) from None
        except BaseException as error:  # From a validator of the user's.
            raise BadArguments(describe_error(error)) from None


class SchemaArguments:
    """Checks arguments against a JSON Schema that was given in place of the signature."""

    def __init__(self, schema: dict[str, Any], signature: Signature) -> None:
        check_schema(schema)
        names = {parameter.name for parameter in signature.visible}
        if not signature.takes_extra and (extra := schema.get("properties", {}).keys() - names):
            raise ConfigError(f"parameters has {min(extra)}, which the function does not take")
        needed = {p.name for p in signature.visible if p.default is Parameter.empty}
        if missing := needed - schema.get("properties", {}).keys():
            raise ConfigError(f"the function needs {min(missing)}, which parameters does not have")
        self.schema = {"type": "object", "properties": {}, **schema}
        # Or a call that omits one would raise TypeError, which leaves a write UNKNOWN.
        if unlisted := sorted(needed.difference(schema.get("required", ()))):
            self.schema["required"] = [*schema.get("required", ()), *unlisted]
        self.schema["properties"] = _with_nulls(self.schema, signature)
        if not signature.takes_extra:
            self.schema.setdefault("additionalProperties", False)
        self.check = Validator(self.schema).check


def _with_nulls(schema: dict[str, Any], signature: Signature) -> dict[str, Any]:
    """Models write null for "not given", so an optional parameter with no default accepts null."""
    fixed = {p.name for p in signature.visible if p.default is not None}
    fixed.update(schema.get("required", ()))
    properties = dict(schema["properties"])
    for name, rule in properties.items():
        plain = isinstance(rule, dict) and isinstance(rule.get("type"), str)
        if plain and name not in fixed and rule.get("default") is None and rule["type"] != "null":
            properties[name] = rule | {"type": [rule["type"], "null"]}
    return properties
