"""What an executor keeps for one tool, and a counted attempt at it."""

from parl_executor.calls.attempts import attempt
from parl_executor.calls.meters import Meter
from parl_executor.limits.breaker import Breaker, Breakers
from parl_executor.limits.gates import Lane, Pass
from parl_executor.limits.queues import Ticket
from parl_schemas.records import Result
from parl_schemas.settings import Settings


class Served:
    def __init__(self, lane: Lane, needs: list[str], settings: Settings) -> None:
        self.lane = lane
        self.spec = spec = lane.tool.spec
        self.needs = needs
        self.cached = spec.profile.cache_ttl_ms is not None
        self.plain = not (self.cached or needs or spec.profile.coalesce or lane.needs_store)
        self.care = spec.safeguards
        self.breakers = Breakers(spec.profile.error_rate, settings.breaker_open_ms)
        self.meter = Meter(self.breakers)
        self.probes: dict[Ticket, Breaker] = {}
        self.warming = False

    async def attempt(
        self, tickets: list[Ticket], places: Pass
    ) -> tuple[list[Result], bool | None]:
        meter, calls = self.meter, [ticket.call for ticket in tickets]
        meter.waiting -= len(calls)
        meter.running += len(calls)
        try:
            results, down = await attempt(self.lane.tool, calls, places.use)
        finally:
            meter.waiting += len(calls)
            meter.running -= len(calls)
        for result in results:
            meter.note(result)
        return results, down
