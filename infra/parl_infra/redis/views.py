"""Materialised views of runs in Redis: summaries, outcomes, tenants' lists and latencies.

Kafka holds the truth, and the orchestrators' recorder rebuilds these views from it.
"""

from collections import defaultdict
from itertools import chain
from typing import Any, NamedTuple

from parl_infra.latency import LONG_MS, SHORT_MS, SLOTS_PER_PERIOD, Count, rounded
from parl_infra.redis.store import RedisStore
from parl_infra.tasks import now_ms
from parl_schemas.codec import encode
from parl_schemas.limits import FOREVER_MS
from parl_schemas.outcomes import Status
from parl_schemas.summaries import Position, Selection, Summary

# Writes arrive twice and out of order, so only a higher revision replaces a value. If two
# amendments have the same revision, the first wins, and the second's writer sees that it lost.
_KEEP_NEWER = """
local function keep_newer(key, value, revision, expiry)
  if redis.call('SET', key, value, 'NX', 'PXAT', expiry) then return true end
  local held = string.match(redis.call('GETRANGE', key, 0, 40), '"revision":(%-?%d+)')
  if not held or tonumber(held) < tonumber(revision) or (held == revision and held + 0 <= 0) then
    redis.call('SET', key, value, 'PXAT', expiry)
  end
end
"""
_STORE_SUMMARIES = f"""{_KEEP_NEWER}
for i, key in ipairs(KEYS) do keep_newer(key, unpack(ARGV, 3 * i - 2, 3 * i)) end
"""
# The runs began in one long slot, ARGV[1]. KEYS[1] has the counts of its short slots, and KEYS[2]
# its own. A run is counted as its first outcome is stored, and so once, even in a rebuild.
_STORE_OUTCOMES = f"""{_KEEP_NEWER}
for i = 3, #KEYS do
  if keep_newer(KEYS[i], unpack(ARGV, 4 * i - 9, 4 * i - 7)) then
    local field = ARGV[4 * i - 6]
    redis.call('HINCRBY', KEYS[1], field, 1)
    redis.call('HINCRBY', KEYS[2], ARGV[1] .. string.match(field, ':.*'), 1)
  end
end
for i = 1, 2 do redis.call('PEXPIRE', KEYS[i], ARGV[2]) end
"""
# Adds runs to a list, KEYS[1], which is trimmed by when each run expires, as KEYS[2] has it.
_LIST_UNTIL_EXPIRY = """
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
_OLD = "old"  # Runs older than the retention, which are about to be trimmed from the main list.
_WAITING = "waiting"  # Live runs that have waited, and ended runs that need a person.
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

    def _extra_list_keys(self, tenant: str, name: str) -> list[str]:
        return [self._store.key(f"tenant:{tenant}:{name}{end}", tenant) for end in ("", "-expiry")]

    async def write(self, views: list[View]) -> None:
        pipe, now = self._store.client.pipeline(transaction=False), now_ms()
        kept = [
            (view, expiry)
            for view in views
            # A fast clock must not extend a run's life.
            if (expiry := min(view.summary.ended_at or now, now) + self._retention_ms) > now
        ]
        self._store_outcomes(pipe, kept)
        keys = [self.summary_key(view.summary.tenant, view.summary.request_id) for view, _ in kept]
        values = [(encode(view.summary), view.summary.revision, expiry) for view, expiry in kept]
        if self._store.is_cluster:
            for key, value in zip(keys, values, strict=True):
                pipe.eval(_STORE_SUMMARIES, 1, key, *value)
        else:
            pipe.eval(_STORE_SUMMARIES, len(keys), *keys, *chain(*values))
        self._add_to_lists(pipe, kept, now)
        await pipe.execute()

    def _store_outcomes(self, pipe: Any, views: list[tuple[View, int]]) -> None:
        groups: dict[tuple[str, int], list[tuple[Summary, bytes, int]]] = defaultdict(list)
        for (run, outcome), expiry in views:
            if outcome is not None:
                shard = self._store.key(run.tenant, run.request_id)
                groups[shard, run.created_at // LONG_MS].append((run, outcome, expiry))
        for (_, slot), group in groups.items():
            tenant, id = group[0][0].tenant, group[0][0].request_id
            names = (_counts_name(tenant, width, slot * LONG_MS) for width in (SHORT_MS, LONG_MS))
            keys = [self._store.key(name, id) for name in names]
            values: list[bytes | str | int] = [slot, self._retention_ms]
            for run, outcome, expiry in group:
                took_ms = rounded((run.ended_at or 0) - run.created_at)
                field = f"{run.created_at // SHORT_MS}:{run.depth}:{took_ms}"
                keys.append(self._outcome_key(tenant, run.request_id))
                values += (_OUTCOME % (run.revision, outcome), run.revision, expiry, field)
            pipe.eval(_STORE_OUTCOMES, len(keys), *keys, *values)

    def _add_to_lists(self, pipe: Any, views: list[tuple[View, int]], now: int) -> None:
        listed: dict[str, dict[str, int]] = defaultdict(dict)
        extra: dict[tuple[str, str], list[str | int]] = defaultdict(list)
        done: dict[str, list[str]] = defaultdict(list)
        for (run, _), expiry in views:
            tenant, id = run.tenant, run.request_id
            listed[tenant][id] = score = min(max(run.created_at, 0), FOREVER_MS)
            if run.created_at < expiry - 2 * self._retention_ms:
                extra[tenant, _OLD] += (id, score, expiry)
            if run.needs or run.status is Status.WAITING:
                extra[tenant, _WAITING] += (id, score, expiry)
            elif run.ended_at is not None:  # A live summary may be late, and so removes nothing.
                done[tenant].append(id)
        for tenant, scores in listed.items():
            pipe.zadd(self._list_key(tenant), scores)
            # The list is sorted by start time, but retention counts from a run's end.
            pipe.zremrangebyscore(self._list_key(tenant), 0, now - 2 * self._retention_ms)
            pipe.pexpire(self._list_key(tenant), self._retention_ms)
        for (tenant, name), runs in extra.items():
            lists = self._extra_list_keys(tenant, name)
            pipe.eval(_LIST_UNTIL_EXPIRY, 2, *lists, now, self._retention_ms, *runs)
        for tenant, ids in done.items():
            pipe.zrem(self._extra_list_keys(tenant, _WAITING)[0], *ids)

    async def latencies(self, tenant: str, width_ms: int, since: int, until: int) -> list[Count]:
        pipe, period_ms = (
            self._store.client.pipeline(transaction=False),
            width_ms * SLOTS_PER_PERIOD,
        )
        for at in range(since - since % period_ms, until, period_ms):
            for key in self._store.keys_of_all_groups(_counts_name(tenant, width_ms, at)):
                pipe.hgetall(key)
        counts = []
        for field, runs in chain(*map(dict.items, await pipe.execute())):
            slot, depth, took_ms = map(int, field.split(b":"))
            if since <= slot * width_ms < until:
                counts.append(Count(slot * width_ms, depth, took_ms, int(runs)))
        return counts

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

    async def recent(self, runs: Selection, after: Position | None, count: int) -> list[Position]:
        """A page of the runs, the latest first."""
        if runs.may_wait:
            lists = self._extra_list_keys(runs.tenant, _WAITING)[:1]
        else:
            lists = [self._list_key(runs.tenant), self._extra_list_keys(runs.tenant, _OLD)[0]]
        if runs.until is not None:
            after = min(after or _TOP, (runs.until, ""))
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


def _counts_name(tenant: str, width_ms: int, at: int) -> str:
    return f"tenant:{tenant}:latency:{width_ms}:{at // (width_ms * SLOTS_PER_PERIOD)}"
