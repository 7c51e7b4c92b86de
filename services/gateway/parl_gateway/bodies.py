"""Reading a request's body, within limits on its size, its depth and its pauses."""

import asyncio
import json
from collections import Counter
from typing import Any, NoReturn, TypeVar

from fastapi import Request
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from parl_gateway.errors import Refusal
from parl_schemas.errors import explain
from parl_schemas.limits import MAX_NESTING
from parl_schemas.values import BadValue, check_nesting

SILENCE_S = 30.0


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


WHOLE = BeforeValidator(_whole)  # To JSON Schema, 1.0 is an integer.
B = TypeVar("B", bound=Body)


def parse_body(shape: type[B], body: dict[str, Any], advice: str | None = None) -> B:
    try:
        return shape.model_validate(body)
    except ValidationError as error:
        raise Refusal(422, "; ".join(filter(None, [explain(error), advice]))) from None


async def read_object(request: Request, max_bytes: int, *, required: bool = True) -> dict[str, Any]:
    limit = "(max_body_bytes)"
    data = await read_bytes(request, ["application/json"], max_bytes, limit, required=required)
    body = _parse(data) if data or required else {}
    if not isinstance(body, dict):
        raise Refusal(422, "the body is not a JSON object")
    return body


async def read_bytes(
    request: Request, media_types: list[str], max_bytes: int, limit: str, *, required: bool
) -> bytes:
    """Reads the whole body. `limit` names the source of `max_bytes`, for the error message."""
    length = int(request.headers.get("content-length", 0))
    if required or length or "transfer-encoding" in request.headers:
        _check_type(request, media_types)
    too_large = f"the body is over the limit of {max_bytes:,} bytes {limit}"
    if length > max_bytes:
        raise Refusal(413, too_large)
    body = bytearray()
    try:
        async with asyncio.timeout(SILENCE_S) as silence:
            async for chunk in request.stream():  # A chunked body declares no length.
                body += chunk
                if len(body) > max_bytes:
                    raise Refusal(413, too_large)
                silence.reschedule(asyncio.get_running_loop().time() + SILENCE_S)
    except TimeoutError:
        raise Refusal(408, f"none of the body has come for {SILENCE_S:g} s") from None
    return bytes(body)


def _check_type(request: Request, wanted: list[str]) -> None:
    # A browser sends these types across origins only after a CORS preflight, which always fails.
    given = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if given not in wanted:
        other = f", not {given}" if given else ""
        raise Refusal(415, f"send the header Content-Type: {wanted[0]}{other}")
    if (coding := request.headers.get("content-encoding", "identity").lower()) != "identity":
        raise Refusal(415, f"send the body as it is, without Content-Encoding: {coding}")


def _parse(body: bytes) -> Any:
    try:
        value = json.loads(body, parse_constant=_no_constant, object_pairs_hook=_object)
        check_nesting(value, body)
    except (RecursionError, BadValue):
        raise Refusal(422, f"the body is nested more than {MAX_NESTING} levels deep") from None
    except UnicodeError:
        raise Refusal(422, "the body is not UTF-8 text; send it as UTF-8") from None
    except json.JSONDecodeError as error:
        raise Refusal(422, f"the body is not JSON: {error if body else 'it is empty'}") from None
    except ValueError:
        raise Refusal(422, "the body holds an integer of over 4,300 digits") from None
    return value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(whole := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise Refusal(422, f"the body has the key {key[:80]!r} more than once in one object")
    return whole


def _no_constant(name: str) -> NoReturn:
    raise Refusal(422, f"the body is not JSON: it holds {name}")
