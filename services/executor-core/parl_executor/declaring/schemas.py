"""Checking arguments against a JSON Schema.

The library is imported on first use, as that takes 0.1 s and many apps have no need of it.
"""

from copy import deepcopy
from typing import Any

from pydantic_core import from_json, to_json

from parl_executor.tool import BadArguments
from parl_schemas.errors import ConfigError
from parl_schemas.patterns import linear, make_linear


def _dialect(schema: dict[str, Any]) -> Any:
    from jsonschema import Draft202012Validator, validators

    return validators.validator_for(schema, default=Draft202012Validator)


def check_syntax(key: str, schema: dict[str, Any], *, own_dialect: bool = True) -> None:
    from jsonschema import SchemaError

    try:
        _dialect(schema if own_dialect else {}).check_schema(schema)
    except SchemaError as error:
        where = error.json_path.replace("$", key, 1)
        raise ConfigError(f"{where} is not valid JSON Schema: {error.message}") from None


def check_schema(schema: dict[str, Any], *, remote: bool = False) -> None:
    """Checks a tool's `parameters`. A `remote` schema comes from a server that enforces it too, so
    that schema may have rules which `Validator` skips."""
    check_syntax("parameters", schema)
    if schema.get("type", "object") != "object":
        raise ConfigError('parameters must be a JSON Schema of type "object"')
    if not remote and (dropped := make_linear(deepcopy(schema))):
        raise ConfigError(f"parameters: {dropped[0]}")


class Validator:
    def __init__(self, schema: dict[str, Any]) -> None:
        from referencing import Registry

        make_linear(checked := deepcopy(schema))
        # An empty registry, so that a $ref never makes the engine fetch a URL.
        self._validator = linear(_dialect(schema))(checked, registry=Registry())

    def check(self, args: dict[str, Any]) -> dict[str, Any]:
        """Returns a copy, since a tool may change its arguments while the run still holds them."""
        try:
            error = next(self._validator.iter_errors(args), None)
        except Exception as broken:  # A $ref that leads nowhere shows only when it is followed.
            raise BadArguments(f"the tool's schema can't be applied: {broken}") from None
        if error is not None:
            where = ".".join(map(str, error.absolute_path))
            raise BadArguments(f"{where}: {error.message}" if where else error.message)
        copy: dict[str, Any] = from_json(to_json(args))
        return copy
