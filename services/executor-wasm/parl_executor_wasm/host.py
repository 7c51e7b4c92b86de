"""Takes agents' turns. A turn may come twice, late, or to a host that has no instance for it."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any

from pydantic_core import to_json

from parl_executor_wasm import images, metrics, replies, steps
from parl_executor_wasm.compiler import Compiler, Program
from parl_executor_wasm.images import Answered, Image, RunId
from parl_executor_wasm.instance import Instance
from parl_executor_wasm.modules import BadModule, Modules
from parl_executor_wasm.residents import Resident, Residents
from parl_executor_wasm.runner import Runner
from parl_executor_wasm.snapshots import Snapshots
from parl_executor_wasm.steps import Faulted
from parl_infra.ports import Store
from parl_infra.tasks import Tasks
from parl_infra.telemetry import tracing
from parl_schemas.abi import Fault, Finish
from parl_schemas.agents import AgentReply, AgentTurn, Bounds, ReleaseInstance
from parl_schemas.errors import ParlError
from parl_schemas.limits import MIB
from parl_schemas.settings import Settings

log = logging.getLogger("parl")

_SWEEP_EVERY_S = 60
_LAST_SAVE_S = 2
_REPLAY_PATIENCE = 4  # A step that once kept within its time must not fail on a slower machine.
_ENDED_BYTES = 8 * MIB
_ENDED_OVERHEAD_BYTES = 2000


class _Ended:
    """The last moves of the runs that ended most recently. A dismissed run has none."""

    def __init__(self) -> None:
        self.runs: OrderedDict[RunId, tuple[AgentReply | None, int]] = OrderedDict()
        self._weight = 0

    def add(self, run: RunId, moves: AgentReply | None, size: int = 0) -> None:
        if run not in self.runs:
            self.runs[run] = moves, size + _ENDED_OVERHEAD_BYTES
            self._weight += size + _ENDED_OVERHEAD_BYTES
        while self._weight > _ENDED_BYTES and len(self.runs) > 1:
            self._weight -= self.runs.popitem(last=False)[1][1]


class AgentHost:
    """Its methods work inside `running`."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings = settings
        self._modules = Modules(store)
        self._ended = _Ended()

    @asynccontextmanager
    async def running(self) -> AsyncIterator["AgentHost"]:
        async with AsyncExitStack() as stack:
            self._runner = Runner()
            stack.callback(self._runner.close)
            self._compiler = Compiler()
            stack.push_async_callback(self._compiler.aclose)
            self._snapshots = Snapshots(self._settings)
            stack.push_async_callback(self._snapshots.aclose)
            self._residents = residents = Residents(self._settings, self._runner, self._snapshots)
            stack.push_async_callback(residents.close)
            stack.push_async_callback(self._save_for_the_next)
            tasks = Tasks(partial(log.error, "agents' instances are no longer looked after: %r"))
            stack.push_async_callback(tasks.cancel)
            for chore in (residents.keep_saving, residents.keep_evicting, self._keep_sweeping):
                tasks.spawn(chore())
            yield self

    @property
    def instances(self) -> int:
        return len(self._residents)

    async def prepare(self, module: str) -> None:
        """Compiles it and starts it once, or raises a `ParlError`."""
        program = await self._compiler.load(module, self._modules.get)
        # Its version may allow more memory than the settings do.
        bounds = steps.bounds_of(self._settings.limits, wasm_memory_limit_mb=4096)
        try:
            instance = await steps.start(self._runner, program, _patient(bounds))
        except Faulted as faulted:
            raise BadModule(f"the module {module[:12]} can't run: {faulted}") from None
        self._runner.discard(instance.close, instance.memory_bytes)

    async def take(self, turn: AgentTurn) -> AgentReply | None:
        """None if the run is past this turn. The last turn, again, gives the same moves."""
        if turn.traceparent is None:
            return await self._take_in_order(turn)
        with tracing.span("agent turn", turn.traceparent, {"parl.turn": turn.turn}) as span:
            moves = await self._take_in_order(turn)
            if moves is not None:
                span.error = moves.fault and moves.fault.value
                span.attributes["parl.restored"] = moves.restored or "no"
        return moves

    async def _take_in_order(self, turn: AgentTurn) -> AgentReply | None:
        run = RunId(turn.key, turn.created_at)
        async with self._residents.hold(run) as resident:
            if run in self._ended.runs:
                moves = self._ended.runs[run][0]
                return moves if moves is not None and moves.turn == turn.turn else None
            try:
                return await self._take(resident, turn)
            except Faulted as faulted:
                faulted.count()
                fields = {"fault": faulted.fault, "error": faulted.error, "commands": faulted.logs}
                moves = self._report(resident, turn, **fields)
                self._end(resident, moves, len(to_json(moves)))
                return moves
            except BaseException:
                self._residents.drop(resident)  # It may be part way through a step.
                raise

    async def release(self, record: ReleaseInstance) -> None:
        async with self._residents.hold(RunId(record.key, record.created_at)) as resident:
            self._end(resident, None)

    def destroy(self, share: float, seed: int = 0) -> int:
        """For chaos tests: drops that share of the instances, with no snapshot. Gives how many."""
        return self._residents.destroy(share, seed)

    async def save(self) -> None:
        """Snapshots the instances that have changed, without waiting for the interval."""
        await self._residents.save()
        await self._snapshots.settled()

    async def _take(self, resident: Resident, turn: AgentTurn) -> AgentReply | None:
        if resident.instance is not None and resident.instance.program.name != turn.module:
            self._residents.drop(resident)
        if resident.instance is None or resident.next_turn < turn.turn:
            await self._restore(resident, turn)

        event = to_json(turn.event)
        if (last := resident.last) is not None and last.turn >= turn.turn:
            if last.turn > turn.turn:
                return None
            if last.event == replies.digest(event):
                commands = replies.read(last.reply, turn.bounds.max_agent_commands)
                return self._report(
                    resident, turn, commands=commands, digest=replies.digest(last.reply)
                )
            # The log has another history than the one that this instance has lived.
            self._residents.drop(resident)
            self._snapshots.remove(resident.run)
            await self._snapshots.settled()

        earlier = turn.earlier or []
        missed = turn.turn - resident.next_turn
        if missed > len(earlier):
            return AgentReply(
                request_id=turn.request_id,
                tenant=turn.tenant,
                turn=turn.turn,
                replay_from=resident.next_turn,
            )
        instance = resident.instance or await self._start(resident, turn)
        if missed:
            resident.restored = resident.restored or "replay"
            for old, digest in earlier[-missed:]:
                await self._replay(resident, instance, to_json(old), digest, turn.bounds)

        reply = await self._step(resident, instance, event, turn.bounds)
        digest = replies.digest(reply.data)
        moves = self._report(resident, turn, commands=reply.commands, digest=digest)
        if any(type(move) is Finish for move in reply.commands):
            self._end(resident, moves, len(reply.data))
        return moves

    async def _program(self, module: str) -> Program:
        try:
            return await self._compiler.load(module, self._modules.get)
        except ParlError as error:
            raise Faulted(Fault.MODULE, str(error)) from None

    async def _start(self, resident: Resident, turn: AgentTurn) -> Instance:
        program = await self._program(turn.module)
        with resident.timed:
            return await self._residents.start(resident, program, turn.bounds)

    async def _restore(self, resident: Resident, turn: AgentTurn) -> None:
        """From its snapshot, if that is further on than its instance."""
        if not self._snapshots.has(resident.run):
            return
        await self._snapshots.written(resident.run)
        with resident.timed:
            image = await self._runner.run(self._snapshots.read(resident.run, turn.module))
        if image is not None and image.header.turn >= resident.next_turn:
            await self._apply(resident, turn, image)

    async def _apply(self, resident: Resident, turn: AgentTurn, image: Image) -> None:
        instance = await self._start(resident, turn)
        try:
            with resident.timed:
                await self._runner.run(images.apply(image, instance))
        except images.Unfit:
            self._residents.drop(resident)
        else:
            resident.last, resident.restored = image.answered, "snapshot"

    async def _replay(
        self, resident: Resident, instance: Instance, event: bytes, digest: str, bounds: Bounds
    ) -> None:
        what = f"when its turn {resident.next_turn} was replayed, it"
        try:
            reply = await self._step(resident, instance, event, _patient(bounds))
        except Faulted as faulted:
            if faulted.fault is Fault.TIME:
                raise
            raise Faulted(Fault.DIVERGED, f"{what} failed: {faulted}", faulted.logs) from None
        if replies.digest(reply.data) != digest:
            raise Faulted(Fault.DIVERGED, f"{what} gave another reply than the first time")

    async def _step(
        self, resident: Resident, instance: Instance, event: bytes, bounds: Bounds
    ) -> steps.Reply:
        with resident.timed:
            reply = await steps.step(self._runner, instance, event, bounds)
        last = Answered(resident.next_turn, replies.digest(event), reply.data)
        self._residents.advance(resident, last)
        return reply

    def _report(self, resident: Resident, turn: AgentTurn, **fields: Any) -> AgentReply:
        """A duplicate of a turn gets the figures that the turn did."""
        instance = resident.instance
        if resident.timed.ns:
            resident.figures = {
                "restored": resident.restored,
                "memory_bytes": 0 if instance is None else instance.memory_bytes,
                "took_us": -(-resident.timed.ns // 1000),
            }
            if resident.restored is not None:
                metrics.RESTORES.labels(resident.restored).inc()
            resident.restored, resident.timed.ns = None, 0
        fields |= resident.figures
        return AgentReply(request_id=turn.request_id, tenant=turn.tenant, turn=turn.turn, **fields)

    def _end(self, resident: Resident, moves: AgentReply | None, size: int = 0) -> None:
        self._residents.drop(resident)
        self._ended.add(resident.run, moves, size)
        self._snapshots.remove(resident.run)

    async def _keep_sweeping(self) -> None:
        while True:
            await self._snapshots.sweep()
            await asyncio.sleep(_SWEEP_EVERY_S)

    async def _save_for_the_next(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_SAVE_S):
                await self.save()


def _patient(bounds: Bounds) -> Bounds:
    longer = bounds.max_exec_time_ms * _REPLAY_PATIENCE
    return bounds.model_copy(update={"max_exec_time_ms": longer})
