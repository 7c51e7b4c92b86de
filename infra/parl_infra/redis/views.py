"""Materialised views of runs in Redis: summaries, finished runs' outcomes, and tenants' lists.

Kafka holds the truth, and the orchestrators' recorder rebuilds these views from it.
"""

from collections import defaultdict
from typing import NamedTuple

from parl_infra.redis.store import RedisStore
from parl_infra.tasks import now_ms
from parl_schemas.codec import encode
from parl_schemas.limits import FOREVER_MS
from parl_schemas.summaries import Position, Summary

# Writes arrive twice and out of order, so only a higher revision replaces a value. If two
# amendments have the same revision, the first wins, and the second's writer sees that it lost.
_KEEP_NEWER = """
for i, key in ipairs(KEYS) do
  local value, revision, expiry = ARGV[3 * i - 2], ARGV[3 * i - 1], ARGV[3 * i]
  if not redis.call('SET', key, value, 'NX', 'PXAT', expiry) then
    local held = string.match(redis.call('GETRANGE', key, 0, 40), '"revision":(%-?%d+)')
    if not held or tonumber(held) < tonumber(revision) or (held == revision and held + 0 <= 0) then
      redis.call('SET', key, value, 'PXAT', expiry)
    end
  end
end
"""
# A run that is older than the retention is about to be trimmed from its tenant's list. So it goes
# on a second list, KEYS[1], which is trimmed by when each run expires, as KEYS[2] has it.
_LIST_OLD_RUNS = """
for i = 3, #ARGV, 3 do
  redis.call('ZADD', KEYS[1], ARGV[i + 1], ARGV[i])
  redis.call('ZADD', KEYS[2], ARGV[i + 2], ARGV[i])
end
for _, id in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], 0, ARGV[1], 'LIMIT', 0, 1000)) do
  redis.call('ZREM', KEYS[1], id)
  redis.call('ZREM', KEYS[2], id)
end
for _, key in ipairs(KEYS) do redis.call('PEXPIRE', key, ARGV[2]) end
"""
_TOP = (1 << 63, "")
_RECORD = b',"record":'
_OUTCOME = b'{"v":1,"revision":%d' + _RECORD + b"%s}"


class View(NamedTuple):
    summary: Summary
    outcome: bytes | None  # As on the outcomes topic, so perhaps a `Blob`.


class Views:
    def __init__(self, store: RedisStore, retention_ms: int) -> None:
        self._store = store
        self._retention_ms = retention_ms

    def _outcome_key(self, tenant: str, request_id: str) -> str:
        return self._store.key(f"tenant:{tenant}:outcome:{request_id}", request_id)

    def summary_key(self, tenant: str, request_id: str) -> str:
        return self._store.key(f"tenant:{tenant}:dag:{request_id}")

    def _list_key(self, tenant: str) -> str:
        return self._store.key(f"tenant:{tenant}:runs")

    def _old_list_keys(self, tenant: str) -> list[str]:
        return [
            self._store.key(f"tenant:{tenant}:{name}", tenant) for name in ("old", "old-expiry")
        ]

    async def write(self, views: list[View]) -> None:
        pipe, now = self._store.client.pipeline(transaction=False), now_ms()
        listed: dict[str, dict[str, int]] = defaultdict(dict)
        old: dict[str, list[str | int]] = defaultdict(list)
        keys: list[str] = []
        values: list[bytes | int] = []
        for summary, outcome in views:
            tenant, id, revision = summary.tenant, summary.request_id, summary.revision
            changed_at = min(summary.ended_at or now, now)  # A fast clock must not extend it.
            expiry = changed_at + self._retention_ms
            if expiry <= now:
                continue
            keys.append(self.summary_key(tenant, id))
            values += (encode(summary), revision, expiry)
            if outcome is not None:
                keys.append(self._outcome_key(tenant, id))
                values += (_OUTCOME % (revision, outcome), revision, expiry)
            listed[tenant][id] = min(max(summary.created_at, 0), FOREVER_MS)
            if summary.created_at < changed_at - self._retention_ms:
                old[tenant] += (id, listed[tenant][id], expiry)
        if self._store.is_cluster:
            for at, key in enumerate(keys):
                pipe.eval(_KEEP_NEWER, 1, key, *values[3 * at : 3 * at + 3])
        else:
            pipe.eval(_KEEP_NEWER, len(keys), *keys, *values)
        for tenant, scores in listed.items():
            pipe.zadd(self._list_key(tenant), scores)
            # The list is sorted by start time, but retention counts from a run's end.
            pipe.zremrangebyscore(self._list_key(tenant), 0, now - 2 * self._retention_ms)
            pipe.pexpire(self._list_key(tenant), self._retention_ms)
        for tenant, runs in old.items():
            lists = self._old_list_keys(tenant)
            pipe.eval(_LIST_OLD_RUNS, 2, *lists, now, self._retention_ms, *runs)
        await pipe.execute()

    async def outcomes(
        self, runs: list[tuple[str, str]], also: list[str] | None = None
    ) -> list[bytes | None]:
        """The outcome of each (tenant, request_id), then the values of the keys in `also`. Those
        keys are read before the outcomes."""
        first = [self._store.key(key, key) for key in also or ()]
        values = await self._store.read(first, [self._outcome_key(*run) for run in runs])
        stored = [value and value.partition(_RECORD)[2][:-1] for value in values[len(first) :]]
        return [*stored, *values[: len(first)]]

    async def summaries(self, tenant: str, ids: list[str]) -> list[Summary | None]:
        values = await self._store.read([self.summary_key(tenant, id) for id in ids])
        return [Summary.model_validate_json(value) if value else None for value in values]

    async def recent(self, tenant: str, after: Position | None, count: int) -> list[Position]:
        """A page of the tenant's runs, the latest first."""
        lists = (self._list_key(tenant), self._old_list_keys(tenant)[0])
        found = {place for key in lists for place in await self._page(key, after, count)}
        return sorted(found, reverse=True)[:count]

    async def _page(self, key: str, after: Position | None, count: int) -> list[Position]:
        found: list[Position] = []
        top, skipped = "+inf" if after is None else after[0], 0
        while len(found) < count:  # Runs of the cursor's own millisecond may fill a whole page.
            page = await self._store.client.zrevrangebyscore(
                key, top, "-inf", skipped, count, withscores=True
            )
            places = [(int(score), id.decode()) for id, score in page]
            found += [place for place in places if place < (found[-1] if found else after or _TOP)]
            skipped += count
            if len(page) < count:
                break
        return found[:count]
