"""A server across its restarts: one connection at a time, which all calls share."""

import asyncio
from collections.abc import Callable
from functools import partial

from mcp import types
from mcp.shared.exceptions import MCPError

from parl_executor.declaring.auth import Credentials
from parl_executor.declaring.tables import located
from parl_executor_mcp.connection import Args, Connection, Reply
from parl_executor_mcp.failures import classify
from parl_executor_mcp.http import OWN_HEADERS, Http, read_url
from parl_executor_mcp.stdio import Stdio, read_command
from parl_executor_mcp.tables import ServerTable
from parl_executor_mcp.transport import Exchange, NotSent, Transport
from parl_infra.tasks import wait_for_event
from parl_schemas.errors import NotApplied, Refused
from parl_schemas.settings import Settings
from parl_schemas.values import printable

_PAUSE_S = 0.1


class Server:
    def __init__(self, name: str, table: ServerTable, settings: Settings) -> None:
        self.name = name
        self.table = table
        self.where = f"{settings.where('mcp')}.{name}"
        credentials = Credentials(table.auth, table.headers, OWN_HEADERS)
        self.secrets = credentials.secrets
        self._connect_s = settings.connect_timeout_ms / 1000
        self._transport: Callable[[], Transport]
        if table.url is None:
            self._transport = partial(Stdio, name, read_command(table, self.secrets), self.secrets)
        else:
            self._transport = partial(Http, read_url(table), credentials, self._connect_s)
        self._current: Connection | None = None
        self._open: set[Connection] = set()
        self._down_since: float | None = None
        self._closed = False

    async def start(self) -> list[types.Tool]:
        with located(self.where):
            connection = self._connection()
        await connection.settled.wait()
        if (failure := connection.failure) is not None:
            cause = printable(" ".join(self.secrets.mask(str(failure)).split()))
            raise type(failure)(f"{self.where}: {connection.transport.key}: {cause}")
        return list(connection.tools.values())

    async def warm(self) -> None:
        if not self._closed:
            await self._connection().settled.wait()

    def close(self) -> list[asyncio.Task[None]]:
        """Returns the connections' tasks, for the caller to wait for."""
        self._closed = True
        for connection in self._open:
            connection.close()
        return [connection.task for connection in self._open]

    def _connection(self) -> Connection:
        if self._current is None or self._current.retired:
            self._current = made = Connection(self._transport(), self.table)
            self._open.add(made)
            made.task.add_done_callback(lambda _: self._open.discard(made))
        return self._current

    async def call(self, tool: str, args: Args, timeout_ms: int, is_write: bool) -> Reply:
        """Sends the call again only while it is certain that the tool has not run."""
        now = asyncio.get_running_loop().time
        # Half the time-out, because a write that times out is in doubt even if never sent.
        deadline = now() + timeout_ms / 2000
        tries = 0
        while not self._closed:
            connection = self._connection()
            if not connection.settled.is_set() and not await wait_for_event(
                connection.settled, deadline - now()
            ):
                raise NotApplied(f"MCP server {self.name} is still starting")
            tries += 1
            try:
                connect_s = min(self._connect_s, max(deadline - now(), timeout_ms / 10_000))
                return await self._send(connection, tool, args, Exchange(connect_s), is_write)
            except NotSent as not_sent:
                cause = str(not_sent)
            if connection.transport.is_remote:
                # The server may be restarting. Once it has had time for that, calls fail at once.
                self._down_since = self._down_since or now()
                worth_waiting = now() < self._down_since + self._connect_s
            else:
                worth_waiting = False  # Another process would most likely fail as this one did.
            if tries == 1 and connection.failure is None:
                continue  # The connection was stale, which says nothing about the server.
            if not worth_waiting or now() + _PAUSE_S > deadline:
                raise NotApplied(f"MCP server {self.name} is not available: {cause}")
            await asyncio.sleep(_PAUSE_S)
        raise NotApplied(f"MCP server {self.name} has been shut down")

    async def _send(
        self, connection: Connection, tool: str, args: Args, exchange: Exchange, write: bool
    ) -> Reply:
        if connection.failure is not None:
            raise NotSent(str(connection.failure))
        if tool not in connection.tools:
            raise Refused(f"MCP server {self.name} no longer has a tool named {tool}")
        try:
            reply = await connection.call(tool, args, exchange, write)
        except MCPError as error:
            failure = classify(error, exchange, write)
            # A server that now speaks an older protocol answers 400, with no standard error.
            if isinstance(failure, NotSent) or (
                exchange.status == 400 and error.code != types.INVALID_PARAMS
            ):
                connection.retire()
            if not isinstance(failure, NotSent):
                self._down_since = None
            raise failure from None
        self._down_since = None
        return reply
