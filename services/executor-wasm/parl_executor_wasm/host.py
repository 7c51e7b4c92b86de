"""Runs agents' turns. A turn may come twice, late, or to a host that has no instance for it."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any

from pydantic_core import to_json

from parl_executor_wasm import metrics, replies, snapshot_format, steps
from parl_executor_wasm.compiler import CompiledModule, Compiler
from parl_executor_wasm.instance import Instance
from parl_executor_wasm.instance_cache import InstanceCache, Slot
from parl_executor_wasm.modules import BadModule, ModuleStore
from parl_executor_wasm.program_module import ProgramModule
from parl_executor_wasm.runner import Runner
from parl_executor_wasm.snapshot_folder import SnapshotFolder
from parl_executor_wasm.snapshot_format import LastTurn, RunId
from parl_executor_wasm.steps import GuestFault
from parl_infra.ports import Store
from parl_infra.tasks import Tasks
from parl_infra.telemetry import tracing
from parl_schemas.abi import Fault, Finish
from parl_schemas.agents import PROGRAM_MODULE, AgentReply, AgentTurn, Bounds, ReleaseInstance
from parl_schemas.errors import ParlError
from parl_schemas.limits import MIB
from parl_schemas.settings import Settings

log = logging.getLogger("parl")

_SWEEP_EVERY_S = 60
_LAST_SAVE_S = 2
_REPLAY_TIME_FACTOR = 4  # A step that once kept to its time limit must pass on a slower machine.
_ENDED_BYTES = 8 * MIB
_ENDED_OVERHEAD_BYTES = 2000


class _EndedRuns:
    """The last replies of the runs that ended most recently. A released run has None."""

    def __init__(self) -> None:
        self.runs: OrderedDict[RunId, tuple[AgentReply | None, int]] = OrderedDict()
        self._weight = 0

    def add(self, run: RunId, reply: AgentReply | None, size: int = 0) -> None:
        if run not in self.runs:
            self.runs[run] = reply, size + _ENDED_OVERHEAD_BYTES
            self._weight += size + _ENDED_OVERHEAD_BYTES
        while self._weight > _ENDED_BYTES and len(self.runs) > 1:
            self._weight -= self.runs.popitem(last=False)[1][1]


class AgentHost:
    """Use the methods only inside `async with host.running()`."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings = settings
        self._modules = ModuleStore(store)
        self._ended = _EndedRuns()

    @asynccontextmanager
    async def running(self) -> AsyncIterator["AgentHost"]:
        async with AsyncExitStack() as stack:
            self._runner = Runner()
            stack.callback(self._runner.close)
            self._compiler = Compiler()
            stack.push_async_callback(self._compiler.aclose)
            self._program_module = ProgramModule(self._compiler)
            self._snapshots = SnapshotFolder(self._settings)
            stack.push_async_callback(self._snapshots.aclose)
            self._cache = cache = InstanceCache(self._settings, self._runner, self._snapshots)
            stack.push_async_callback(cache.close)
            stack.push_async_callback(self._save_at_shutdown)
            tasks = Tasks(partial(log.error, "agents' instances are no longer looked after: %r"))
            stack.push_async_callback(tasks.cancel)
            for loop in (cache.keep_saving, cache.keep_evicting, self._keep_sweeping):
                tasks.spawn(loop())
            yield self

    @property
    def instances(self) -> int:
        return len(self._cache)

    async def prepare(self, module: str) -> None:
        """Compiles the module and starts it once, or raises a `ParlError`."""
        compiled = await self._compiler.load(module, self._modules.get)
        # The agent's version may allow more memory than the settings do.
        bounds = steps.bounds_of(self._settings.limits, wasm_memory_limit_mb=4096)
        try:
            instance = await steps.start(self._runner, compiled, _with_longer_time(bounds))
        except GuestFault as failed:
            raise BadModule(f"the module {module[:12]} can't run: {failed}") from None
        self._runner.discard(instance.close, instance.memory_bytes)

    async def take(self, turn: AgentTurn) -> AgentReply | None:
        """Returns None if the run is past this turn. Repeating the last turn repeats its reply."""
        if turn.traceparent is None:
            return await self._take_in_order(turn)
        with tracing.span("agent turn", turn.traceparent, {"parl.turn": turn.turn}) as span:
            reply = await self._take_in_order(turn)
            if reply is not None:
                span.error = reply.fault and reply.fault.value
                span.attributes["parl.restored"] = reply.restored or "no"
        return reply

    async def _take_in_order(self, turn: AgentTurn) -> AgentReply | None:
        run = _instance_id(turn)
        async with self._cache.hold(run) as slot:
            if run in self._ended.runs:
                reply = self._ended.runs[run][0]
                return reply if reply is not None and reply.turn == turn.turn else None
            try:
                return await self._take(slot, turn)
            except GuestFault as failed:
                failed.count()
                fields = {"fault": failed.fault, "error": failed.error, "commands": failed.logs}
                reply = self._report(slot, turn, **fields)
                self._end(slot, reply, len(to_json(reply)))
                return reply
            except BaseException:
                self._cache.drop(slot)  # The instance may be part way through a step.
                raise

    async def release(self, record: ReleaseInstance) -> None:
        async with self._cache.hold(_instance_id(record)) as slot:
            self._end(slot, None)

    def destroy(self, share: float, seed: int = 0) -> int:
        """For chaos tests: drops that share of the instances unsaved, and returns how many."""
        return self._cache.destroy(share, seed)

    async def save(self) -> None:
        """Snapshots the instances that have changed, without waiting for the interval."""
        await self._cache.save()
        await self._snapshots.settled()

    async def _take(self, slot: Slot, turn: AgentTurn) -> AgentReply | None:
        if turn.module == PROGRAM_MODULE:
            turn = turn.model_copy(update={"module": (await self._load(turn)).name})
        if slot.instance is not None and slot.instance.compiled.name != turn.module:
            self._cache.drop(slot)
        if slot.instance is None or slot.next_turn < turn.turn:
            await self._restore(slot, turn)

        event = to_json(turn.event)
        if (last := slot.last) is not None and last.turn >= turn.turn:
            if last.turn > turn.turn:
                return None
            if last.event == replies.digest(event):
                commands = replies.read(last.reply, turn.bounds.max_agent_commands)
                digest = replies.digest(last.reply)
                return self._report(slot, turn, commands=commands, digest=digest)
            # The run's log has a different history from the one that this instance ran.
            self._cache.drop(slot)
            self._snapshots.remove(slot.run)
            await self._snapshots.settled()

        earlier = turn.earlier or []
        missed = turn.turn - slot.next_turn
        if missed > len(earlier):
            return turn.reply(replay_from=slot.next_turn)
        instance = slot.instance or await self._start(slot, turn)
        if missed:
            slot.restored = slot.restored or "replay"
            for old, digest in earlier[-missed:]:
                await self._replay(slot, instance, to_json(old), digest, turn.bounds)

        step = await self._step(slot, instance, event, turn.bounds)
        digest = replies.digest(step.data)
        reply = self._report(slot, turn, commands=step.commands, digest=digest)
        if any(type(command) is Finish for command in step.commands):
            self._end(slot, reply, len(step.data))
        return reply

    async def _load(self, turn: AgentTurn) -> CompiledModule:
        try:
            if turn.program is not None:
                return await self._program_module.load()
            return await self._compiler.load(turn.module, self._modules.get)
        except ParlError as error:
            raise GuestFault(Fault.MODULE, str(error)) from None

    async def _start(self, slot: Slot, turn: AgentTurn) -> Instance:
        compiled = await self._load(turn)
        with slot.stopwatch:
            return await self._cache.start(slot, compiled, turn.bounds)

    async def _restore(self, slot: Slot, turn: AgentTurn) -> None:
        """Restores the run's snapshot, if the snapshot is further on than the instance."""
        if not self._snapshots.has(slot.run):
            return
        await self._snapshots.written(slot.run)
        with slot.stopwatch:
            snapshot = await self._runner.run(self._snapshots.read(slot.run, turn.module))
        if snapshot is None or snapshot.header.turn < slot.next_turn:
            return
        instance = await self._start(slot, turn)
        try:
            with slot.stopwatch:
                await self._runner.run(snapshot_format.apply(snapshot, instance))
        except snapshot_format.BadSnapshot:
            self._cache.drop(slot)
        else:
            slot.last = LastTurn(snapshot.header.turn, snapshot.header.event, snapshot.reply)
            slot.restored = "snapshot"

    async def _replay(
        self, slot: Slot, instance: Instance, event: bytes, digest: str, bounds: Bounds
    ) -> None:
        what = f"when its turn {slot.next_turn} was replayed, it"
        try:
            reply = await self._step(slot, instance, event, _with_longer_time(bounds))
        except GuestFault as failed:
            if failed.fault is Fault.TIME:
                raise
            raise GuestFault(Fault.DIVERGED, f"{what} failed: {failed}", failed.logs) from None
        if replies.digest(reply.data) != digest:
            raise GuestFault(Fault.DIVERGED, f"{what} gave another reply than the first time")

    async def _step(
        self, slot: Slot, instance: Instance, event: bytes, bounds: Bounds
    ) -> steps.Reply:
        with slot.stopwatch:
            reply = await steps.step(self._runner, instance, event, bounds)
        last = LastTurn(slot.next_turn, replies.digest(event), reply.data)
        self._cache.advance(slot, last)
        return reply

    def _report(self, slot: Slot, turn: AgentTurn, **fields: Any) -> AgentReply:
        """A duplicate of a turn reports the same statistics as the original."""
        instance = slot.instance
        if slot.stopwatch.ns:
            slot.stats = {
                "restored": slot.restored,
                "memory_bytes": 0 if instance is None else instance.memory_bytes,
                "took_us": -(-slot.stopwatch.ns // 1000),
            }
            if slot.restored is not None:
                metrics.RESTORES.labels(slot.restored).inc()
            slot.restored, slot.stopwatch.ns = None, 0
        return turn.reply(**fields | slot.stats)

    def _end(self, slot: Slot, reply: AgentReply | None, size: int = 0) -> None:
        self._cache.drop(slot)
        self._ended.add(slot.run, reply, size)
        self._snapshots.remove(slot.run)

    async def _keep_sweeping(self) -> None:
        while True:
            await self._snapshots.sweep()
            await asyncio.sleep(_SWEEP_EVERY_S)

    async def _save_at_shutdown(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_SAVE_S):
                await self.save()


def _instance_id(record: AgentTurn | ReleaseInstance) -> RunId:
    key = record.key if record.program is None else f"{record.key} {record.program}"
    return RunId(key, record.created_at)


def _with_longer_time(bounds: Bounds) -> Bounds:
    longer = bounds.max_exec_time_ms * _REPLAY_TIME_FACTOR
    return bounds.model_copy(update={"max_exec_time_ms": longer})
