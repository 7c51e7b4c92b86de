"""The `Threads` port on a fleet. Turns are written to a topic, and read from its copy in Redis.

A thread has one partition, so a turn's place is the offset of its first record. The orchestrator
that owns the partition makes the copy, and moves a cursor in Redis. A reader reads the cursor
first, and so knows how much of the topic the copy shows.
"""

import asyncio
from functools import partial
from typing import Any

from parl_infra.fleet import FleetConnection
from parl_infra.kafka.cluster import partition_of
from parl_infra.ports import Place
from parl_infra.tasks import now_ms
from parl_schemas.base import run_key
from parl_schemas.codec import encode
from parl_schemas.errors import Unreachable
from parl_schemas.summaries import Position
from parl_schemas.threads import Turn

CURSOR = "parl:threads"

# The keys are the thread's order, its open turns, and this turn. An open turn never expires.
_WRITE = """
local id, place, revision, value, expiry, retention = unpack(ARGV)
local held = string.match(redis.call('GETRANGE', KEYS[3], 0, 40), '"revision":(%d+)')
if held or redis.call('ZSCORE', KEYS[2], id) then redis.call('ZADD', KEYS[1], 'LT', place, id)
else redis.call('ZADD', KEYS[1], place, id) end
redis.call('PEXPIRE', KEYS[1], retention)
if tonumber(revision) >= 0 then
  redis.call('ZREM', KEYS[2], id)
  if not held or tonumber(held) < tonumber(revision) then
    redis.call('SET', KEYS[3], value, 'PXAT', expiry)
  end
elseif not held then redis.call('ZADD', KEYS[2], 'LT', place, id) end
"""
_PLACE = """
local place = redis.call('ZSCORE', KEYS[2], ARGV[1])
if not place then
  return {redis.call('EXISTS', KEYS[3]) == 1 and redis.call('ZSCORE', KEYS[1], ARGV[1])}
end
return {place, redis.call('ZRANK', KEYS[2], ARGV[1]), redis.call('ZRANGE', KEYS[2], 0, 0)[1]}
"""
# Drops expired turns from the front. Their keys are undeclared, but in the same Cluster slot.
_ORDER = """
for _, id in ipairs(redis.call('ZRANGE', KEYS[1], 0, 999)) do
  if redis.call('ZSCORE', KEYS[2], id) or redis.call('EXISTS', KEYS[3] .. id) == 1 then break end
  redis.call('ZREM', KEYS[1], id)
end
return redis.call('ZUNION', 2, KEYS[1], KEYS[2], 'AGGREGATE', 'MIN', 'WITHSCORES')
"""


class FleetThreads:
    def __init__(self, fleet: FleetConnection) -> None:
        self._fleet = fleet

    @property
    def partitions(self) -> int:
        """The partition count that the fleet began with. Threads ignore `parl grow`, because a
        thread that moved to a new partition would have its offsets start again."""
        routing = self._fleet.catalog.known.routing
        assert routing is not None
        first = [*routing.earlier, routing.partitions][0]
        return min(first, self._fleet.cluster.partitions(self._fleet.topics.threads))

    def _partition(self, tenant: str, thread: str) -> int:
        return partition_of(run_key(tenant, thread).encode(), self.partitions)

    def _keys(self, tenant: str, thread: str, request_id: str) -> list[str]:
        name = f"tenant:{tenant}:thread:{len(thread)}:{thread}"  # A name may have colons itself.
        ends = ("order", "open", f"turn:{request_id}")
        return [self._fleet.store.key(f"{name}:{end}", name) for end in ends]

    def put(self, turn: Turn) -> None:
        key, partition = turn.thread.encode(), self._partition(turn.tenant, turn.thread)
        self._fleet.outbox.send(self._fleet.topics.threads, key, encode(turn), partition)

    async def flush(self) -> None:
        await self._fleet.flush()

    async def copy(self, records: list[tuple[int, Turn]]) -> None:
        """Writes these records of the topic, each with its offset, to Redis."""
        retention_ms = self._fleet.settings.turn_keep_ms
        pipe = self._fleet.store.client.pipeline(transaction=False)
        for offset, turn in records:
            expiry = min(turn.ended_at or now_ms(), now_ms()) + retention_ms
            values = (turn.request_id, offset, turn.revision, encode(turn), expiry, retention_ms)
            pipe.eval(_WRITE, 3, *self._keys(turn.tenant, turn.thread, turn.request_id), *values)
        await pipe.execute()

    async def _copied_to(self, tenant: str, thread: str) -> int:
        store = self._fleet.store
        key = f"{CURSOR}:{self._partition(tenant, thread)}{await store.store_generation()}"
        (cursor,) = await store.retry_forever(partial(store.read, [store.key(key, key)]))
        return int(cursor or 0)

    async def _run(self, script: str, tenant: str, thread: str, request_id: str = "") -> Any:
        store, keys = self._fleet.store, self._keys(tenant, thread, request_id)
        return await store.retry_forever(partial(store.client.eval, script, 3, *keys, request_id))

    async def place(self, turn: Turn) -> Place | None:
        copied_to = await self._copied_to(turn.tenant, turn.thread)
        place, *queue = await self._run(_PLACE, turn.tenant, turn.thread, turn.request_id)
        if not place or float(place) >= copied_to:
            return None
        if not queue:
            return Place(0, has_ended=True)
        return Place(queue[0], queue[1].decode() if queue[0] else None)

    async def catch_up(self, tenant: str, thread: str) -> None:
        fleet, partition = self._fleet, self._partition(tenant, thread)
        end = (await fleet.cluster.end_offsets(fleet.topics.threads, [partition]))[partition]
        await fleet.store.fail_fast(fleet.store.read([self._keys(tenant, thread, "")[2]]))
        try:
            async with asyncio.timeout(fleet.settings.takeover_s):
                while await self._copied_to(tenant, thread) < end:
                    await asyncio.sleep(0.01)
        except TimeoutError:
            cause = "Redis is being rebuilt, or no orchestrator is running"
            raise Unreachable(f"the thread can't be read yet: {cause}") from None

    async def order(self, tenant: str, thread: str) -> list[Position]:
        found = await self._run(_ORDER, tenant, thread)
        return [(int(float(n)), id.decode()) for id, n in zip(found[::2], found[1::2], strict=True)]

    async def ended_turns(self, tenant: str, thread: str, ids: list[str]) -> list[Turn | None]:
        store, keys = self._fleet.store, [self._keys(tenant, thread, id)[2] for id in ids]
        values = await store.retry_forever(partial(store.read, keys))
        return [Turn.model_validate_json(value) if value else None for value in values]
