"""What an executor keeps for each tool: its gate, its breakers and its counters."""

from parl_executor.calls.attempts import attempt
from parl_executor.calls.meters import Meter
from parl_executor.limits.breaker import Breaker, Breakers
from parl_executor.limits.queues import PendingCall
from parl_executor.limits.scheduler import Permit, ToolGate
from parl_executor.tool import BadArguments
from parl_schemas.catalog import AppEntry
from parl_schemas.messages import Call
from parl_schemas.records import Failure, Result
from parl_schemas.settings import Settings


class ToolState:
    def __init__(self, gate: ToolGate, deps: list[str], settings: Settings) -> None:
        self.gate = gate
        self.spec = spec = gate.tool.spec
        self.deps = deps
        self.cached = spec.profile.cache_ttl_ms is not None
        self.is_plain = not (self.cached or deps or spec.profile.coalesce or gate.needs_store)
        self.has_safeguards = spec.safeguards is not None
        self.breakers = Breakers(spec.profile.error_rate, settings.breaker_open_ms)
        self.meter = Meter(self.breakers)
        self.probes: dict[PendingCall, Breaker] = {}
        self.warming = False

    def refusal(self, call: Call, entry: AppEntry) -> Result | None:
        """The result that sends a call back untried, if it lacks one of this tool's safeguards."""
        is_outdated = not call.has_safeguards_for(self.spec)
        needs_approval = isinstance(self.spec.profile.approval, str) and self._must_ask(call)
        if not (is_outdated or needs_approval):
            return None
        why = "has changed since the run began" if is_outdated else "needs approval for this call"
        result = call.failed(Failure.UNAVAILABLE, f"{call.tool} {why}")
        result.entry, result.needs_approval = entry.name, needs_approval or None
        return result

    def _must_ask(self, call: Call) -> bool:
        from parl_core.machine.approvals import ask_first  # Slow to import, and seldom needed.

        if call.is_undo or (call.care is not None and call.care.approval):
            return False
        try:
            return ask_first(self.spec, self.gate.tool.received(call))[0]
        except BadArguments:  # The attempt will say so, and call nothing.
            return False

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
