"""The connection to Redis, and the `Store` port on it."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from operator import gt
from typing import Any, TypeVar
from urllib.parse import urlsplit

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import (
    AuthenticationError,
    MasterDownError,
    NoPermissionError,
    ReadOnlyError,
    RedisClusterException,
    RedisError,
)

from parl_infra.ports import SwapResult
from parl_infra.redis import REDIS_DURABILITY
from parl_infra.redis.generations import CHECK, CREATED_AT_KEY, GENERATION_KEY, Generation, LogEnds
from parl_infra.redis.pipelines import Command, Pipelines
from parl_infra.tasks import Batcher
from parl_infra.telemetry.server_errors import REDIS_ERRORS, Access
from parl_schemas.errors import ConfigError, Unreachable
from parl_schemas.settings import Settings

log = logging.getLogger("parl")

T = TypeVar("T")

DEFAULT_URL = "redis://127.0.0.1:6379"
REDIS_FAILURES = (RedisError, RedisClusterException, OSError)

# The empty string stands for no value. The reply is 1 for a swap, to save sending the value back.
SWAP = """
local function swap(key, old, new, ttl_ms)
  local value = redis.call('GET', key) or ''
  if value ~= old then return value end
  if new == '' then redis.call('DEL', key)
  elseif new ~= value then redis.call('SET', key, new, 'PX', ttl_ms) end
  return 1
