"""Materialised views of runs in Redis: summaries, outcomes, tenants' lists and latencies.

Kafka holds the truth, and the orchestrators' recorder rebuilds these views from it.

Most ended runs have no stored summary, which would take more room than their compressed outcome. A
reader makes the summary from the outcome instead. Such a run may still have a summary from when it
was live, if that was written late, so a reader trusts a live summary only if there is no outcome.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from parl_infra.latency import LONG_MS, SHORT_MS, SLOTS_PER_PERIOD, Count, rounded
from parl_infra.redis.pipelines import Command
from parl_infra.redis.store import RedisStore
from parl_infra.redis.stored_outcomes import StoredOutcomes
from parl_infra.tasks import now_ms
from parl_schemas.codec import Unreadable, encode, read_outcome
from parl_schemas.limits import FOREVER_MS
from parl_schemas.outcomes import Outcome, Status
from parl_schemas.summaries import Position, Selection, Summary, has_doubt, summarize

# Writes arrive twice and out of order, so only a higher revision replaces a value. If two
# amendments have the same revision, the first wins, and the second's writer sees that it lost.
_KEEP_NEWER = """
local function keep_newer(key, value, revision, expiry)
  if redis.call('SET', key, value, 'NX', 'PXAT', expiry) then return true end
  local head = redis.call('GETRANGE', key, 0, 40)
  local held = string.match(head, '"revision":(%-?%d+)')
  local is_uncounted = string.sub(head, 1, 7) == '{"v":1,' and string.sub(value, 1, 7) ~= '{"v":1,'
  if not held or tonumber(held) < tonumber(revision)
      or (held == revision and (held + 0 <= 0 or is_uncounted)) then
    redis.call('SET', key, value, 'PXAT', expiry)
    return is_uncounted
  end
end
"""
_STORE_SUMMARIES = f"""{_KEEP_NEWER}
for i, key in ipairs(KEYS) do keep_newer(key, unpack(ARGV, 3 * i - 2, 3 * i)) end
"""
# Those of live runs, and those of format 1, which say less than their outcomes.
_DROP_UNAMENDED_SUMMARIES = """
for _, key in ipairs(KEYS) do
  if string.find(redis.call('GETRANGE', key, 0, 40), '"revision":[%-0]') then
    redis.call('DEL', key)
  end
end
"""
# The runs began in one long slot, ARGV[1]. KEYS[1] has the counts of its short slots, and KEYS[2]
# its own. A run is counted as its first outcome is stored, and so once, even in a rebuild.
# Format 1 counted none, so such a run is counted as its outcome is replaced.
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
_MAX_SUMMARIZED_BYTES = 8192  # A list of runs would be slow if it had to read larger outcomes.


class View(NamedTuple):
    """What is to be stored of a run."""

    tenant: str
    request_id: str
    revision: int
    created_at: int
    ended_at: int | None
    depth: int
    waits: bool
    summary: bytes | None
    outcome: bytes | None  # As on the outcomes topic, so perhaps a `Blob`.

    @classmethod
    def of_summary(cls, run: Summary, outcome: bytes | None = None) -> "View":
        waits = bool(run.needs) or run.status is Status.WAITING
        head = (run.tenant, run.request_id, run.revision, run.created_at, run.ended_at, run.depth)
        return cls(*head, waits, encode(run), outcome)

    @classmethod
    def of_outcome(cls, run: Outcome, data: bytes) -> "View":
        """An amended run has a summary, so that an erased one can't be given a late, live one."""
        is_large = len(data) > _MAX_SUMMARIZED_BYTES or b'"blob"' in data
        if is_large or run.revision or run.ended_at is None:
            return cls.of_summary(summarize(run), data)
        head = (run.tenant, run.request_id, 0, run.created_at, run.ended_at, run.depth)
        return cls(*head, has_doubt(run, data), None, data)


_Kept = list[tuple[View, int]]  # With when each expires.


