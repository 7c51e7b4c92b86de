"""One connection to a server, from the handshake until it closes.

Each connection has its own task. The SDK's contexts must be left by the task that entered them, and
a cancelled call must not take down a connection that other calls are waiting for.
"""

import asyncio
import logging
import math
from contextlib import suppress
from contextvars import Context
from importlib.metadata import version
from typing import Any

import anyio
from mcp import types
from mcp.client import Client, ClientSession
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from pydantic import ValidationError

from parl_executor_mcp.listing import list_tools
from parl_executor_mcp.tables import ServerTable
from parl_executor_mcp.transport import (
    STALE,
    Exchange,
    NotSent,
    Transport,
    current_exchange,
    in_connection,
)
from parl_schemas.errors import explain

log = logging.getLogger("parl")

_PING_S = 0.5
_CLOSE_TIMEOUT_S = 1.0
_SESSION_GONE = (404, 400)  # The specification has 404. Many servers answer 400.

Args = dict[str, Any]
Reply = types.CallToolResult | types.InputRequiredResult


class Connection:
    def __init__(self, transport: Transport, table: ServerTable) -> None:
        self.transport = transport
        self.tools: dict[str, types.Tool] = {}
        self.failure: Exception | None = None  # Why the connection could not be made.
        self.settled = asyncio.Event()  # Set once the connection is made, or has failed.
        self.retired = False  # The connection takes no more calls.
        self._session: ClientSession | None = None
        self._calls = 0
        self._sent = 0
        self._ended = asyncio.Event()
        self._scope = anyio.CancelScope(
            deadline=anyio.current_time() + table.start_timeout_ms / 1000
        )
        self.task = asyncio.create_task(self._run(table), context=Context())

    async def _run(self, table: ServerTable) -> None:
        in_connection.set(True)
        cause: BaseException = TimeoutError(
            f"no answer in {table.start_timeout_ms} ms (start_timeout_ms)"
        )
        try:
            with self._scope:
                async with Client(
                    self.transport.open(self.retire),
                    mode=table.protocol,
                    client_info=types.Implementation(name="parl", version=version("parl-runtime")),
                    cache=None,
                    validate_tool_results=False,  # A mismatch would look like a failed call.
                ) as client:
                    self.tools = await list_tools(client)
                    self._session = client.session
                    if not self._ended.is_set():
                        self._scope.deadline = math.inf
                    self.settled.set()
                    if self.retired:  # The connection was lost just after the listing.
                        self.close()
                    await self._ended.wait()
        except Exception as error:
            cause = _root_cause(error)
            log.debug("a connection to an MCP server ended with %s", type(cause).__name__)
        finally:
            self.retired = True
            if not self.settled.is_set():
                self.failure = self.transport.explain(cause)
                self.settled.set()

    def retire(self) -> None:
        """Closes once the calls in flight have their answers, which may show they never ran."""
        self.retired = True
        if self._session is not None and not self._calls:
            self.close()

    def close(self) -> None:
        """After this, `task` ends within a bounded time."""
        self.retired = True
        if not self._ended.is_set():
            self._ended.set()
            self._scope.deadline = anyio.current_time() + (_CLOSE_TIMEOUT_S if self._session else 0)

    async def call(self, name: str, args: Args, exchange: Exchange, is_write: bool) -> Reply:
        session = self._session
        self._calls += 1
        try:
            if session and not self.transport.is_remote and (is_write or not self._sent):
                await self._check_alive(session, min(_PING_S, exchange.connect_s))
            if session is None or self.retired:
                raise NotSent("the connection closed")
            token = current_exchange.set(exchange)
            self._sent += 1
            try:
                # Not `Client.call_tool`, which sends some calls again by itself.
                return await session.call_tool(name, args, allow_input_required=True)
            except MCPError as error:
                gone = exchange.had_session and exchange.status in _SESSION_GONE
                if gone or (exchange.status == 400 and error.code in STALE):
                    exchange.connection_is_stale = await _refuses_ping(session, exchange)
                raise
            finally:
                self._sent -= 1
                current_exchange.reset(token)
        finally:
            self._calls -= 1
            if self.retired:
                self.retire()

    async def _check_alive(self, session: ClientSession, seconds: float) -> None:
        """Pings first, since a call written to a dying process's pipe would be left in doubt.

        Any answer shows life, even an error. Silence proves nothing, as the server may be busy.
        """
        with suppress(MCPError, ValidationError, TimeoutError):
            try:
                async with asyncio.timeout(seconds):
                    await session.send_ping()
            except ConnectionClosedError:
                self.retire()


async def _refuses_ping(session: ClientSession, call: Exchange) -> bool:
    """Tells a stale session from a tool that ran and failed, which may have the same status."""
    ping = Exchange(call.connect_s)
    token = current_exchange.set(ping)
    try:
        with suppress(MCPError, ValidationError, TimeoutError):
            async with asyncio.timeout(call.connect_s):
                await session.send_ping()
    finally:
        current_exchange.reset(token)
    return ping.status == call.status


def _root_cause(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ValidationError):
        return ValueError(f"its answer is not valid MCP: {explain(error)}")
    return error
