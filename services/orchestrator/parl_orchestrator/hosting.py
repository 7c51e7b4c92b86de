"""What both hosts do for the machine: run it safely, time it, and revoke its writes."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from parl_core.machine import Machine
from parl_core.machine.commands import Command, SetTimer
from parl_infra.ledger import Ledger
from parl_infra.tasks import Tasks
from parl_infra.telemetry import logs
from parl_orchestrator import spans
from parl_orchestrator.forecast import Forecast
from parl_orchestrator.metrics import RUN_METRICS
from parl_schemas.base import run_key
from parl_schemas.catalog import RULES
from parl_schemas.messages import Call, Warm
from parl_schemas.outcomes import Outcome
from parl_schemas.records import Cancel, Result, RunRecord, Timer
from parl_schemas.values import printable

log = logging.getLogger("parl")


class Chores:
    def __init__(
        self,
        append: Callable[[RunRecord], None],
        warm: Callable[[Warm], None],
        ledger: Ledger,
        tasks: Tasks,
        flush: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """`flush` waits until executors can see what has been sent to them."""
        self.forecast = Forecast(warm)
        self.inherited: set[str] = set()  # The live runs that an earlier owner began.
        self._append = append
        self._ledger = ledger
        self._tasks = tasks
        self._flush = flush
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._revoking: set[tuple[str, int]] = set()

    def apply(self, machine: Machine, record: RunRecord, offset: int, at: int) -> list[Command]:
        """A fault in the machine fails one run. Raised, it would come back on every replay."""
        try:
            if type(record) is Result:
                self.forecast.observe(machine, record)
            return machine.apply(record, offset, at)
        except Exception as error:
            with logs.about(record):
                log.exception("run %s: the machine failed on a %s record", record.key, record.type)
            if not isinstance(record, Cancel):
                cause = printable(f"internal error: {error!r}", 300)
                self._append(
                    Cancel(request_id=record.request_id, tenant=record.tenant, error=cause)
                )
            return []

    def ended(self, outcome: Outcome) -> None:
        """Once for each run, as its outcome is published."""
        inherited = bool(self.inherited) and outcome.key in self.inherited
        if inherited:
            self.inherited.remove(outcome.key)
        RUN_METRICS.ended(outcome, inherited)
        if outcome.traceparent is not None or logs.structured:
            spans.ended(outcome)

    def set_timer(self, wake: SetTimer) -> None:
        key = run_key(wake.tenant, wake.request_id)
        self.clear_timer(key)
        self._timers[key] = asyncio.get_running_loop().call_later(
            max(wake.delay_ms, 0) / 1000, self._fire, key, wake
        )

    def _fire(self, key: str, wake: SetTimer) -> None:
        del self._timers[key]
        self._append(Timer(request_id=wake.request_id, tenant=wake.tenant, at=wake.at, rules=RULES))

    def clear_timer(self, key: str) -> None:
        if (timer := self._timers.pop(key, None)) is not None:
            timer.cancel()

    def clear_timers(self) -> None:
        self.forecast.clear()
        for key in list(self._timers):
            self.clear_timer(key)

    def revoke(self, call: Call) -> None:
        async def work() -> None:
            if self._flush is not None:  # Its withdrawal outlives a store that forgets the revoke.
                await self._flush()
            self._append(await self._ledger.revoke(call))
            self._revoking.remove(name)

        name = (call.ledger_key, call.attempt)
        if name not in self._revoking:
            self._revoking.add(name)
            self._tasks.spawn(work())
