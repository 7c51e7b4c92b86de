"""What an executor keeps for each tool: its gate, its breakers and its counters."""

from parl_executor.calls.attempts import attempt
from parl_executor.calls.meters import Meter
from parl_executor.limits.breaker import Breaker, Breakers
from parl_executor.limits.queues import PendingCall
from parl_executor.limits.scheduler import Permit, ToolGate
from parl_schemas.records import Result
from parl_schemas.settings import Settings


class ToolState:
    def __init__(self, gate: ToolGate, deps: list[str], settings: Settings) -> None:
        self.gate = gate
        self.spec = spec = gate.tool.spec
        self.deps = deps
        self.cached = spec.profile.cache_ttl_ms is not None
        self.is_plain = not (self.cached or deps or spec.profile.coalesce or gate.needs_store)
        self.care = spec.safeguards
        self.breakers = Breakers(spec.profile.error_rate, settings.breaker_open_ms)
        self.meter = Meter(self.breakers)
        self.probes: dict[PendingCall, Breaker] = {}
        self.warming = False

    async def attempt(
        self, batch: list[PendingCall], permit: Permit
    ) -> tuple[list[Result], bool | None]:
        meter, calls = self.meter, [pending.call for pending in batch]
        meter.waiting -= len(calls)
        meter.running += len(calls)
        try:
            results, down = await attempt(self.gate.tool, calls, permit.start_rate_period)
        finally:
            meter.waiting += len(calls)
            meter.running -= len(calls)
        for result in results:
            meter.record(result)
        return results, down
