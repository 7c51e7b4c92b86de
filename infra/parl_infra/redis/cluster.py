"""The store on a Redis Cluster, where one node can lose its keys while the others keep theirs.

A key whose loss matters is in one of 64 *shards*, by a hash tag. A shard is one slot, and has its
own generation. So a swap and that generation are read in one script.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import count
from typing import Any
from urllib.parse import urlsplit
from zlib import crc32

from redis.asyncio import Redis
from redis.asyncio.cluster import RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.exceptions import NoPermissionError

from parl_infra.redis import REDIS_DURABILITY
from parl_infra.redis.generations import CREATED_AT_KEY, GENERATION, GENERATION_KEY, Generation
from parl_infra.redis.pipelines import Command
from parl_infra.redis.store import SWAP, RedisStore, Reply, Swap
from parl_schemas.settings import Settings
from parl_schemas.values import digest

SHARDS = 64  # The count and the tags are part of the stored format.

_SWAP_IN_GENERATION = f"""{SWAP}{GENERATION}
local reply = swap(KEYS[1], unpack(ARGV, 1, 3))
return {{reply, now, ARGV[4] ~= '' and generation(KEYS[2], KEYS[3], ARGV[4]) or ''}}
"""


def _tags() -> list[str]:
    """A hash tag in each 64th of the slots, so that equal slot ranges get equal shares."""
    tags: dict[int, str] = {}
    numbers = count()
    while len(tags) < SHARDS:
        tag = f"{{{next(numbers)}}}"
        tags.setdefault(key_slot(tag.encode()) * SHARDS // REDIS_CLUSTER_HASH_SLOTS, tag)
    return [tags[shard] for shard in range(SHARDS)]


_TAGS = _tags()


def open_store(url: str, settings: Settings) -> RedisStore:
    kind = ClusterStore if urlsplit(url).scheme.endswith("+cluster") else RedisStore
    return kind(url, settings)


class ClusterStore(RedisStore):
    is_cluster = True
    publish = "SPUBLISH"  # PUBLISH would copy each reply to every node.

    def _connect(self, url: str) -> Any:
        self._url = urlsplit(url.replace("+cluster", "", 1))
        # The cluster's pool fails instead of waiting for a connection, so it is large. The given
        # node stays a startup node, because its name may outlive the nodes' addresses.
        options = {"max_connections": 1024, "dynamic_startup_nodes": False, **self._options}
        return RedisCluster.from_url(self._url.geturl(), **options)

    async def execute(self, commands: Sequence[Command]) -> list[Any]:
        """Keeps no order between nodes."""
        pipe = self.client.pipeline()
        for command in commands:
            pipe.execute_command(*command)
        return list(await pipe.execute())

    def key(self, name: str, group: str | None = None) -> str:
        tag = "" if group is None else _TAGS[crc32(group.encode()) % SHARDS]
        return self._prefix + tag + name

    def _shards(self) -> list[str]:
        return [self._prefix + tag for tag in _TAGS]

    async def check(self) -> None:
        await self.fail_fast(self._read_generation())
        await self._set_fences(await self.fail_fast(self._generations()))
        await self.check_fences()

    async def store_generation(self) -> str:
        return await self.retry_forever(self._read_generation)

    async def _read_generation(self) -> str:
        """Changes when a shard is emptied or a primary is replaced, but not in a reshard."""
        keys = [shard + CREATED_AT_KEY for shard in self._shards()]
        if None in (dates := await self.read(keys)):
            await self._generations()
            dates = await self.read(keys)
        primaries: list[str] = []
        with suppress(NoPermissionError):
            asking = (
                self.client.info("server", target_nodes=n) for n in self.client.get_primaries()
            )
            primaries = sorted(str(info.get("run_id")) for info in await asyncio.gather(*asking))
        return f":{digest([[int(date or 0) for date in dates], primaries])}"

    async def read(self, *batches: list[str]) -> list[bytes | None]:
        values: list[bytes | None] = []
        for batch in filter(None, batches):
            pipe = self.client.pipeline()
            for key in batch:
                pipe.get(key)
            values += await pipe.execute()
        return values

    async def durability_risks(self) -> list[str]:
        await self.client.initialize()
        return [
            f"on {node.name}, {risk}"
            for node in self.client.get_nodes()
            for risk in await self._config_differences(REDIS_DURABILITY, target_nodes=node)
        ]

    async def _swap_all(self, swaps: list[Swap]) -> list[Reply]:
        if self._after_outage:  # Check every shard for lost data before trusting any.
            await self.retry_forever(self._generations)

        async def attempt() -> list[Any]:
            pipe = self.client.pipeline()
            for key, old, new, ttl_ms, sync in swaps:
                keys = [self.key(name, key) for name in (key, GENERATION_KEY, CREATED_AT_KEY)]
                check = self._after_outage if sync else ""
                pipe.eval(_SWAP_IN_GENERATION, 3, *keys, old or b"", new or b"", ttl_ms, check)
            return list(await pipe.execute())

        return [
            (
                swap[2] if reply == 1 else reply or None,
                now,
                Generation(self.key(GENERATION_KEY, swap[0]), generation) if generation else None,
            )
            for swap, (reply, now, generation) in zip(
                swaps, await self.retry_forever(attempt), strict=True
            )
        ]

    @asynccontextmanager
    async def _subscribed(self, channel: str) -> AsyncIterator[Any]:
        await self.client.exists(channel)  # Refreshes the slot map, if the slot has moved.
        node = self.client.get_node_from_key(channel)
        login, at, _ = self._url.netloc.rpartition("@")
        host = f"[{node.host}]" if ":" in node.host else node.host
        url = self._url._replace(netloc=f"{login}{at}{host}:{node.port}").geturl()
        # A retry would connect again without subscribing again.
        options: dict[str, Any] = self._options | {"retry": Retry(NoBackoff(), 0)}
        async with Redis.from_url(url, **options) as client, client.pubsub() as listener:
            await listener.execute_command("SSUBSCRIBE", channel)
            yield listener