end
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
"""
# One script makes a whole batch, since each command and each reply costs both ends some CPU.
_SWAP_ALL = f"""{SWAP}
local replies = {{now}}
for i, key in ipairs(KEYS) do replies[i + 1] = swap(key, unpack(ARGV, 3 * i - 2, 3 * i)) end
return replies
"""
_NOTIFICATIONS = "parl:nudges"
_BEST_EFFORT_S = 1

_SET_FENCE = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('SET', KEYS[1], ARGV[2]) end"

Swap = tuple[str, bytes | None, bytes | None, int, bool]
Reply = tuple[bytes | None, int, Generation | None]  # What the key holds, and the store's time.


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
        self._fences = Batcher(self._fence_all)
        self._after_outage = 1  # There may have been an outage before this process began.
        self.log_ends: LogEnds | None = None
        """Reads the run log's end offsets. If set, this process fences each new generation."""
        self.down = False

    def _connect(self, url: str) -> Any:
        options = {"max_connections": 32, "timeout": None, **self._options}
        return Redis.from_pool(BlockingConnectionPool.from_url(url, **options))

    @cached_property
    def _pipelines(self) -> Pipelines:
        return Pipelines(self.client.connection_pool, self._note_outage)

    def _note_outage(self) -> None:
        self._after_outage = 1

    async def execute(self, commands: Sequence[Command]) -> list[Any]:
        """Runs the commands in one round trip. It is cheaper than a pipeline of `client`, but does
        not limit its connections, so it is for loops that batch their requests."""
        return await self._pipelines.execute(commands)

    def key(self, name: str, group: str | None = None) -> str:
        """The full Redis key. One script may use several keys of the same `group`.
        `store_generation` changes whenever a key that has a group may have been lost."""
        return self._prefix + name

    def keys_of_all_groups(self, name: str) -> list[str]:
        """Every full key that `key` can give for this name and some group."""
        return [shard + name for shard in self._shards()]

    async def close(self) -> None:
        for batcher in (self._swaps, self._gets, self._puts, self._fences):
            await batcher.cancel()
        if not self.is_cluster:
            await self._pipelines.disconnect()
        await self.client.aclose()

    async def retry_forever(self, work: Callable[[], Awaitable[T]], access: Access = "read") -> T:
        """Retries the work for as long as Redis is down. The work must be safe to repeat."""
        pause = 0.02
        while True:
            try:
                result = await work()
            except REDIS_FAILURES as error:
                await self.record_failure(error, access)
                if not self.down:
                    log.warning("Redis at %s failed; waiting for it: %r", self.address, error)
                self.down = True
                await asyncio.sleep(pause)
                pause = min(pause * 2, 0.25)
            else:
                self.down = False
                return result

    async def record_failure(self, error: Exception, access: Access) -> None:
        REDIS_ERRORS[access] += 1
        self._note_outage()
        if isinstance(error, ReadOnlyError | MasterDownError) and not self.is_cluster:
            # A primary that was demoted keeps its connections, though its name has moved on.
            with suppress(*REDIS_FAILURES):
                await self._pipelines.disconnect()
                await self.client.connection_pool.disconnect()

    async def fail_fast(self, work: Awaitable[T]) -> T:
        """Awaits the work, or raises a one-line `Unreachable` within the connect time-out."""
        try:
            async with asyncio.timeout(self._timeout_s):
                return await work
        except REDIS_FAILURES as error:
            await self.record_failure(error, "read")
            advice = (
                f" ({str(error) or 'no answer'}); check PARL_REDIS, or start one with `parl up`"
            )
            if any(isinstance(cause, AuthenticationError) for cause in (error, error.__cause__)):
                advice = ": it refused the login; check PARL_REDIS_PASSWORD"
            raise Unreachable(f"can't reach Redis at {self.address}{advice}") from error

    async def check(self) -> None:
        """Checks that Redis answers, and fences any loss before a write is dispatched."""
        if (await self.fail_fast(self.info("cluster"))).get("cluster_enabled"):
            url = self.address.replace("://", "+cluster://")
            raise ConfigError(f"Redis at {self.address} is a Cluster; set PARL_REDIS to {url}")
        await self._set_fences(await self.fail_fast(self._generations()))
        await self.check_fences()

    async def check_fences(self) -> None:
        """Resets any fence that is past the log's end. Such a fence belongs to a log that Kafka has
        lost, and would put new writes in doubt."""
        if self.log_ends is not None:
            generations, ends = await self.retry_forever(self._generations), await self.log_ends()
            stale = [one for one in generations if any(map(gt, one.fence or (), ends))]
            await asyncio.gather(*map(self._fences, stale))

    async def check_generation(self) -> None:
        """Fences a new generation. The sooner that happens, the fewer writes are in doubt."""
        await self._set_fences(await self.retry_forever(self._generations))

    def _shards(self) -> list[str]:
        """The key prefix of each shard. A shard can be lost while the others survive."""
        return [self._prefix]

    async def _generations(self) -> list[Generation]:
        pipe, shards = self.client.pipeline(transaction=False), self._shards()
        for shard in shards:
            pipe.eval(CHECK, 2, shard + GENERATION_KEY, shard + CREATED_AT_KEY, self._after_outage)
        values, self._after_outage = await pipe.execute(), 0
        return [Generation(s + GENERATION_KEY, v) for s, v in zip(shards, values, strict=True)]

    async def _set_fences(self, generations: list[Generation]) -> None:
        if self.log_ends is not None:
            await asyncio.gather(*(self._fences(one) for one in generations if one.lacks_fence))

    async def _fence_all(self, generations: list[Generation]) -> list[Generation]:
        """If two processes race to set a fence, each uses its own: both are late enough."""

        async def write() -> None:
            pipe = self.client.pipeline(transaction=False)
            for one in set(generations):
                pipe.eval(_SET_FENCE, 1, one.key, one.value, one.fenced(ends).value)
            await pipe.execute()

        assert self.log_ends is not None
        ends = await self.log_ends()
        await self.retry_forever(write, "write")
        return [one.fenced(ends) for one in generations]

    async def info(self, section: str) -> dict[str, Any]:
        """A section of INFO, which is empty if the user lacks permission."""
        try:
            return dict(await self.client.info(section))
        except NoPermissionError:
            return {}

    async def store_generation(self) -> str:
        """A suffix for marker keys. It changes whenever a Cluster node may have lost data, which
        invalidates the markers. One server loses its markers along with its data."""
        return ""

    async def read(self, *batches: list[str]) -> list[bytes | None]:
        """The values of all these keys. The batches are read in order."""
        keys = [key for batch in batches for key in batch]
        return await self.client.mget(keys) if keys else []

    async def durability_risks(self) -> list[str]:
        """The ways in which this Redis could lose a ledger entry."""
        return await self._config_differences(REDIS_DURABILITY)

    async def _config_differences(self, wanted: dict[str, str], **where: Any) -> list[str]:
        try:
            found = await self.client.config_get(*wanted, **where)
        except RedisError:
            return ["its settings can't be read (CONFIG GET was refused)"]
        return [f"{k} is {found.get(k)}, not {v}" for k, v in wanted.items() if found.get(k) != v]

    async def swap(
        self, key: str, old: bytes | None, new: bytes | None, ttl_ms: int, *, sync: bool = True
    ) -> SwapResult:
        value, now, generation = await self._swaps((key, old, new, ttl_ms, sync))
        if generation is None:
            return SwapResult(value, 0, now)
        if generation.lacks_fence and self.log_ends is not None:
            generation = await self._fences(generation)
        return SwapResult(value, generation.began_at, now, generation.fence)

    async def _swap_all(self, swaps: list[Swap]) -> list[Reply]:
        key, checks = self.key(GENERATION_KEY), any(swap[4] for swap in swaps)
        keys = [self.key(swap[0]) for swap in swaps]
        values: list[bytes | int] = []
        for _, old, new, ttl_ms, _ in swaps:
            values += (old or b"", new or b"", ttl_ms)

        async def attempt() -> list[Any]:
            swap_all: Command = ("EVAL", _SWAP_ALL, len(keys), *keys, *values)
            if not checks:
                return await self.execute([swap_all])
            # The check is last, so that it detects a loss that any of the swaps could have met.
            check, known = ("EVAL", CHECK, 2, key, self.key(CREATED_AT_KEY)), self._after_outage
            replies = await self.execute([swap_all, (*check, known)])
            if self._after_outage > known:  # The connection turned out to be broken.
                replies[1:] = await self.execute([(*check, 1)])
            return replies

        (now, *replies), *checked = await self.retry_forever(attempt)
        generation = None
        if checks:
            generation, self._after_outage = Generation(key, checked[0]), 0
        return [
            (swap[2] if reply == 1 else reply or None, now, generation if swap[4] else None)
            for swap, reply in zip(swaps, replies, strict=True)
        ]

    async def get(self, key: str) -> bytes | None:
        return await self._gets(self.key(key, key))

    async def put(self, key: str, value: bytes, ttl_ms: int) -> None:
        await self._puts((self.key(key, key), value, ttl_ms))

    async def _get_all(self, keys: list[str]) -> list[bytes | None]:
        return await self._best_effort(self.read(keys), "read") or [None] * len(keys)

    async def _put_all(self, puts: list[tuple[str, bytes, int]]) -> list[None]:
        commands = [("SET", key, value, "PX", ttl_ms) for key, value, ttl_ms in puts]
        await self._best_effort(self.execute(commands), "write")
        return [None] * len(puts)

    async def notify(self, key: str) -> None:
        sending = self.client.execute_command(self.publish, self.key(_NOTIFICATIONS), key)
        await self._best_effort(sending, "write")

    async def notifications(self) -> AsyncIterator[str | None]:
        while True:
            with suppress(*REDIS_FAILURES):
                async for message in self.listen(_NOTIFICATIONS):
                    yield None if message is None else message.decode()
            yield None
            await asyncio.sleep(0.25)

    async def listen(self, channel: str) -> AsyncGenerator[bytes | None, None]:
        """Yields the channel's messages, and None on subscribing: earlier ones were missed."""
        async with self._subscribed(self.key(channel)) as listener:
            while True:
                message = await listener.get_message(timeout=10)
                if message is None:
                    await listener.ping()  # Detects a connection that died silently.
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

    async def _best_effort(self, work: Awaitable[T], access: Access) -> T | None:
        try:
            async with asyncio.timeout(_BEST_EFFORT_S):
                return await work
        except REDIS_FAILURES as error:
            await self.record_failure(error, access)
        return None
