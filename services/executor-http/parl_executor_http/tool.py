"""An HTTP endpoint as a tool. One attempt is one request."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from parl_executor.declaring.schemas import Validator
from parl_executor.declaring.tables import CommonKeys, make_spec
from parl_executor.tool import Tool
from parl_executor.verifiers import NotFound
from parl_executor_http import replies, request_ids
from parl_executor_http.endpoint import Endpoint, Request
from parl_executor_http.options import REQUEST_ID
from parl_executor_http.pool import ConnectionPool, NoReply, NotSent
from parl_infra.telemetry import tracing
from parl_schemas.errors import ConfigError, NotApplied, ToolError
from parl_schemas.messages import Call
from parl_schemas.tools import ToolSpec


@dataclass(frozen=True, slots=True)
class Declaration:
    """A tool as declared by a table of parl.toml or an operation of an API."""

    where: str
    spec: ToolSpec
    endpoint: Endpoint
    common_keys: CommonKeys


class HttpTool(Tool):
    def __init__(self, declaration: Declaration, pool: ConnectionPool) -> None:
        self.spec, self.where = declaration.spec, declaration.where
        self._endpoint, self._pool = declaration.endpoint, pool
        self._validator = Validator(self.spec.parameters)
        required = self.spec.parameters.get("required", ())
        slots = self._endpoint.slots
        self._omissible = {s.argument for s in slots if s.place in ("query", "header")}
        self._omissible.difference_update(required)

    def bind(self, call: Call) -> Callable[[], Awaitable[object]]:
        return partial(self._send, self._request(call), call)

    def bind_look_up(self, call: Call) -> Callable[[], Awaitable[object]]:
        return partial(self._send, self._request(call), call, is_look_up=True)

    def _request(self, call: Call) -> Request:
        # A query or a header has no null, so None there means "left out", as for a last cursor.
        args = {k: v for k, v in call.args.items() if v is not None or k not in self._omissible}
        return self._endpoint.request(self._validator.check(args))

    async def warm(self) -> None:
        await self._pool.warm(self._endpoint.address.origin)

    async def _send(self, request: Request, call: Call, is_look_up: bool = False) -> object:
        options = self._endpoint.options
        request_id = request_ids.new_id(self._endpoint, request, call)
        ids = {name.lower(): call.idempotency_key for name in options.key_headers}
        if (span := tracing.current.get()) is not None:
            ids["traceparent"] = span
        request = replace(request, headers=request.headers | ids | {REQUEST_ID: request_id})
        # Errors leave out the path and the query, which may hold a secret.
        what = f"{request.method} {self._endpoint.address.origin}"
        try:
            response = await self._pool.send(request, call.timeout_ms)
        except NotSent as error:
            raise NotApplied(f"{what} was not sent: {error}") from None
        except NoReply as error:
            raise ToolError(f"{what} got no answer: {error}") from None
        async with response:
            echoed = response.headers.getall(REQUEST_ID, ())
            if options.check_request_id and request_ids.is_for_another_request(request_id, echoed):
                raise ToolError(
                    f"{what}: the reply has another request's {REQUEST_ID}, and was discarded; "
                    "if this server shares replies on purpose, set check_request_id = false"
                )
            if is_look_up and response.status == 404:
                raise NotFound
            if 200 <= response.status < 300:
                result = await replies.read_result(response, call, options.credentials.secrets)
                if is_look_up and not response.content.total_bytes and request.method != "HEAD":
                    raise ToolError(f"{what}: an empty reply does not say whether it is there")
                return result
            words = await replies.read_error(response, call, options.credentials.secrets)
            raise replies.error_for_status(
                response.status, response.headers, f"{what}: {words}", call, options.not_applied
            )


def http_spec(
    name: str, profile: Mapping[str, Any], parameters: dict[str, Any], keyed: bool, **fields: Any
) -> ToolSpec:
    # ToolSpec refuses this too, but with advice that is meant for a Python function.
    if "order_id" in parameters["properties"] and not (keyed or profile["idempotent"]):
        raise ConfigError(
            "it takes order_id but is not idempotent; set keyed = true if the server honours "
            "Idempotency-Key, or idempotent = true if it is safe to run twice"
        )
    return make_spec(name, profile, parameters=parameters, keyed=keyed, warms=True, **fields)
