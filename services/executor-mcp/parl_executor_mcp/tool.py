"""One tool of an MCP server."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from mcp import types
from pydantic import ValidationError
from pydantic_core import to_json

from parl_executor.declaring.defaults import Defaults
from parl_executor.declaring.schemas import Validator, check_schema
from parl_executor.declaring.secrets import MIN_IN_RESULTS, MIN_IN_TEXT
from parl_executor.declaring.tables import make_spec
from parl_executor.tool import Tool
from parl_executor_mcp.failures import ToolReportedError
from parl_executor_mcp.results import ResultReader, text_of
from parl_executor_mcp.server import Server
from parl_executor_mcp.tables import Errors, ToolTable
from parl_schemas.errors import (
    BadOutput,
    ConfigError,
    PermanentError,
    Refused,
    ToolError,
    explain,
    suggest,
)
from parl_schemas.messages import Call
from parl_schemas.tools import ToolProfile

_ERROR_CLASSES: dict[Errors, type[Exception]] = {
    "refused": Refused,
    "failed": PermanentError,
    "ambiguous": ToolError,
}


class McpTool(Tool):
    def __init__(
        self,
        server: Server,
        listed: types.Tool,
        name: str,
        table: ToolTable,
        defaults: Defaults,
        own: dict[str, Any],
    ) -> None:
        """`own` are the profile keys of the tool's table."""
        self.where = f"{server.where}.tools.{listed.name}"
        self._server = server
        self._remote_name = listed.name
        mask = partial(server.secrets.mask, shortest=MIN_IN_TEXT)
        parameters, self._key = _parameters(listed.input_schema, table.key_parameter)
        self._validator = Validator(parameters)
        output = table.output or server.table.output or "auto"
        self._results = ResultReader(listed.output_schema, output)
        hints = _profile_from_hints(listed.annotations if server.table.hints else None)
        profile = defaults.profile(name, parameters, table, hints, own)
        if "order_id" in parameters["properties"] and not (profile["idempotent"] or self._key):
            raise ConfigError(
                "it takes order_id but is not idempotent; say idempotent = true if it is safe to "
                "run twice, name the parameter that takes an idempotency key in key_parameter, "
                "or exclude it"
            )
        self.spec = make_spec(
            name,
            profile,
            description=table.description or mask(listed.description or listed.title or ""),
            parameters=_masked(parameters, mask),
            returns=_masked(self._results.returns, mask),
            keyed=self._key is not None,
            warms=True,
        )
        errors = table.errors or server.table.errors or _default_errors(self.spec.profile)
        self._error_class = _ERROR_CLASSES[errors]

    def bind(self, call: Call) -> Callable[[], Awaitable[object]]:
        args = self._validator.check(call.args)
        if self._key is not None:
            args[self._key] = call.idempotency_key
        return partial(self._call, args, call)

    async def warm(self) -> None:
        await self._server.warm()

    async def _call(self, args: dict[str, Any], call: Call) -> object:
        mask = self._server.secrets.mask
        try:
            value = self._results.read(await self._result(args, call.timeout_ms))
            # A child process's results are not masked: its variables may be paths that they need.
            if self._server.table.url is None:
                return value
            return _masked(value, partial(mask, shortest=MIN_IN_RESULTS), True)
        except ToolReportedError as error:
            raise self._error_class(mask(str(error))) from None
        except (ToolError, BadOutput) as error:
            error.args = (mask(str(error)),)
            raise error from None

    async def _result(self, args: dict[str, Any], timeout_ms: int) -> types.CallToolResult:
        is_write = self.spec.profile.ledgered
        try:
            reply = await self._server.call(self._remote_name, args, timeout_ms, is_write)
        except ValidationError as error:
            # Not BadOutput, as the server may have meant the answer as an error.
            raise ToolError(f"the answer is not valid MCP: {explain(error)}") from None
        if isinstance(reply, types.InputRequiredResult):
            raise ToolReportedError("the tool asks for more input, which PARL can't give")
        if reply.is_error:
            detail = reply.structured_content
            text = text_of(reply) or (to_json(detail).decode() if detail else "")
            raise ToolReportedError(text or "the tool failed, and gave no reason")
        return reply


def _profile_from_hints(hints: types.ToolAnnotations | None) -> dict[str, Any]:
    if hints is None:
        return {"idempotent": False}
    if hints.read_only_hint:  # The other hints are then void, by the specification.
        return {"idempotent": True}
    if hints.read_only_hint is False or hints.idempotent_hint or hints.destructive_hint:
        return {"idempotent": bool(hints.idempotent_hint), "effects": True}
    return {"idempotent": False}


def _masked(node: Any, mask: Callable[[str], str], is_prose: bool = False) -> Any:
    """Masks only a schema's prose and examples, as other keywords decide which calls are valid."""
    if isinstance(node, dict):
        prose = ("title", "description", "default", "examples")
        return {k: _masked(v, mask, is_prose or k in prose) for k, v in node.items()}
    if isinstance(node, list):
        return [_masked(item, mask, is_prose) for item in node]
    return mask(node) if is_prose and isinstance(node, str) else node


def _default_errors(profile: ToolProfile) -> Errors:
    """The default for `errors`. Servers report any exception alike, even one after the effect."""
    if profile.acts_as_write:
        return "ambiguous"
    return "failed" if profile.has_effects else "refused"


def _parameters(schema: dict[str, Any], key: str | None) -> tuple[dict[str, Any], str | None]:
    """The schema that plans see, and the name of the idempotency key's hidden parameter."""
    try:
        check_schema(schema, remote=True)
    except ConfigError as error:
        raise ConfigError(f"the server's {error}; exclude the tool") from None
    fields = dict(schema.get("properties", {}))
    if key is not None and key not in fields:
        raise ConfigError(f"key_parameter: it has no parameter {key}{suggest(key, fields)}")
    if key is None and "idempotency_key" in fields:
        key = "idempotency_key"
    fields.pop(key, None)
    visible = schema | {"type": "object", "properties": fields}
    if "required" in schema:
        visible["required"] = [name for name in schema["required"] if name != key]
    return visible, key
