"""Reading a request's JSON, within limits on its size and depth."""

import json
from typing import Any, NoReturn

from fastapi import Request

from parl_gateway.errors import Refusal
from parl_schemas.limits import MAX_NESTING
from parl_schemas.values import BadValue, check_nesting


async def read_json(request: Request, max_bytes: int) -> Any:
    _check_type(request)
    return _parse(await _read(request, max_bytes))


def _check_type(request: Request) -> None:
    # A browser sends this type to another origin only with that origin's leave, never given here.
    given = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if given != "application/json":
        other = f", not {given}" if given else ""
        raise Refusal(415, f"send the header Content-Type: application/json{other}")
    if (coding := request.headers.get("content-encoding", "identity").lower()) != "identity":
        raise Refusal(415, f"send the body as it is, without Content-Encoding: {coding}")


async def _read(request: Request, max_bytes: int) -> bytes:
    too_large = f"the body is over the limit of {max_bytes:,} bytes (max_body_bytes)"
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise Refusal(413, too_large)
    body = bytearray()
    async for chunk in request.stream():  # A chunked body declares no length.
        body += chunk
        if len(body) > max_bytes:
            raise Refusal(413, too_large)
    return bytes(body)


def _parse(body: bytes) -> Any:
    try:
        value = json.loads(body, parse_constant=_no_constant)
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


def _no_constant(name: str) -> NoReturn:
    raise Refusal(422, f"the body is not JSON: it holds {name}")
