"""The OpenAPI document. Routes read their own bodies, so FastAPI must be told of their schemas."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel, TypeAdapter

from parl_gateway.parameters import DOT_SEGMENTS, KEY_HEADER, VERSION_HEADER

_REASONS = {
    401: "The token is missing or refused.",
    403: "The token lacks the scope, or the request is from a page on another origin.",
    404: "The tenant has no such run, agent or version.",
    408: "The body stopped coming.",
    409: "The request contradicts the state of what it names.",
    413: "The body is too large.",
    415: "The body has another media type.",
    422: "A parameter or the body is wrong.",
    429: "The gateway is full, or the tenant is over its quota. See Retry-After.",
    503: "Kafka, Redis or a service is unreachable, or the gateway is stopping.",
}


class Error(BaseModel):
    error: str


def error_responses(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Error, "description": _REASONS[status]} for status in statuses}


GUARD_ERRORS = error_responses(401, 403, 404, 422, 429, 503)
BODY_ERRORS = error_responses(408, 409, 413, 415)


def request_body(shape: Any, *, required: bool = True) -> dict[str, Any]:
    schema = TypeAdapter(shape).json_schema(ref_template="#/components/schemas/{model}")
    content = {"application/json": {"schema": schema}}
    return {"requestBody": {"required": required, "content": content}}


def _header(name: str, meaning: str, **limits: Any) -> dict[str, Any]:
    schema = {"type": "string", "pattern": "^[!-~]([ -~]{0,254}[!-~])?$", **limits}
    return {"name": name, "in": "header", "description": meaning, "schema": schema}


KEY_PARAMETER = _header(
    KEY_HEADER,
    "The run's request_id. The same request again attaches to that run.",
    **{"not": {"enum": DOT_SEGMENTS}},
)


def submit_operation(shape: Any) -> dict[str, Any]:
    """The request body and the headers of a route that starts a run."""
    headers = [KEY_PARAMETER, _header(VERSION_HEADER, "Pins an agent's version.")]
    return request_body(shape) | {"parameters": headers}


def build_document(app: FastAPI, authenticates: bool) -> dict[str, Any]:
    whole = get_openapi(title=app.title, version=version("parl-runtime"), routes=app.routes)
    components = whole["components"]
    for operation in (one for path in whole["paths"].values() for one in path.values()):
        for media in operation.get("requestBody", {}).get("content", {}).values():
            components["schemas"] |= media["schema"].pop("$defs", {})
        needs = operation.pop("security", None)
        if needs and authenticates:  # Any one of the scopes will do.
            operation["security"] = [{"token": [scope]} for scope in needs[0]["token"]] or needs
    if not authenticates:
        del components["securitySchemes"]
    return whole
