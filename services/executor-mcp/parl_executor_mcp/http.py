"""A server that is reached over streamable HTTP."""

import re
import time
from base64 import b64encode
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from email.utils import parsedate_to_datetime
from typing import Any

import httpx2
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client

from parl_executor_mcp.secrets import Secrets
from parl_executor_mcp.tables import ServerTable
from parl_executor_mcp.transport import Transport, exchange
from parl_schemas.errors import ConfigError, Unreachable

_LONGEST_WAIT_S = 86_400


def read_url(table: ServerTable) -> httpx2.URL:
    try:
        url = httpx2.URL(table.url or "")
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host or not 0 <= (url.port or 0) < 65536:
        raise ConfigError("url: expected a URL such as http://127.0.0.1:8000/mcp")
    if url.userinfo:
        raise ConfigError("url: it can't hold a user or a password; give auth instead")
    return url


def read_headers(table: ServerTable, secrets: Secrets) -> dict[str, str]:
    given = [(f"headers.{name}", name, value) for name, value in table.headers.items()]
    for name, variable in table.auth.header.items():
        key = f"auth.header.{name}"
        given.append((key, name, secrets.read(key, variable).strip()))
    if table.auth.bearer is not None:
        token = secrets.read("auth.bearer", table.auth.bearer).strip()
        given.append(("auth.bearer", "Authorization", f"Bearer {token}"))
    if table.auth.basic is not None:
        pair = secrets.read("auth.basic", table.auth.basic).strip()
        if ":" not in pair:
            raise ConfigError('auth.basic: expected a colon, as in "$API_USER:$API_PASSWORD"')
        token = b64encode(pair.encode()).decode()
        secrets.keep(token, pair.partition(":")[2])
        given.append(("auth.basic", "Authorization", f"Basic {token}"))
    named = set()
    for key, name, value in given:
        if name.lower() in named:
            raise ConfigError(f"{key}: the header {name} is given twice")
        named.add(name.lower())
        # The HTTP client's own complaint would quote the value.
        if not re.fullmatch(r"[!#-'*+\-.\w^`|~]+", name, re.ASCII):
            raise ConfigError(f"{key}: that can't be the name of a header")
        if not (value.isascii() and value.isprintable()):
            raise ConfigError(f"{key}: a header's value must be one line of ASCII")
    return {name: value.strip() for _, name, value in given}


class Http(Transport):
    key = "url"
    is_remote = True

    def __init__(self, url: httpx2.URL, headers: dict[str, str], connect_s: float) -> None:
        self._url = url
        self._client = _Client(
            headers=headers,
            # The core times calls, and bounds how many there are.
            timeout=httpx2.Timeout(None, connect=connect_s),
            # Servers close an idle connection after 5 s, and a write sent just then is in doubt.
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=1.5),
        )

    @asynccontextmanager
    async def open(self, on_lost: Callable[[], None]) -> AsyncIterator[tuple[Any, Any]]:
        async with (
            self._client,
            streamable_http_client(
                str(self._url),
                http_client=self._client,
                max_sse_event_size=None,  # The core has max_result_bytes.
                keep_open_on_network_error=True,  # Or one failed call would end all the others.
            ) as streams,
        ):
            yield streams

    def explain(self, error: BaseException) -> Exception:
        # Without the path and the query, where some services put a key.
        server = f"{self._url.scheme}://{self._url.netloc.decode()}"
        status = self._client.last_status
        if isinstance(error.__cause__, httpx2.RequestError):
            return Unreachable(f"{server} can't be reached: {network_fault(error.__cause__)}")
        if status in (401, 403):
            return ConfigError(f"{server} answered HTTP {status}; check auth")
        if status in (404, 405):
            return Unreachable(f"{server} answered HTTP {status}; is the path that of its MCP API?")
        if status >= 400:
            return Unreachable(f"{server} answered HTTP {status}: {error}")
        return Unreachable(f"{server}: {error}")


def network_fault(error: BaseException) -> str:
    """Only a failure to connect is quoted, as the others may quote a header."""
    name = type(error).__name__
    return f"{name}: {error}" if isinstance(error, httpx2.ConnectError) and str(error) else name


class _Client(httpx2.AsyncClient):
    """Fills in the caller's `Exchange`."""

    last_status = 0

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        seen = exchange.get()
        if request.method != "POST":
            return await super().send(request, **options)
        if seen is None:  # The handshake.
            response = await super().send(request, **options)
            self.last_status = response.status_code
            return response
        if seen.begun:
            # Not the call, but its cancellation or an answer to the server. The SDK sends nothing
            # else until this one is through, so it must not hang.
            request.extensions["timeout"] = httpx2.Timeout(self.timeout.connect).as_dict()
            return await super().send(request, **options)
        seen.begun = True
        request.extensions["timeout"] = httpx2.Timeout(None, connect=seen.connect_s).as_dict()
        try:
            response = await super().send(request, **options)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            seen.unconnected = error
            raise
        if response.status_code in (307, 308):  # The SDK follows it, within the origin.
            seen.begun = False
            return response
        seen.status = response.status_code
        seen.had_session = MCP_SESSION_ID in request.headers
        seen.retry_after_ms = _retry_after_ms(response.headers.get("retry-after", ""))
        return response


def _retry_after_ms(header: str) -> int | None:
    try:
        seconds = (
            float(header)
            if header.isdecimal()
            else parsedate_to_datetime(header).timestamp() - time.time()
        )
    except (ValueError, OverflowError):
        return None
    return int(min(max(seconds, 0), _LONGEST_WAIT_S) * 1000)
