"""Every refusal has one shape: a status, and `{"error": "one line"}`."""

from collections.abc import Mapping

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from parl_schemas.errors import ConfigError, Conflict, ParlError, UnknownAgent
from parl_schemas.values import printable

# Any other error of PARL's is the engine's own: it is unreachable, or has closed.
_STATUSES = {UnknownAgent: 404, Conflict: 409, ConfigError: 422}


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def refuse(status: int, message: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    # A message may quote the request, which can be long and needn't be valid Unicode.
    return JSONResponse({"error": printable(message)}, status, headers)


def add_handlers(app: FastAPI) -> None:
    @app.exception_handler(Refusal)
    async def own(request: Request, error: Refusal) -> JSONResponse:
        return refuse(error.status, str(error))

    @app.exception_handler(ParlError)
    async def of_the_engine(request: Request, error: ParlError) -> JSONResponse:
        statuses = (status for kind, status in _STATUSES.items() if isinstance(error, kind))
        return refuse(next(statuses, 503), str(error))

    @app.exception_handler(HTTPException)
    async def of_the_router(request: Request, error: HTTPException) -> JSONResponse:
        route = f"{request.method} {request.scope['path']}"
        message = f"there is no {route}; an agent is called with POST /agent"
        return refuse(error.status_code, message, error.headers)

    @app.exception_handler(ClientDisconnect)
    async def hung_up(request: Request, error: ClientDisconnect) -> JSONResponse:
        return refuse(499, "the caller hung up")  # Nobody reads it, but it spares the log a trace.

    @app.exception_handler(Exception)
    async def unforeseen(request: Request, error: Exception) -> JSONResponse:
        return refuse(500, "the gateway failed; its log has the cause")
