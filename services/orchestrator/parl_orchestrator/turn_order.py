"""The host's part in threads: it lets a turn begin once the turns before it have ended."""

import asyncio

from parl_core.machine import Machine
from parl_core.machine.commands import AwaitThread, CloseTurn
from parl_core.machine.state import Phase
from parl_infra.threads import watch_place
from parl_orchestrator.ports import Ports
from parl_schemas.base import run_key
from parl_schemas.outcomes import ErrorCode, Outcome
from parl_schemas.records import Cancel, NextTurn, ThreadReady
from parl_schemas.threads import Turn

_FIRST_REMINDER_S, _LAST_REMINDER_S = 1, 30
_LOOK_UP_EVERY_S = 0.05
_ID_TAKEN = "its thread already has a turn with this request_id, whose run has expired; use another"


class TurnOrder:
    def __init__(self, machine: Machine, ports: Ports) -> None:
        self._machine = machine
        self._ports = ports
        self._waiting: set[str] = set()

    def end(self, outcome: Outcome) -> None:
        self._ports.threads.put(Turn.of(outcome, self._machine.catalogs.current))

    async def wait(self, ask: AwaitThread) -> None:
        if (key := run_key(ask.tenant, ask.request_id)) not in self._waiting:
            self._waiting.add(key)
            try:
                await self._wait(key, ask)
            finally:
                self._waiting.remove(key)

    async def _wait(self, key: str, ask: AwaitThread) -> None:
        """Sends reminders to the run of the thread's first open turn. If that run is not live, a
        reminder makes its host close the turn, so a lost record can't block a thread."""
        log, clock = self._ports.log, asyncio.get_running_loop().time
        turn = Turn(request_id=ask.request_id, tenant=ask.tenant, thread=ask.thread)
        reminded, pause_s, remind_at = None, _FIRST_REMINDER_S, clock() + _FIRST_REMINDER_S
        async for place in watch_place(self._ports.threads, turn):
            if (run := self._machine.runs.get(key)) is None or run.phase is not Phase.QUEUED:
                return
            if place.first is None:
                ready = ThreadReady(request_id=ask.request_id, tenant=ask.tenant)
                log.append(
                    Cancel.failing(ready, ErrorCode.BAD_REQUEST, _ID_TAKEN)
                    if place.has_ended
                    else ready
                )
                return
            if is_new := place.ahead == 1 and place.first != reminded:
                reminded, pause_s = place.first, _FIRST_REMINDER_S
            if is_new or clock() >= remind_at:
                await log.remind(
                    NextTurn(request_id=place.first, tenant=ask.tenant, thread=ask.thread)
                )
                remind_at, pause_s = clock() + pause_s, min(pause_s * 2, _LAST_REMINDER_S)

    async def close(self, ask: CloseTurn) -> None:
        while True:
            # The outcome of a run that has only just ended may still be on its way to the store.
            just_ended = run_key(ask.tenant, ask.request_id) in self._machine.finished
            outcome = await self._ports.outcomes.load(ask.tenant, ask.request_id)
            if outcome is not None or not just_ended:
                break
            await asyncio.sleep(_LOOK_UP_EVERY_S)
        if outcome is None or outcome.thread != ask.thread:
            self._ports.threads.put(Turn.erased(ask.tenant, ask.thread, ask.request_id, None, 0))
        else:
            self.end(outcome)
