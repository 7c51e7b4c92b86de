"""The connection to Redis, and the store on it."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import (
    AuthenticationError,
    NoPermissionError,
    RedisClusterException,
    RedisError,
)

from parl_infra.redis.errors import COUNTS, Access
from parl_infra.store import REDIS_DURABILITY, Swapped
from parl_infra.tasks import Batcher
from parl_schemas.errors import ConfigError, Unreachable
from parl_schemas.settings import Settings

log = logging.getLogger("parl")

T = TypeVar("T")

DEFAULT_URL = "redis://127.0.0.1:6379"
DOWN = (RedisError, RedisClusterException, OSError)

# The empty string stands for no value. The reply is 1 for a swap, to save sending the value back.
SWAP = """
local value = redis.call('GET', KEYS[1]) or ''
if value ~= ARGV[1] then return value end
if ARGV[2] == '' then redis.call('DEL', KEYS[1])
elseif ARGV[2] ~= value then redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end
return 1
"""
BORN = """
local born = redis.call('GET', KEYS[1])
if born then return born end
local time = redis.call('TIME')
born = time[1] .. string.format('%03d', math.floor(time[2] / 1000))
redis.call('SET', KEYS[1], born)
return born
"""

BORN_KEY = "parl:born"
_NUDGES = "parl:nudges"
_BRIEF_S = 1

Swap = tuple[str, bytes | None, bytes | None, int]


class RedisStore:
    """One server. `ClusterStore` overrides what differs when keys are on several."""

    is_cluster = False
    publish = "PUBLISH"

    def __init__(self, url: str, settings: Settings) -> None:
        parts = urlsplit(url)
        self.address = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()
        self._timeout_s = settings.connect_timeout_ms / 1000
        secret = settings.redis_password
        self._options: dict[str, Any] = {
            "password": secret and secret.get_secret_value().rstrip("\r\n"),
            "socket_connect_timeout": self._timeout_s,
            "socket_timeout": 30,
            "socket_keepalive": True,
            "retry": Retry(NoBackoff(), 1),  # Once: a pooled connection may predate a restart.
        }
        self.client: Any = self._connect(url)
        self._prefix = "" if settings.topic_prefix == "parl" else f"{settings.topic_prefix}:"
        self._swaps = Batcher(self._swap_all)
        self._gets = Batcher(self._get_all)
        self._puts = Batcher(self._put_all)
        self.down = False

    def _connect(self, url: str) -> Any:
        options = {"max_connections": 32, "timeout": None, **self._options}
        return Redis.from_pool(BlockingConnectionPool.from_url(url, **options))

    def key(self, name: str, group: str | None = None) -> str:
        """One script may use keys of the same `group`, and `era` covers every key that has one."""
        return self._prefix + name

    async def close(self) -> None:
        for batcher in (self._swaps, self._gets, self._puts):
            await batcher.cancel()
        await self.client.aclose()

    async def patiently(self, work: Callable[[], Awaitable[T]], access: Access = "read") -> T:
        """Do it, however long Redis is down. The work must be safe to repeat."""
        pause = 0.02
        while True:
            try:
                result = await work()
            except DOWN as error:
                COUNTS[access] += 1
                if not self.down:
                    log.warning("Redis at %s failed; waiting for it: %r", self.address, error)
                self.down = True
                await asyncio.sleep(pause)
                pause = min(pause * 2, 0.25)
            else:
                self.down = False
                return result

    async def promptly(self, work: Awaitable[T]) -> T:
        """Do it, or say in one line why not."""
        try:
            async with asyncio.timeout(self._timeout_s):
                return await work
        except DOWN as error:
            COUNTS["read"] += 1
            advice = (
                f" ({str(error) or 'no answer'}); check PARL_REDIS, or start one with `parl up`"
            )
            if any(isinstance(cause, AuthenticationError) for cause in (error, error.__cause__)):
                advice = ": it refused the login; check PARL_REDIS_PASSWORD"
            raise Unreachable(f"can't reach Redis at {self.address}{advice}") from error

    async def check(self) -> None:
        """That Redis is there. It also dates an empty store, before any write is dispatched."""
        if (await self.promptly(self.info("cluster"))).get("cluster_enabled"):
            url = self.address.replace("://", "+cluster://")
            raise ConfigError(f"Redis at {self.address} is a Cluster; set PARL_REDIS to {url}")
        await self.promptly(self.client.eval(BORN, 1, self.key(BORN_KEY)))

    async def info(self, section: str) -> dict[str, Any]:
        """Nothing, for a user who may not ask."""
        try:
            return dict(await self.client.info(section))
        except NoPermissionError:
            return {}

    async def era(self) -> str:
        """Ends the name of a key that vouches for others, and changes if they go without it."""
        return ""

    async def read(self, *batches: list[str]) -> list[bytes | None]:
        """The values of all these keys. No batch is read before the one ahead of it."""
        keys = [key for batch in batches for key in batch]
        return await self.client.mget(keys) if keys else []

    async def risks(self) -> list[str]:
        """The ways in which this Redis could lose a ledger entry."""
        return await self._unlike(REDIS_DURABILITY)

    async def _unlike(self, wanted: dict[str, str], **where: Any) -> list[str]:
        try:
            found = await self.client.config_get(*wanted, **where)
        except RedisError:
            return ["its settings can't be read (CONFIG GET was refused)"]
        return [f"{k} is {found.get(k)}, not {v}" for k, v in wanted.items() if found.get(k) != v]

    async def swap(
        self, key: str, old: bytes | None, new: bytes | None, ttl_ms: int, *, sync: bool = True
    ) -> Swapped:
        return await self._swaps((key, old, new, ttl_ms))

    async def _swap_all(self, swaps: list[Swap]) -> list[Swapped]:
        async def attempt() -> list[Any]:
            pipe = self.client.pipeline(transaction=False)
            for key, old, new, ttl_ms in swaps:
                pipe.eval(SWAP, 1, self.key(key), old or b"", new or b"", ttl_ms)
            pipe.time()
            # Last, so that it shows a loss that any of the swaps could have met.
            pipe.eval(BORN, 1, self.key(BORN_KEY))
            return list(await pipe.execute())

        *replies, (seconds, micros), born = await self.patiently(attempt)
        return [
            Swapped(
                swap[2] if reply == 1 else reply or None, int(born), seconds * 1000 + micros // 1000
            )
            for swap, reply in zip(swaps, replies, strict=True)
        ]

    async def get(self, key: str) -> bytes | None:
        return await self._gets(self.key(key, key))

    async def put(self, key: str, value: bytes, ttl_ms: int) -> None:
        await self._puts((self.key(key, key), value, ttl_ms))

    async def _get_all(self, keys: list[str]) -> list[bytes | None]:
        return await self._briefly(self.read(keys), "read") or [None] * len(keys)

    async def _put_all(self, puts: list[tuple[str, bytes, int]]) -> list[None]:
        pipe = self.client.pipeline(transaction=False)
        for key, value, ttl_ms in puts:
            pipe.set(key, value, px=ttl_ms)
        await self._briefly(pipe.execute(), "write")
        return [None] * len(puts)

    async def nudge(self, key: str) -> None:
        sending = self.client.execute_command(self.publish, self.key(_NUDGES), key)
        await self._briefly(sending, "write")

    async def nudges(self) -> AsyncIterator[str | None]:
        while True:
            with suppress(*DOWN):
                async for message in self.listen(_NUDGES):
                    yield None if message is None else message.decode()
            yield None
            await asyncio.sleep(0.25)

    async def listen(self, channel: str) -> AsyncGenerator[bytes | None, None]:
        """None means "subscribed": earlier messages were missed."""
        async with self._subscribed(self.key(channel)) as listener:
            while True:
                message = await listener.get_message(timeout=10)
                if message is None:
                    await listener.ping()  # Finds a connection that died without a word.
                elif message["type"] in ("subscribe", "ssubscribe"):
                    yield None
                elif message["type"] in ("message", "smessage"):
                    yield message["data"]
                elif message["type"] == "sunsubscribe":
                    raise ConnectionError("the channel has moved to another node")

    @asynccontextmanager
    async def _subscribed(self, channel: str) -> AsyncIterator[Any]:
        async with self.client.pubsub() as listener:
            await listener.subscribe(channel)
            yield listener

    async def _briefly(self, work: Awaitable[T], access: Access) -> T | None:
        with suppress(*DOWN):
            async with asyncio.timeout(_BRIEF_S):
                return await work
        COUNTS[access] += 1
        return None
