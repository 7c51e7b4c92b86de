"""Reads an HTTP reply into a call's result, or into the error that its status means."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from aiohttp import ClientError, ClientResponse
from pydantic_core import from_json

from parl_executor.declaring.http_statuses import REJECTED, RETRY_LATER
from parl_executor.declaring.secrets import MIN_IN_RESULTS, Secrets
from parl_executor_http.endpoint import is_json
from parl_infra.retry_after import retry_after_ms
from parl_schemas.errors import BadOutput, NotApplied, PermanentError, Refused, ToolError
from parl_schemas.messages import Call

_ERROR_BYTES = 65_536
_ERROR_CHARS = 500
_ERROR_WAIT_S = 0.25


async def read_result(response: ClientResponse, call: Call, secrets: Secrets) -> object:
    if response.method == "HEAD":
        headers = {k.lower(): secrets.mask(v, MIN_IN_RESULTS) for k, v in response.headers.items()}
        return {name: value for name, value in headers.items() if name != "set-cookie"}
    body, limit = bytearray(), call.max_result_bytes
    try:
        await _read(response, body, limit)
    except (ClientError, OSError):
        # A repeatable call can still get its result. Any other call is known to be applied.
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
    # For example, a link to the next page repeats a key that was sent in the query.
    text = secrets.mask(text, MIN_IN_RESULTS)
    says_json = is_json(response.content_type)
    if says_json or "Content-Type" not in response.headers:
        try:
            return from_json(text, allow_inf_nan=False)
        except ValueError as error:
            if says_json:
                raise BadOutput(f"the reply is not valid JSON: {error}") from None
    return text


async def read_error(response: ClientResponse, call: Call, secrets: Secrets) -> str:
    """The status and the start of the body, which often tells a planner what to correct."""
    body = bytearray()
    # The status is known, so a stalled body must not cause a time-out and put a write in doubt.
    with suppress(ClientError, OSError):
        async with asyncio.timeout(min(_ERROR_WAIT_S, call.timeout_ms / 10_000)):
            await _read(response, body, _ERROR_BYTES)
    words = f"{response.status} {response.reason or ''}".strip()
    if response.status < 400 and (location := response.headers.get("Location")):
        words += f" to {location.partition('?')[0]}, and redirects are not followed"
    elif text := body.decode(errors="replace").strip():
        words += f": {text}"
    # Masked before truncating, which could leave half of a secret.
    words = " ".join(secrets.mask(words).split())
    return words if len(words) <= _ERROR_CHARS else f"{words[:_ERROR_CHARS]}..."


async def _read(response: ClientResponse, body: bytearray, limit: int) -> None:
    """Stops one byte past the limit. aiohttp inflates a compressed body only as it is read."""
    while len(body) <= limit:
        if not (chunk := await response.content.read(min(65_536, limit + 1 - len(body)))):
            return
        body += chunk


def error_for_status(
    status: int, headers: Mapping[str, str], message: str, call: Call, not_applied: tuple[int, ...]
) -> Exception:
    """The error's class says whether the call may have been applied, and whether to retry."""
    wait = retry_after_ms(headers)
    if status in not_applied or status in RETRY_LATER:
        return NotApplied(message, retry_after_ms=wait)
    # A read is never in doubt, so all that matters is whether another attempt could help.
    is_final = (status < 500 and status != 408) or status == 501
    if status not in REJECTED and (call.acts_as_write or not is_final):
        return ToolError(message, retry_after_ms=wait)
    if headers.get("Idempotent-Replayed", "").lower() == "true":
        # This answers an earlier attempt, so it settles that attempt's doubt. Refused would not.
        return PermanentError(message)
    if wait is not None:  # Some APIs spell their rate limit as 403.
        return NotApplied(message, retry_after_ms=wait)
    return Refused(message)
