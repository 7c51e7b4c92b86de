"""Sends lists of commands to one Redis server, for the loops that every run passes through.

redis-py's pool and pipeline cost several times the CPU of the round trip itself. This keeps its
connections, which know TLS and logins, and leaves out the rest.
"""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from hiredis import pack_command
from redis.exceptions import ConnectionError, ResponseError

Command = tuple[str | bytes | float, ...]
_pack: Callable[[Any], bytes] = pack_command  # Its stub allows only one word.


class Pipelines:
    """Has a connection for each caller at once, so callers must batch their requests."""

    def __init__(self, pool: Any, on_broken: Callable[[], None]) -> None:
        self._on_broken = on_broken
        self._pool = pool
        self._timeout_s = pool.connection_kwargs["socket_timeout"]
        self._idle: list[Any] = []

    async def execute(self, commands: Sequence[Command]) -> list[Any]:
        """The raw replies. If any is an error, raises the first once all the commands have run."""
        if not commands:
            return []
        data = b"".join(map(_pack, commands))
        connection = self._idle.pop() if self._idle else self._new_connection()
        try:
            was_connected = connection.is_connected
            try:
                replies = await self._round_trip(connection, data, len(commands))
            except ConnectionError:
                if not was_connected:
                    raise
                self._on_broken()  # An idle connection may predate a restart.
                replies = await self._round_trip(connection, data, len(commands))
        finally:
            self._idle.append(connection)
        for reply in replies:
            if isinstance(reply, ResponseError):
                raise reply
        return replies

    async def disconnect(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            await connection.disconnect(nowait=True)

    def _new_connection(self) -> Any:
        connection = self._pool.make_connection()
        connection.socket_timeout = None  # It would cost a task a send, and a timer a reply.
        return connection

    async def _round_trip(self, connection: Any, data: bytes, count: int) -> list[Any]:
        replies = []
        try:
            async with asyncio.timeout(self._timeout_s):
                await connection.send_packed_command(data, check_health=False)
                for _ in range(count):
                    try:
                        replies.append(await connection.read_response())
                    except ResponseError as error:
                        replies.append(error)
        except BaseException:
            # Otherwise the next caller would get the replies that are left.
            await connection.disconnect(nowait=True)
            raise
        return replies
