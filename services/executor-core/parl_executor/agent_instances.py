"""Takes the turns of an app's agents, and keeps each run's instance for as long as it is busy.

An instance is only a cache. If it is missing, or its last reply is not the one in the run's log,
the executor asks for the earlier turns and replays them. A framework agent's calls also need an
instance, since it holds their work, and they too use the cached one or a replay.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from contextvars import Context, ContextVar
from dataclasses import dataclass
from typing import Any

from parl_executor.calls.timeouts import warn_if_blocking
from parl_executor.tool import AgentInstance, AppAgent, Tool
from parl_infra.poison import PoisonDetector
from parl_infra.ports import Threads
from parl_infra.tasks import Crash, Tasks
from parl_infra.telemetry import logs, tracing
from parl_infra.threads import earlier_ids
from parl_schemas.abi import Finish
from parl_schemas.agents import AgentReply, AppTurn, ReleaseInstance
from parl_schemas.catalog import Catalogs
from parl_schemas.messages import Call
from parl_schemas.records import RunRecord, Unserved
from parl_schemas.threads import Turn

log = logging.getLogger("parl")

_SWEEP_EVERY_S = 0.5
_IDLE_IN_A_CALL_S = 30
_IDLE_BLOCKED_S = 600
_MAX_IDLE_S = 86_400

_RunId = tuple[str, int]
_Done = Callable[[RunRecord | None], None]

current_instances: ContextVar["AgentInstances"] = ContextVar("parl_agent_instances")
"""The instances of the executor that runs this call. Several engines may share one app's tools."""


@dataclass(slots=True)
class _CachedInstance:
    instance: AgentInstance | None  # None if the code does not fit the run.
    reply: AgentReply  # The last reply, which a duplicate of its turn gets again.
    expires_at: float
    running_calls: int = 0  # The calls that are using the instance.


