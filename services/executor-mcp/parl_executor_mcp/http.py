"""The transport to a server over streamable HTTP."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client

from parl_executor.declaring.auth import Credentials
from parl_executor_mcp.tables import ServerTable
from parl_executor_mcp.transport import Transport, current_exchange
from parl_infra.retry_after import retry_after_ms
from parl_schemas.errors import ConfigError, Unreachable

OWN_HEADERS = ("accept", "content-type", MCP_SESSION_ID, "mcp-protocol-version")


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


class Http(Transport):
    key = "url"
    is_remote = True

    def __init__(self, url: httpx2.URL, credentials: Credentials, connect_s: float) -> None:
        self._url = url.copy_merge_params(credentials.query) if credentials.query else url
        try:
            self._client = _Client(
                headers=credentials.headers,
                # The executor core applies time-outs and concurrency limits.
                timeout=httpx2.Timeout(None, connect=connect_s),
                # Servers close an idle connection after 5 s. A write sent just then is in doubt.
                limits=httpx2.Limits(max_connections=None, keepalive_expiry=1.5),
            )
        except (OSError, ImportError, ValueError, httpx2.InvalidURL) as error:
            # The error's text is left out, since it may quote a proxy's password.
            raise ConfigError(
                f"url: SSL_CERT_FILE or a *_PROXY variable can't be used ({type(error).__name__})"
            ) from None

    @asynccontextmanager
    async def open(self, on_lost: Callable[[], None]) -> AsyncIterator[tuple[Any, Any]]:
        async with (
            self._client,
            streamable_http_client(
                str(self._url),
                http_client=self._client,
                max_sse_event_size=None,  # The executor core applies max_result_bytes.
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
            return Unreachable(f"{server} answered HTTP {status}: {error_text(error)}")
        return Unreachable(f"{server}: {error_text(error)}")


def error_text(error: BaseException) -> str:
    """The SDK quotes an unparsable reply, truncated so that half of a secret may escape masking."""
    text = str(error)
    return "the answer is not valid MCP" if text.startswith("Failed to parse ") else text


def network_fault(error: BaseException) -> str:
    """Quotes only a failure to connect, as other errors may quote a header."""
    name = type(error).__name__
    return f"{name}: {error}" if isinstance(error, httpx2.ConnectError) and str(error) else name


class _Client(httpx2.AsyncClient):
    """Records what happens to each call's request in `current_exchange`."""

    last_status = 0

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        exchange = current_exchange.get()
        if request.method != "POST":
            return await super().send(request, **options)
        if exchange is None:  # The handshake.
            response = await super().send(request, **options)
            self.last_status = response.status_code
            return response
        if exchange.begun:
            # This is the call's cancellation, or an answer to the server. The SDK sends nothing
            # else until this request is done, so it must not hang.
            request.extensions["timeout"] = httpx2.Timeout(self.timeout.connect).as_dict()
            return await super().send(request, **options)
        exchange.begun = True
        request.extensions["timeout"] = httpx2.Timeout(None, connect=exchange.connect_s).as_dict()
        try:
            response = await super().send(request, **options)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            exchange.connect_error = error
            raise
        if response.status_code in (307, 308):  # The SDK follows these, within the origin.
            exchange.begun = False
            return response
        exchange.status = response.status_code
        exchange.is_json = "json" in response.headers.get("content-type", "").lower()
        exchange.had_session = MCP_SESSION_ID in request.headers
        exchange.retry_after_ms = retry_after_ms(response.headers)
        return response
