"""A group's roster in Redis: its members, each of which listens on a channel of its own.

Redis ends a subscription as soon as its connection closes, so an entry whose channel has no
listener is *absent*. The entries form a ring, and a member looks only as far as the next one that
listens. So a look costs the same in a group of any size.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from redis.exceptions import ConnectionError as RedisConnectionError

from parl_infra.redis.store import RedisStore
from parl_infra.tasks import first_of

_TTL_MS = 86_400_000  # Living members put their entries back.
_PING_EVERY_S = 10  # Keeps a proxy from closing the connection as idle.

# With a first line like this one, a demoted primary refuses the script.
_COMMON = """#!lua flags=allow-oom
local roster, publish, count, own = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local function notify_all()
  for _, entry in ipairs(redis.call('ZRANGE', roster, 0, -1)) do
    redis.call(publish, roster .. ':' .. entry, '')
  end
end
"""
_REMOVE = f"{_COMMON} redis.call('ZREM', roster, unpack(ARGV, 3)) notify_all()"
_LOOK = f"""{_COMMON}
local function listens(entry) return redis.call('PUBSUB', count, roster .. ':' .. entry)[2] > 0 end
if not listens(own) then return false end
if not redis.call('ZSCORE', roster, own) then
  for _, entry in ipairs(ARGV[4] == '1' and redis.call('ZRANGE', roster, 0, -1) or {{}}) do
    if not listens(entry) then redis.call('ZREM', roster, entry) end
  end
  notify_all()
  redis.call('ZADD', roster, 0, own)
  redis.call('PEXPIRE', roster, {_TTL_MS})
end
local walked, entry = {{}}, own
repeat
  entry = redis.call('ZRANGE', roster, '(' .. entry, '+', 'BYLEX', 'LIMIT', 0, 1)[1]
    or redis.call('ZRANGE', roster, 0, 0)[1]
  table.insert(walked, entry)
until listens(entry)
return walked
"""


class Entry(NamedTuple):
    subscription: str  # Random, and new for each subscription.
    owner: str  # The name on the process's claims in the ledger, if it makes any.
    member_id: str  # Kafka's.

    def __str__(self) -> str:
        return ":".join(self)


class Roster:
    def __init__(self, store: RedisStore, group: str) -> None:
        self._store = store
        # The hash tag puts the roster and its channels on one node of a Cluster.
        self._key = store.key(f"parl:members:{{{group}}}")

    @asynccontextmanager
    async def subscribed(self, own: Entry) -> AsyncIterator[Any]:
        """The store's own subscriptions reconnect unseen, and this one's end must be seen."""
        client, is_cluster = self._store.client, self._store.is_cluster
        if is_cluster:
            await client.exists(self._key)  # Refreshes the slot map, if the slot has moved.
        server = client.get_node_from_key(self._key) if is_cluster else client.connection_pool
        connection = server.connection_class(**server.connection_kwargs)
        try:
            command = "SSUBSCRIBE" if is_cluster else "SUBSCRIBE"
            await connection.send_command(command, f"{self._key}:{own}")
            await connection.read_response(push_request=True)
            yield connection
        finally:
            await connection.disconnect(nowait=True)

    async def listen(self, connection: Any, on_change: Callable[[], None]) -> None:
        """Calls `on_change` when an entry comes or goes, and raises when the subscription ends."""

        async def read() -> None:
            while True:
                match await connection.read_response(push_request=True, disconnect_on_error=False):
                    case [b"message" | b"smessage", *_]:
                        on_change()
                    case [b"sunsubscribe", *_]:
                        raise RedisConnectionError("the channel has moved to another node")

        async def ping() -> None:
            while True:
                await asyncio.sleep(_PING_EVERY_S)
                await connection.send_command("PING")

        await first_of(read(), ping())

    async def look(self, own: Entry, *, drop_absent: bool = False) -> tuple[set[Entry], bool]:
        """Gives the absent entries that follow `own`, and whether another member listens. Adds
        `own` if it is missing, and with `drop_absent` first drops all the absent entries."""
        walked = await self._run(_LOOK, str(own), int(drop_absent))
        if not walked:
            raise RedisConnectionError("the server that answered lacks the subscription")
        *absent, listener = (Entry(*entry.decode().split(":", 2)) for entry in walked)
        return set(absent), listener != own

    async def remove(self, *entries: Entry) -> None:
        await self._run(_REMOVE, *map(str, entries))

    async def _run(self, script: str, *arguments: str | int) -> Any:
        store = self._store
        count = "SHARDNUMSUB" if store.is_cluster else "NUMSUB"
        return await store.client.eval(script, 1, self._key, store.publish, count, *arguments)
