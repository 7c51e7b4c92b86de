"""Every refusal has one shape: a status, and `{"error": "one line"}`."""

import math
from collections.abc import Mapping

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Match

from parl_schemas.errors import (
    ConfigError,
    Conflict,
    OverQuota,
    ParlError,
    UnknownAgent,
    UnknownRun,
)
from parl_schemas.values import printable

# Any other ParlError gives 503: the engine is unreachable, or has closed.
_STATUSES = {UnknownAgent: 404, UnknownRun: 404, Conflict: 409, ConfigError: 422, OverQuota: 429}


class Refusal(Exception):
    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers


def refuse(status: int, message: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    if status in (429, 503):
        headers = {"Retry-After": "1", **(headers or {})}
    # A message may quote the request, which can be long and needn't be valid Unicode.
    return JSONResponse({"error": printable(message)}, status, headers)


def add_handlers(app: FastAPI) -> None:
    @app.exception_handler(Refusal)
    async def on_refusal(request: Request, error: Refusal) -> JSONResponse:
        return refuse(error.status, str(error), error.headers)

    @app.exception_handler(ParlError)
    async def on_engine_error(request: Request, error: ParlError) -> JSONResponse:
        statuses = (status for kind, status in _STATUSES.items() if isinstance(error, kind))
        wait_ms = error.retry_after_ms if isinstance(error, OverQuota) else 0
        headers = {"Retry-After": str(math.ceil(wait_ms / 1000))} if wait_ms else None
        return refuse(next(statuses, 503), str(error), headers)

    @app.exception_handler(RequestValidationError)
    async def on_bad_parameter(request: Request, error: RequestValidationError) -> JSONResponse:
        # `loc[2:]` names a member of a union. No parameter can be null, so that member is dropped.
        faults = (fault for fault in error.errors() if fault["type"] != "none_required")
        return refuse(422, "; ".join(f"{' '.join(f['loc'][:2])}: {f['msg']}" for f in faults))

    @app.exception_handler(HTTPException)
    async def on_unknown_route(request: Request, error: HTTPException) -> JSONResponse:
        route = f"{request.method} {request.scope['path']}"
        message = f"there is no {route}; /openapi.json lists the routes"
        allowed = [  # Starlette's own Allow header covers only the first route with this path.
            method
            for method in ("GET", "HEAD", "POST", "PUT", "DELETE")
            if any(
                r.matches({**request.scope, "method": method})[0] is Match.FULL for r in app.routes
            )
        ]
        headers = {"Allow": ", ".join(allowed)} if error.status_code == 405 else None
        return refuse(error.status_code, message, headers)

    @app.exception_handler(ClientDisconnect)
    async def on_disconnect(request: Request, error: ClientDisconnect) -> JSONResponse:
        return refuse(499, "the caller hung up")  # Unread, but it keeps a traceback out of the log.

    @app.exception_handler(Exception)
    async def on_crash(request: Request, error: Exception) -> JSONResponse:
        return refuse(500, "the gateway failed; its log has the cause")
