"""What routes take from a request's token, path and headers."""

from contextlib import suppress
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Depends, Header, Path, Request, Security
from fastapi.security import HTTPBearer, SecurityScopes
from pydantic import TypeAdapter, ValidationError

from parl_gateway.errors import Refusal
from parl_gateway.tokens import APPROVE, DEPLOY, FORGET, READ, SUBMIT, Caller
from parl_schemas.base import RequestId, Traceparent

KEY_HEADER = "Idempotency-Key"
VERSION_HEADER = "x-parl-version"
DOT_SEGMENTS = [".", ".."]  # Clients drop them from a path.

_REQUEST_ID: TypeAdapter[str] = TypeAdapter(RequestId)
_TRACEPARENT: TypeAdapter[str] = TypeAdapter(Traceparent)
_BEARER = HTTPBearer(bearerFormat="JWT", scheme_name="token", auto_error=False)


async def _allowed(
    request: Request, any_of: SecurityScopes, _: Annotated[Any, Depends(_BEARER)]
) -> Caller:
    caller: Caller = request.user  # The guard has verified the token.
    if any_of.scopes and caller.scopes.isdisjoint(any_of.scopes):
        challenge = {"WWW-Authenticate": 'Bearer error="insufficient_scope"'}
        raise Refusal(403, f"the token lacks the scope {' or '.join(any_of.scopes)}", challenge)
    return caller


Anyone = Annotated[Caller, Security(_allowed)]
Reader = Annotated[Caller, Security(_allowed, scopes=[READ])]
Submitter = Annotated[Caller, Security(_allowed, scopes=[SUBMIT])]
Approver = Annotated[Caller, Security(_allowed, scopes=[APPROVE])]
Canceller = Annotated[Caller, Security(_allowed, scopes=[SUBMIT, APPROVE])]
Responder = Canceller
Deployer = Annotated[Caller, Security(_allowed, scopes=[DEPLOY])]
Forgetter = Annotated[Caller, Security(_allowed, scopes=[FORGET])]
AgentReader = Annotated[Caller, Security(_allowed, scopes=[READ, DEPLOY])]


def unescaped(segment: str) -> str:
    try:
        return unquote(segment.encode("latin-1"), errors="strict")
    except UnicodeError:
        raise Refusal(404, "the path is not UTF-8 text") from None


async def _run_id(request_id: Annotated[str, Path(description="Percent-encoded.")]) -> str:
    try:
        return _REQUEST_ID.validate_python(unescaped(request_id))
    except ValidationError:
        raise Refusal(404, "no run can have that request_id") from None


async def _thread_id(thread: Annotated[str, Path(description="Percent-encoded.")]) -> str:
    try:
        return _REQUEST_ID.validate_python(unescaped(thread))
    except ValidationError:
        raise Refusal(404, "no thread can have that name") from None


def _text(name: str, value: str) -> str:
    if not value:
        raise Refusal(422, f"the header {name} is empty")
    try:
        # The server reads headers as Latin-1, but a key must name the same run in `parl show`.
        return value.encode("latin-1").decode()
    except UnicodeError:
        raise Refusal(422, f"the header {name} is not UTF-8 text") from None


async def _key(request: Request) -> str | None:
    if (key := request.headers.get(KEY_HEADER)) is None:
        return None
    if key in DOT_SEGMENTS:
        raise Refusal(422, f"the header {KEY_HEADER} names the run, and no URL can hold {key!r}")
    try:
        return _REQUEST_ID.validate_python(_text(KEY_HEADER, key))
    except ValidationError:
        rule = "up to 256 characters, and no control character"
        raise Refusal(422, f"the header {KEY_HEADER} names the run, so it has {rule}") from None


async def _version(request: Request) -> str | None:
    version = request.headers.get(VERSION_HEADER)
    return None if version is None else _text(VERSION_HEADER, version)


async def _traceparent(
    traceparent: Annotated[str, Header(description="The caller's span, in W3C's form.")] = "",
) -> str | None:
    with suppress(ValidationError):  # As W3C asks, a bad one is ignored, and so is an id of zeros.
        if all(int(id, 16) for id in _TRACEPARENT.validate_python(traceparent).split("-")[1:3]):
            return traceparent
    return None


RunId = Annotated[str, Depends(_run_id)]
ThreadName = Annotated[str, Depends(_thread_id)]
Key = Annotated[str | None, Depends(_key)]
Version = Annotated[str | None, Depends(_version)]
CallerSpan = Annotated[str | None, Depends(_traceparent)]
