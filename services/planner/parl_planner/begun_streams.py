"""Markers of the requests whose stream has begun in the run's log.

A run reads only the first stream that answers a request. So when a dead planner's request is
delivered again, a second model call would be paid for and ignored. The run asks anew instead, after
`plan_silence_ms`. A marker that is missing costs only that call.
"""

from parl_infra.fleet import FleetConnection
from parl_infra.tasks import Tasks
from parl_schemas.messages import PlanRequest
from parl_schemas.records import RunRecord, Tokens

_TTL_MS = 600_000


class BegunStreams:
    def __init__(self, fleet: FleetConnection) -> None:
        self.tasks = Tasks(fleet.crash)
        self._fleet = fleet
        # After the retention, another run may take the request_id.
        self._ttl_ms = min(_TTL_MS, fleet.settings.retention_ms)

    def append(self, record: RunRecord) -> None:
        self._fleet.append(record)
        if isinstance(record, Tokens) and record.seq == 0 and record.end is None:
            self.tasks.spawn(self._mark(record))

    async def has(self, request: PlanRequest) -> bool:
        return await self._fleet.store.get(_key(request)) is not None

    async def _mark(self, first: Tokens) -> None:
        await self._fleet.flush()
        await self._fleet.store.put(_key(first), b"1", self._ttl_ms)


def _key(record: PlanRequest | Tokens) -> str:
    return f"tenant:{record.tenant}:streamed:{record.request_id}:{record.round}"
