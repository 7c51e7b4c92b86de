"""One result for identical reads: those in flight together, and those that come later."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

from parl_executor.limits.queues import Ticket
from parl_infra.ports import Store
from parl_infra.tasks import Tasks, now_ms
from parl_schemas.base import Versioned
from parl_schemas.codec import encode
from parl_schemas.messages import Call
from parl_schemas.records import Result
from parl_schemas.tools import ToolSpec
from parl_schemas.values import canonical_digest


def identity(spec: ToolSpec, call: Call) -> str:
    """Context counts too, since a tool may answer each user differently."""
    digest = canonical_digest([call.app, call.args, call.context, call.max_result_bytes])
    return f"tenant:{call.tenant}:cache:{spec.name}:{digest}"


class Kept(Versioned):
    at: int
    size: int
    output: Any = None


class Cache:
    """In the store, so that the fleet shares it. While the store is down, every call misses."""

    def __init__(self, store: Store, stale_ms: int, tasks: Tasks) -> None:
        self._store = store
        self._stale_ms = stale_ms
        self._tasks = tasks
        self._unwritten: dict[str, bytes] = {}

    async def find(self, spec: ToolSpec, call: Call, *, stale: bool) -> Result | None:
        key, ttl_ms = identity(spec, call), spec.profile.cache_ttl_ms or 0
        value = self._unwritten.get(key) or await self._store.get(key)
        if value is None:
            return None
        kept = Kept.model_validate_json(value)
        fresh = now_ms() - kept.at < ttl_ms
        if not fresh and not stale:
            return None
        return call.result(output=kept.output, size=kept.size, cached="fresh" if fresh else "stale")

    def keep(self, spec: ToolSpec, call: Call, result: Result) -> None:
        async def write() -> None:
            await self._store.put(key, value, (spec.profile.cache_ttl_ms or 0) + self._stale_ms)
            if self._unwritten.get(key) is value:
                del self._unwritten[key]

        key = identity(spec, call)
        value = encode(Kept(at=now_ms(), size=result.size, output=result.output))
        self._unwritten[key] = value
        self._tasks.spawn(write())


class Flight:
    """Calls that share a request. It has its own ticket, so that any of them may be dropped."""

    def __init__(self, first: Ticket, landed: Callable[[], object]) -> None:
        self.ticket = Ticket(first.call, self._land, first.rank, None)
        self._landed = landed
        self._members: dict[Ticket, None] = {}

    def join(self, ticket: Ticket) -> None:
        self._members[ticket] = None
        ticket.flight = self
        ticket.shelve()

    def forget(self, ticket: Ticket) -> None:
        del self._members[ticket]
        if not self._members:
            self.ticket.drop()

    def _land(self, result: Result | None) -> None:
        self._landed()
        for ticket in self._members if result is not None else ():
            assert result is not None
            fields = dict(result) | {"output": deepcopy(result.output)}
            call = ticket.call
            fields |= {"request_id": call.request_id, "call": call.call, "attempt": call.attempt}
            ticket.finish(Result(**fields))
