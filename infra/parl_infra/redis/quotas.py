"""The `Quotas` port on Redis, shared by a fleet's clients."""

import time

from parl_infra import quotas
from parl_infra.redis.pipelines import Command
from parl_infra.redis.store import RedisStore
from parl_infra.redis.views import Views
from parl_infra.tasks import Batcher
from parl_schemas.tenants import Policy

# Gives 0 to admit, -1 if there is no place, or else the ms to wait. A resubmitted run is not
# counted twice: it has a view or, until that is written, the admission marker KEYS[3].
_ADMIT = """
local id, most, gap, ahead = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
if redis.call('ZSCORE', KEYS[1], id) or redis.call('EXISTS', KEYS[3]) > 0 then return 0 end
if most > 0 and redis.call('ZCARD', KEYS[1]) >= most then return -1 end
local time = redis.call('TIME')
local now = time[1] * 1000 + time[2] / 1000
if gap > 0 then
  local due = math.max(tonumber(string.sub(redis.call('GET', KEYS[2]) or 'v1:0', 4)), now)
  if due - now > ahead + 0.01 then return math.ceil(due - now - ahead) end
  local expiry = string.format('%d', due + gap - now + 1000)
  redis.call('SET', KEYS[2], string.format('v1:%.3f', due + gap), 'PX', expiry)
end
if most > 0 then redis.call('ZADD', KEYS[1], math.floor(now), id) end
redis.call('SET', KEYS[3], 'v1', 'PX', ARGV[5])
return 0
"""
_PER_ROUND_TRIP = 1000
_SAMPLE = 200
_LEAK_CHECK_EVERY_S = 1


class RedisQuotas:
    def __init__(self, store: RedisStore, views: Views) -> None:
        self._store = store
        self._views = views
        self._next_leak_check: dict[str, float] = {}
        # Unbatched, a flood of submits would time out waiting for connections, as if in an outage.
        self._requests = Batcher(self._admit_all)

    async def admit(self, tenant: str, request_id: str, policy: Policy) -> None:
        store = self._store
        mark = f"tenant:{tenant}:admitted:{request_id}"
        names = (quotas.places_key(tenant), quotas.rate_key(tenant), mark)
        keys = [store.key(name, tenant) for name in names]
        values = (request_id, policy.max_runs or 0, *quotas.gcra_ms(policy), quotas.UNCLAIMED_MS)
        while verdict := await self._requests(((tenant, request_id), (*keys, *values))):
            if verdict > 0:
                raise quotas.rate_error(tenant, policy, verdict)
            if not await store.fail_fast(self._free_leaked(tenant, keys[0])):
                raise quotas.max_runs_error(tenant, policy)

    async def _admit_all(self, requests: list[tuple[tuple[str, str], Command]]) -> list[int]:
        verdicts: list[int] = []
        for start in range(0, len(requests), _PER_ROUND_TRIP):
            store, some = self._store, requests[start : start + _PER_ROUND_TRIP]
            known = await store.fail_fast(self._views.exist([run for run, _ in some]))
            commands = [
                ("EVAL", _ADMIT, 3, *arguments)
                for is_known, (_, arguments) in zip(known, some, strict=True)
                if not is_known
            ]
            replies = iter(await store.fail_fast(store.execute(commands)))
            verdicts += [0 if is_known else next(replies) for is_known in known]
        return verdicts

    async def _free_leaked(self, tenant: str, key: str) -> bool:
        """Frees a sample of the places that crashes have leaked. Gives whether it found any."""
        if time.monotonic() < self._next_leak_check.get(tenant, 0):
            return False
        self._next_leak_check[tenant] = time.monotonic() + _LEAK_CHECK_EVERY_S
        client = self._store.client
        found = await client.execute_command("ZRANDMEMBER", key, _SAMPLE)
        if not (ids := [id.decode() for id in found or ()]):
            return False
        taken_at = await client.zmscore(key, ids)
        seconds = await client.eval("return redis.call('TIME')[1]", 1, key)  # The key's own node.
        lapsed = int(seconds) * 1000 - quotas.UNCLAIMED_MS
        runs = await self._views.summaries(tenant, ids)
        free = [
            id
            for id, at, run in zip(ids, taken_at, runs, strict=True)
            if (run.ended_at is not None if run else (at or 0) < lapsed)
        ]
        return bool(free and await client.zrem(key, *free))
