"""The `VectorSets` port on Redis. A vector can't expire, so a sorted set holds the expiry times."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from operator import attrgetter
from random import Random

from parl_infra.fleet import FleetConnection
from parl_infra.ports import Match, VectorEntry
from parl_infra.redis.store import RedisStore
from parl_infra.redis.views import Views
from parl_infra.similar.embedders import open_embedder
from parl_infra.similar.index import Index, remove_run
from parl_infra.similar.vectors import Vector, packed
from parl_infra.tasks import now_ms
from parl_infra.topic_copy import MAY_ERASE
from parl_schemas.codec import read_outcome
from parl_schemas.errors import ConfigError
from parl_schemas.outcomes import Outcome
from parl_schemas.sections.similar import LOCAL, LOCAL_SPACE
from parl_schemas.settings import Settings

# Both keys expire with their last entry, in case no process is left to sweep them.
_PUT = """
local name, vector, rank, expiry, attributes = unpack(ARGV)
local held = redis.call('VGETATTR', KEYS[1], name)
if held and cjson.decode(held).rank > tonumber(rank) then return end
redis.call('VADD', KEYS[1], 'FP32', vector, name, 'SETATTR', attributes)
redis.call('ZADD', KEYS[2], expiry, name)
local last = redis.call('ZRANGE', KEYS[2], -1, -1, 'WITHSCORES')[2]
for _, key in ipairs(KEYS) do redis.call('PEXPIREAT', key, last) end
"""
_NEAREST = """
local vector, count, now, effort, most = unpack(ARGV)
local how = redis.call('VCARD', KEYS[1]) <= tonumber(most) and {'TRUTH'} or {'EF', effort}
local near = redis.call('VSIM', KEYS[1], 'FP32', vector, 'WITHSCORES', 'COUNT', count,
                        'FILTER', '.expiry > ' .. now, unpack(how))
local found = {}
for i = 1, #near, 2 do
  found[#found + 1] = {near[i], near[i + 1], redis.call('VGETATTR', KEYS[1], near[i])}
end
return found
"""
_SWEEP = """
local names = redis.call('ZRANGE', KEYS[2], 0, ARGV[1], 'BYSCORE', 'LIMIT', 0, ARGV[2])
for _, name in ipairs(names) do
  redis.call('VREM', KEYS[1], name)
  redis.call('ZREM', KEYS[2], name)
end
return #names
"""
_REMOVE = "redis.call('VREM', KEYS[1], ARGV[1]) redis.call('ZREM', KEYS[2], ARGV[1])"
_SET_NAMES = "parl:shelves"
_BATCH = 16  # Small, because Redis serves no ledger write meanwhile.
_SEARCH_EF = 500  # HNSW's ef: the candidates that a search keeps while it walks the graph.
_MAX_SCANNED = 20_000  # Up to this size a search is exact, and takes some milliseconds.
_JITTER = 0.008  # Per dimension. It changes a cosine by about 0.005.


_expiry = attrgetter("expires_at")


def _jittered(vector: Vector, name: str) -> Vector:
    """Adds noise, because many runs are alike. Equal vectors link only to one another in Redis's
    HNSW graph, and a search that enters such a cluster never leaves it."""
    noise = Random(name)
    return [value + noise.uniform(-_JITTER, _JITTER) for value in vector]


class RedisVectorSets:
    def __init__(self, store: RedisStore) -> None:
        self._store = store

    def _keys(self, set_name: str) -> tuple[str, str]:
        return self._store.key(set_name, set_name), self._store.key(f"{set_name}:expiry", set_name)

    async def put(self, entries: list[VectorEntry]) -> None:
        for start in range(0, len(entries), _BATCH):
            some = entries[start : start + _BATCH]
            pipe = self._store.client.pipeline(transaction=False)
            for set_name, name, vector, rank, expiry, note in some:
                attributes = json.dumps({"v": 1, "rank": rank, "expiry": expiry, "note": note})
                values = (name, packed(_jittered(vector, name)), rank, expiry, attributes)
                pipe.eval(_PUT, 2, *self._keys(set_name), *values)
            expiries = {entry.set_name: entry.expires_at for entry in sorted(some, key=_expiry)}
            pipe.zadd(self._store.key(_SET_NAMES), expiries, gt=True)
            await self._store.fail_fast(pipe.execute())

    async def nearest(self, set_name: str, vector: Vector, count: int) -> list[Match]:
        store = self._store
        options = (packed(vector), count, now_ms(), max(count, _SEARCH_EF), _MAX_SCANNED)
        key, _ = self._keys(set_name)
        found = await store.fail_fast(store.client.eval(_NEAREST, 1, key, *options))
        return [  # Redis scores from 0, for opposites, to 1.
            Match(name.decode(), 2 * float(score) - 1, json.loads(attributes)["note"])
            for name, score, attributes in found
        ]

    async def remove(self, tenant: str, kind: str, name: str) -> None:
        store = self._store
        for listed in await store.fail_fast(store.client.zrange(store.key(_SET_NAMES), 0, -1)):
            set_name = listed.decode()
            if set_name.startswith(f"tenant:{tenant}:") and set_name.endswith(f":{kind}"):
                await store.fail_fast(store.client.eval(_REMOVE, 2, *self._keys(set_name), name))

    async def forget(self, erased: list[Outcome]) -> None:
        for bare in erased:
            await remove_run(self, bare)

    async def sweep(self) -> None:
        store, client, now = self._store, self._store.client, now_ms()
        for set_name in await store.fail_fast(client.zrange(store.key(_SET_NAMES), 0, -1)):
            keys = self._keys(set_name.decode())
            while await store.fail_fast(client.eval(_SWEEP, 2, *keys, now, _BATCH)) == _BATCH:
                pass
        await store.fail_fast(client.zremrangebyscore(store.key(_SET_NAMES), 0, now))


@asynccontextmanager
async def on_redis(settings: Settings, store: RedisStore) -> AsyncIterator[Index]:
    async def find_forgotten(runs: list[tuple[str, str]]) -> list[Outcome]:
        stored = await store.fail_fast(Views(store, settings.retention_ms).outcomes(runs))
        found = (read_outcome(data) for data in stored if data and MAY_ERASE in data)
        return [one for one in found if isinstance(one, Outcome) and one.forgotten]

    async with open_embedder(settings) as embedder:
        index = Index(settings, embedder, RedisVectorSets(store))
        index.find_forgotten = find_forgotten
        yield index


async def check(store: RedisStore) -> None:
    script = "return #redis.call('COMMAND', 'LIST', 'FILTERBY', 'PATTERN', 'vadd')"
    if not await store.fail_fast(store.client.eval(script, 0)):
        raise ConfigError(
            f"embedder needs vector sets, which Redis at {store.address} lacks; use Redis 8"
        )


async def search_fleet(fleet: FleetConnection, tenant: str, text: str, limit: int) -> list[str]:
    """Searches with the fleet's embedder. A client needs settings only for an endpoint."""
    settings, store, entry = fleet.settings, fleet.store, fleet.catalog.known.fleet
    space = entry and entry.embedder
    if space is None:
        raise ConfigError("runs are not indexed; give the orchestrators an embedder, such as local")
    if space == LOCAL_SPACE:
        settings = settings.model_copy(update={"embedder": LOCAL})
    if space != settings.embedder_space:
        raise ConfigError("to search, set embedder and embedder_url as the orchestrators have them")
    async with on_redis(settings, store) as index:
        return await index.search(tenant, text, limit)