class AgentInstances:
    def __init__(
        self,
        tools: Iterable[Tool],
        catalogs: Catalogs,
        catalog_version: Callable[[], str],
        poison_detector: PoisonDetector,
        crash: Crash,
        threads: Threads | None = None,
    ) -> None:
        """`catalog_version` gives the latest version that has this executor's own tools."""
        self.agents = {tool.spec.name: tool for tool in tools if isinstance(tool, AppAgent)}
        self._catalogs = catalogs
        self._catalog_version = catalog_version
        self._poison_detector = poison_detector
        self._crash = crash
        self._threads = threads
        self._waiting = Tasks(crash)
        self._slots: dict[_RunId, _CachedInstance] = {}
        self._sweeper: asyncio.TimerHandle | None = None
        self._closed = False

    def submit(self, turn: AppTurn, done: _Done, suspect: bool = False) -> None:
        """`done` gets the record to log, if any. A `suspect` turn may have killed a process."""
        if turn.thread is not None and (not turn.turn or turn.earlier is not None):
            self._waiting.spawn(self._submit_with_thread(turn, done, suspect))
        else:
            self._submit(turn, done, suspect)

    def _submit(self, turn: AppTurn, done: _Done, suspect: bool) -> None:
        if suspect or self._poison_detector.is_isolating:
            self._waiting.spawn(self._take_monitored(turn, done, suspect))
        else:
            self._soon(self._answer, turn, done)

    async def _submit_with_thread(self, turn: AppTurn, done: _Done, suspect: bool) -> None:
        self._submit(await self._with_thread(turn), done, suspect)

    async def _with_thread(self, turn: AppTurn) -> AppTurn:
        """Each new instance reads the thread afresh, so no run's log holds the earlier turns."""
        if turn.thread is None or self._threads is None:
            return turn
        own = Turn(request_id=turn.request_id, tenant=turn.tenant, thread=turn.thread)
        ids = await earlier_ids(self._threads, own)
        found = await self._threads.ended_turns(turn.tenant, turn.thread, ids)
        turns = [earlier for earlier in found if earlier is not None and not earlier.forgotten]
        return turn.model_copy(update={"event": turn.event | {"thread": turns}})

    @asynccontextmanager
    async def instance_for(self, call: Call) -> AsyncIterator[AgentInstance | None]:
        """The run's instance if that awaits the call, or else one that is replayed for this call
        alone. None if the call has no turns to replay, or has old ones and so may have ended."""
        slot = self._slots.get((call.key, call.created_at))
        if slot is not None and slot.instance is not None and slot.instance.awaits(call):
            slot.running_calls += 1
            try:
                yield slot.instance
            finally:
                slot.running_calls -= 1
                slot.expires_at = max(slot.expires_at, time.monotonic() + _IDLE_IN_A_CALL_S)
        elif call.turn is None or (slot is not None and slot.reply.turn > call.turn.turn):
            yield None
        else:
            turn, catalog = await self._with_thread(call.turn), self._catalog_version()
            instance = self.agents[turn.agent].new_instance()
            self._soon(instance.take, turn, self._catalogs[catalog])
            try:
                await asyncio.sleep(0)  # Callbacks run in order, so this is after the replay.
                yield instance
            finally:
                self._soon(instance.close)

    def release(self, record: ReleaseInstance) -> None:
        self._soon(self._drop, (record.key, record.created_at))

    async def close(self) -> None:
        """Turns that have not been taken get no answer, and so come again."""
        self._closed = True
        await self._waiting.cancel()
        if self._sweeper is not None:
            self._sweeper.cancel()
        for run in self._slots:
            self._soon(self._drop, run)
        await asyncio.sleep(0)

    def _soon(self, action: Callable[..., object], *args: object) -> None:
        asyncio.get_running_loop().call_soon(action, *args, context=Context())

    async def _take_monitored(self, turn: AppTurn, done: _Done, suspect: bool) -> None:
        answered: asyncio.Queue[RunRecord | None] = asyncio.Queue()

        async def work() -> None:
            self._soon(self._answer, turn, answered.put_nowait)
            answered.put_nowait(await answered.get())

        # A replay has its own name, or the turn that asks for it would clear its crash marker.
        name = f"{'turn' if turn.earlier is None else 'replay'}:{turn.turn}" if suspect else None
        done(await self._poison_detector.run(turn, name, work) or answered.get_nowait())

    def _answer(self, turn: AppTurn, done: _Done) -> None:
        try:
            if not self._closed:
                done(self._take(turn))
        except Exception as error:  # The agent's own errors are in its reply.
            self._crash(error)

    def _take(self, turn: AppTurn) -> RunRecord | None:
        names: dict[str, Any] = {"request_id": turn.request_id, "tenant": turn.tenant}
        if turn.agent not in self.agents:
            return Unserved(**names, tool=turn.agent)
        run, instance = (turn.key, turn.created_at), None
        if (slot := self._slots.get(run)) is not None:
            if slot.reply.turn >= turn.turn:
                return slot.reply if slot.reply.turn == turn.turn else None
            if (slot.reply.turn + 1, slot.reply.digest) == (turn.turn, turn.after):
                instance = slot.instance
            else:
                self._drop(run)
        if instance is None:
            if turn.turn and turn.earlier is None:
                return AgentReply(**names, turn=turn.turn, replay_from=0)
            instance = self.agents[turn.agent].new_instance()
        reply = self._run(instance, turn)
        self._keep(run, instance, reply)
        return reply

    def _run(self, instance: AgentInstance, turn: AppTurn) -> AgentReply:
        version, began = self._catalog_version(), time.monotonic()
        if turn.traceparent is None and not logs.structured:
            reply = instance.take(turn, self._catalogs[version])
        else:
            spanning = tracing.span("agent turn", turn.traceparent, {"parl.turn": turn.turn})
            with logs.about(turn), spanning as span:
                reply = instance.take(turn, self._catalogs[version])
                span.error = reply.fault and reply.fault.value
                span.attributes["parl.restored"] = reply.restored or "no"
        took = time.monotonic() - began
        reply.catalog, reply.took_us = version, int(took * 1e6)
        if turn.earlier is None:
            warn_if_blocking(f"the agent {turn.agent}", took, "make what is slow a tool")
        return reply

    def _keep(self, run: _RunId, instance: AgentInstance, reply: AgentReply) -> None:
        before = self._slots.pop(run, None)
        if reply.mismatch is not None:
            log.warning("run %s waits: this code does not fit it; see `parl show`", reply.key)
            instance.close()
            slot = _CachedInstance(None, reply, time.monotonic() + _IDLE_BLOCKED_S)
        elif reply.fault or (reply.commands and type(reply.commands[-1]) is Finish):
            instance.close()
            return
        else:
            slot = before or _CachedInstance(instance, reply, 0)  # Its running calls still count.
            slot.instance, slot.reply = instance, reply
            slot.expires_at = time.monotonic() + _idle_s(instance)
        self._slots[run] = slot
        if self._sweeper is None:
            self._sweep_later()

    def _drop(self, run: _RunId) -> None:
        if (slot := self._slots.pop(run, None)) is not None and slot.instance is not None:
            slot.instance.close()

    def _sweep_later(self) -> None:
        loop = asyncio.get_running_loop()
        self._sweeper = loop.call_later(_SWEEP_EVERY_S, self._sweep, context=Context())

    def _sweep(self) -> None:
        now, self._sweeper = time.monotonic(), None
        for run in [run for run, slot in self._slots.items() if slot.expires_at <= now]:
            if not self._slots[run].running_calls:
                self._drop(run)
        if self._slots:
            self._sweep_later()


def _idle_s(instance: AgentInstance) -> float:
    """How long an idle instance is kept. A long run's is kept for longer, or a loop with a wait in
    it would be replayed each time round, at a cost that grows with the square of its length."""
    least = _SWEEP_EVERY_S if instance.only_waits else _IDLE_IN_A_CALL_S
    return min(least + (instance.size / 10) ** 2, _MAX_IDLE_S)
