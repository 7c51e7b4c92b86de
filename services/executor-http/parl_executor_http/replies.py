"""Reads a reply: the result of a call, or the words for its error."""

import asyncio
from contextlib import suppress

from aiohttp import ClientError, ClientResponse
from pydantic_core import from_json

from parl_executor.declaring.secrets import UNMISTAKABLE, Secrets
from parl_executor_http.endpoint import is_json
from parl_schemas.errors import BadOutput, ToolError
from parl_schemas.messages import Call

_ERROR_BYTES = 65_536
_ERROR_CHARS = 500
_ERROR_WAIT_S = 0.25


async def result(response: ClientResponse, call: Call, secrets: Secrets) -> object:
    """Of a 2xx."""
    if response.method == "HEAD":
        headers = {k.lower(): secrets.mask(v, UNMISTAKABLE) for k, v in response.headers.items()}
        return {name: value for name, value in headers.items() if name != "set-cookie"}
    body, limit = bytearray(), call.max_result_bytes
    try:
        await _read(response, body, limit)
    except (ClientError, OSError):
        # A call that may be repeated can still get its result. Another is known to be applied.
        kind = ToolError if call.repeatable else BadOutput
        raise kind(f"the reply ({response.status}) was cut short or is corrupt") from None
    if len(body) > limit:
        raise BadOutput(f"the reply is over the limit of {limit:,} bytes (max_result_bytes)")
    if not body:
        return None
    try:
        text = body.decode(response.charset or "utf-8").removeprefix("\ufeff")
    except (UnicodeError, LookupError):
        raise BadOutput(f"the reply is neither JSON nor text ({response.content_type})") from None
    # A link to the next page, for one, repeats a key that was sent in the query.
    text = secrets.mask(text, UNMISTAKABLE)
    says_json = is_json(response.content_type)
    if says_json or "Content-Type" not in response.headers:
        try:
            return from_json(text, allow_inf_nan=False)
        except ValueError as error:
            if says_json:
                raise BadOutput(f"the reply is not valid JSON: {error}") from None
    return text


async def complaint(response: ClientResponse, call: Call, secrets: Secrets) -> str:
    """The status and the start of the body, which often tells a planner what to correct."""
    body = bytearray()
    # The status is known. A body that stalls must not turn it into a time-out, and so a doubt.
    with suppress(ClientError, OSError):
        async with asyncio.timeout(min(_ERROR_WAIT_S, call.timeout_ms / 10_000)):
            await _read(response, body, _ERROR_BYTES)
    words = f"{response.status} {response.reason or ''}".strip()
    if response.status < 400 and (location := response.headers.get("Location")):
        words += f" to {location.partition('?')[0]}, and redirects are not followed"
    elif text := body.decode(errors="replace").strip():
        words += f": {text}"
    # Masked before it is cut, which could leave half of a secret.
    words = " ".join(secrets.mask(words).split())
    return words if len(words) <= _ERROR_CHARS else f"{words[:_ERROR_CHARS]}..."


async def _read(response: ClientResponse, body: bytearray, limit: int) -> None:
    """Stops one byte past the limit. aiohttp inflates a compressed body only as it is read."""
    while len(body) <= limit:
        if not (chunk := await response.content.read(min(65_536, limit + 1 - len(body)))):
            return
        body += chunk