class Views:
    def __init__(self, store: RedisStore, retention_ms: int) -> None:
        self._store = store
        self._retention_ms = retention_ms
        self._stored = StoredOutcomes()

    def _outcome_key(self, tenant: str, request_id: str) -> str:
        return self._store.key(f"tenant:{tenant}:outcome:{request_id}", request_id)

    def _summary_key(self, tenant: str, request_id: str) -> str:
        return self._store.key(f"tenant:{tenant}:dag:{request_id}")

    def _list_key(self, tenant: str) -> str:
        return self._store.key(f"tenant:{tenant}:runs")

    def _extra_list_keys(self, tenant: str, name: str) -> list[str]:
        return [self._store.key(f"tenant:{tenant}:{name}{end}", tenant) for end in ("", "-expiry")]

    async def write(self, views: list[View]) -> None:
        now = now_ms()
        kept = [
            (view, expiry)
            for view in views
            # A fast clock must not extend a run's life.
            if (expiry := min(view.ended_at or now, now) + self._retention_ms) > now
        ]
        commands = [*self._store_outcomes(kept), *self._store_summaries(kept)]
        if self._store.is_cluster:  # A run must not lose its summary before it has its outcome.
            await self._store.execute(commands)
            commands = []
        commands += (*self._drop_summaries(kept), *self._add_to_lists(kept, now))
        await self._store.execute(commands)

    def _store_outcomes(self, views: _Kept) -> Iterator[Command]:
        groups: dict[tuple[str, int], list[tuple[View, bytes, int]]] = defaultdict(list)
        for run, expiry in views:
            if run.outcome is not None:
                shard = self._store.key(run.tenant, run.request_id)
                groups[shard, run.created_at // LONG_MS].append((run, run.outcome, expiry))
        for (_, slot), group in groups.items():
            tenant, id = group[0][0].tenant, group[0][0].request_id
            names = (_counts_name(tenant, width, slot * LONG_MS) for width in (SHORT_MS, LONG_MS))
            keys = [self._store.key(name, id) for name in names]
            values: list[bytes | str | int] = [slot, self._retention_ms]
            for run, outcome, expiry in group:
                took_ms = rounded((run.ended_at or 0) - run.created_at)
                field = f"{run.created_at // SHORT_MS}:{run.depth}:{took_ms}"
                keys.append(self._outcome_key(tenant, run.request_id))
                values += (self._stored.value(outcome, run.revision), run.revision, expiry, field)
            yield ("EVAL", _STORE_OUTCOMES, len(keys), *keys, *values)

    def _store_summaries(self, views: _Kept) -> list[Command]:
        keys, values = [], []
        for run, expiry in views:
            if run.summary is not None:
                keys.append(self._summary_key(run.tenant, run.request_id))
                values.append((run.summary, run.revision, expiry))
        return self._for_each_key(_STORE_SUMMARIES, keys, values)

    def _drop_summaries(self, views: _Kept) -> list[Command]:
        keys = [self._summary_key(r.tenant, r.request_id) for r, _ in views if r.summary is None]
        return self._for_each_key(_DROP_UNAMENDED_SUMMARIES, keys, [()] * len(keys))

    def _for_each_key(
        self, script: str, keys: list[str], values: Sequence[Command]
    ) -> list[Command]:
        if self._store.is_cluster:
            return [("EVAL", script, 1, key, *own) for key, own in zip(keys, values, strict=True)]
        return [("EVAL", script, len(keys), *keys, *chain(*values))] if keys else []

    def _add_to_lists(self, views: _Kept, now: int) -> Iterator[Command]:
        listed: dict[str, list[str | int]] = defaultdict(list)
        extra: dict[tuple[str, str], list[str | int]] = defaultdict(list)
        done: dict[str, list[str]] = defaultdict(list)
        for run, expiry in views:
            tenant, id = run.tenant, run.request_id
            score = min(max(run.created_at, 0), FOREVER_MS)
            listed[tenant] += (score, id)
            if run.created_at < expiry - 2 * self._retention_ms:
                extra[tenant, _OLD] += (id, score, expiry)
            if run.waits:
                extra[tenant, _WAITING] += (id, score, expiry)
            elif run.ended_at is not None:  # A live summary may be late, and so removes nothing.
                done[tenant].append(id)
        for tenant, scores in listed.items():
            key = self._list_key(tenant)
            yield ("ZADD", key, *scores)
            # The list is sorted by start time, but retention counts from a run's end.
            yield ("ZREMRANGEBYSCORE", key, 0, now - 2 * self._retention_ms)
            yield ("PEXPIRE", key, self._retention_ms)
        for (tenant, name), runs in extra.items():
            lists = self._extra_list_keys(tenant, name)
            yield ("EVAL", _LIST_UNTIL_EXPIRY, 2, *lists, now, self._retention_ms, *runs)
        for tenant, ids in done.items():
            yield ("ZREM", self._extra_list_keys(tenant, _WAITING)[0], *ids)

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
        stored = [value and self._stored.record(value) for value in values[len(first) :]]
        return [*stored, *values[: len(first)]]

    async def exist(self, runs: list[tuple[str, str]]) -> list[bool]:
        """Whether each (tenant, request_id) has a summary or an outcome."""
        values = await self._store.read(
            [self._summary_key(*run) for run in runs], [self._outcome_key(*run) for run in runs]
        )
        return [any(pair) for pair in zip(values, values[len(runs) :], strict=False)]

    async def summaries(self, tenant: str, ids: list[str]) -> list[Summary | None]:
        values = await self._store.read([self._summary_key(tenant, id) for id in ids])
        found = [Summary.model_validate_json(value) if value else None for value in values]
        may_have_ended = [n for n, run in enumerate(found) if run is None or run.ended_at is None]
        records = await self.outcomes([(tenant, ids[n]) for n in may_have_ended])
        for n, record in zip(may_have_ended, records, strict=True):
            # A `Blob`'s summary is stored, and is on its way.
            with suppress(Unreadable):
                if record is not None and isinstance(outcome := read_outcome(record), Outcome):
                    found[n] = summarize(outcome)
        return found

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
