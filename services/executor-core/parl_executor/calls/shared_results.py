"""Sharing a result among identical reads: by coalescing those in flight, and by caching."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

from parl_executor.limits.queues import PendingCall
from parl_infra.ports import Store
from parl_infra.tasks import Tasks, now_ms
from parl_schemas.base import Versioned
from parl_schemas.codec import encode
from parl_schemas.messages import Call
from parl_schemas.records import Result
from parl_schemas.tools import ToolSpec
from parl_schemas.values import canonical_digest


def cache_key(call: Call) -> str:
    """The key covers the context too, since a tool may answer each user differently."""
    digest = canonical_digest([call.app, call.args, call.context, call.max_result_bytes])
    return f"tenant:{call.tenant}:cache:{call.tool}:{digest}"


class CacheEntry(Versioned):
    at: int
    size: int
    output: Any = None


class ResultCache:
    """Kept in the store, so the fleet shares it. While the store is down, every call misses."""

    def __init__(self, store: Store, stale_ms: int, tasks: Tasks) -> None:
        self._store = store
        self._stale_ms = stale_ms
        self._tasks = tasks
        self._unwritten: dict[str, bytes] = {}

    async def get(self, spec: ToolSpec, call: Call, *, stale: bool) -> Result | None:
        key, ttl_ms = cache_key(call), spec.profile.cache_ttl_ms or 0
        value = self._unwritten.get(key) or await self._store.get(key)
        if value is None:
            return None
        entry = CacheEntry.model_validate_json(value)
        is_fresh = now_ms() - entry.at < ttl_ms
        if not is_fresh and not stale:
            return None
        cached = "fresh" if is_fresh else "stale"
        return call.result(output=entry.output, size=entry.size, cached=cached)

    def put(self, spec: ToolSpec, call: Call, result: Result) -> None:
        async def write() -> None:
            await self._store.put(key, value, (spec.profile.cache_ttl_ms or 0) + self._stale_ms)
            if self._unwritten.get(key) is value:
                del self._unwritten[key]

        key = cache_key(call)
        value = encode(CacheEntry(at=now_ms(), size=result.size, output=result.output))
        self._unwritten[key] = value
        self._tasks.spawn(write())


class SingleFlight:
    """Identical calls that share one request. Any of them may be dropped without the others."""

    def __init__(self, first: PendingCall, on_done: Callable[[], object]) -> None:
        self.pending = PendingCall(first.call, self._fan_out, first.rank, None)
        self._on_done = on_done
        self._members: dict[PendingCall, None] = {}

    def join(self, pending: PendingCall) -> None:
        self._members[pending] = None
        pending.on_drop = self._forget
        pending.compact()

    def _forget(self, pending: PendingCall) -> None:
        del self._members[pending]
        if not self._members:
            self.pending.drop()

    def _fan_out(self, result: Result | None) -> None:
        self._on_done()
        if result is None:
            return
        for pending in self._members:
            fields = dict(result) | {"output": deepcopy(result.output)}
            call = pending.call
            fields |= {"request_id": call.request_id, "call": call.call, "attempt": call.attempt}
            pending.finish(Result(**fields))
