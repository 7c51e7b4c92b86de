"""Turns an MCP tool's result into the value that a plan sees."""

from contextlib import suppress
from typing import Any

from mcp import types
from pydantic_core import from_json

from parl_executor.declaring.schemas import Validator, check_schema
from parl_executor.tool import BadArguments
from parl_executor_mcp.tables import Output
from parl_schemas.errors import BadOutput, ConfigError


class ResultReader:
    def __init__(self, schema: dict[str, Any] | None, output: Output) -> None:
        self._output = output
        if output != "auto" or not schema or not _is_valid(schema):
            schema = None
        self._validator = Validator(schema) if schema else None
        self._wrapped = schema is not None and _is_wrapper(schema)
        self.returns = {"type": "string"} if output == "text" else schema
        if schema and self._wrapped:
            shared = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
            self.returns = schema["properties"]["result"] | shared

    def read(self, result: types.CallToolResult) -> object:
        if self._output == "text":
            return text_of(result)
        if self._output == "json":
            try:
                return from_json(text_of(result), allow_inf_nan=False)
            except ValueError as error:
                raise BadOutput(f"its text is not JSON: {error}") from None
        value = result.structured_content
        if value is None:
            value = _unstructured(result.content)
            if self._wrapped and not (isinstance(value, dict) and value.keys() == {"result"}):
                value = {"result": value}
        if self._validator is not None:
            try:
                self._validator.check(value)
            except BadArguments as error:
                raise BadOutput(f"its result does not fit its output schema: {error}") from None
        return value["result"] if self._wrapped else value


def text_of(result: types.CallToolResult) -> str:
    return "\n".join(block.text for block in result.content if block.type == "text")


def _is_valid(schema: dict[str, Any]) -> bool:
    try:
        check_schema(schema | {"type": "object"}, remote=True)  # An output may be of any type.
    except ConfigError:
        return False
    return True


def _is_wrapper(schema: dict[str, Any]) -> bool:
    """Older protocols allow only objects, so SDKs send any other value as {"result": value}."""
    fields = schema.get("properties", {})
    return (
        schema.get("type") == "object"
        and list(fields) == schema.get("required") == ["result"]
        and isinstance(fields["result"], dict)
    )


def _unstructured(blocks: list[types.ContentBlock]) -> Any:
    values = [_block(block) for block in blocks]
    if len(values) > 1:
        return values
    return values[0] if values else None


def _block(block: types.ContentBlock) -> Any:
    if block.type != "text":
        hidden = {"annotations", "meta"}
        return block.model_dump(mode="json", by_alias=True, exclude_none=True, exclude=hidden)
    # Only objects and lists are parsed, since "42" and "null" are as likely to be text.
    if block.text.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            return from_json(block.text, allow_inf_nan=False)
    return block.text
