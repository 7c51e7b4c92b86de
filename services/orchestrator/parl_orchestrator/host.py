"""The host: it gives one log's records to the machine, and carries out the commands.

It is the same on Kafka, in one process and in the simulator. Its timers are the event loop's.

A run that only waits can be made *dormant*: it leaves the machine, and the host keeps its snapshot
and its timer. Its next record wakes it.
"""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from parl_core import snapshots
from parl_core.machine import Machine, Run
from parl_core.machine.commands import (
    AskAdmission,
    AwaitThread,
    CheckServed,
    CloseTurn,
    Command,
    Forward,
    LookUpOutcome,
    PreWarm,
    PublishOutcome,
    RevokeWrite,
    SendReply,
    SetTimer,
    StartChild,
    WithdrawCall,
)
from parl_core.snapshots.dormant import is_idle
from parl_infra.ledger import Ledger
from parl_infra.tasks import Tasks, now_ms
from parl_infra.telemetry import logs
from parl_orchestrator import spans
from parl_orchestrator.dormant_runs import DormantRuns
from parl_orchestrator.forecast import Forecast
from parl_orchestrator.metrics import RUN_METRICS
from parl_orchestrator.ports import Ports
from parl_orchestrator.turn_order import TurnOrder
from parl_schemas.agents import ReleaseInstance, Turn
from parl_schemas.base import run_key
from parl_schemas.catalog import RULES
from parl_schemas.messages import Call, Notice, PlanRequest, Receipt
from parl_schemas.outcomes import ErrorCode, Event, Outcome, Parent, read_events
from parl_schemas.records import (
    Admit,
    Cancel,
    ChildEnded,
    Outage,
    Result,
    Resume,
    RunRecord,
    Timer,
    Unserved,
)
from parl_schemas.values import printable

log = logging.getLogger("parl")

CommandTypes = tuple[type, ...]
REPLAYED_ON_KAFKA: CommandTypes = (SetTimer, RevokeWrite, AskAdmission, AwaitThread)
"""Commands whose work is in the host's memory, and so is lost with the host."""
REPLAYED_EMBEDDED: CommandTypes = (PublishOutcome, Notice)
"""Commands that a dead process may not have carried out, and that no `Resume` gives again."""

_BATCHED = (Call, PublishOutcome)
_CHECK_SERVED_EVERY_S = 0.5
_LOOK_UP_EVERY_S = 0.05
_RESEND_PAUSE_S, _RESENT_AT_ONCE = 0.01, 20


class Host:
    def __init__(
        self, machine: Machine, ports: Ports, ledger: Ledger, forecast: Forecast, tasks: Tasks
    ) -> None:
        self.machine = machine
        self.dormant = DormantRuns(self._log_timer)
        self.observer: Callable[[str, list[Event]], None] | None = None  # Of every run's events.
        self._ports = ports
        self._ledger = ledger
        self._forecast = forecast
        self._tasks = tasks
        self._turn_order = TurnOrder(machine, ports)
        self._rank = partial(forecast.rank, machine)
        self._taken_over: set[str] = set()  # The live runs that an earlier owner began.
        self._timers: dict[str, tuple[float, asyncio.TimerHandle]] = {}  # With when each is due.
        self._batched: list[Command] = []
        self._revoking: set[tuple[str, int]] = set()
        self._checking: dict[tuple[str, str, int], list[CheckServed]] = {}

    def apply(
        self, record: RunRecord, offset: int, at: int, only: CommandTypes | None = None
    ) -> None:
        """With `only`, commands of any other type are dropped."""
        self.apply_in_batch(record, offset, at, only)
        self.end_batch()

    def apply_in_batch(
        self, record: RunRecord, offset: int, at: int, only: CommandTypes | None = None
    ) -> None:
        """As `apply`, but calls and outcomes may wait for `end_batch`, which must come before any
        await. Commands keep their order. Doing one kind of work many times over is faster, since
        its code stays in the processor's cache."""
        key, resumed = record.key, type(record) is Resume
        if key in self.dormant.entries:
            self.wake(key)
        decide = self._decide if self.observer is None else self._decide_observed
        may_wait = not resumed and key not in self._taken_over
        for command in decide(record, offset, at):
            if only is not None and not isinstance(command, only):
                continue
            if may_wait and type(command) in _BATCHED:
                self._batched.append(command)
                continue
            if type(command) is not SetTimer:
                self.end_batch()
            self._carry_out(command, resumed)
        if key not in self.machine.runs:
            self._cancel_timer(key)
            self._taken_over.discard(key)

    def end_batch(self) -> None:
        commands, self._batched = self._batched, []
        for command in commands:
            self._carry_out(command)

    def replay(self, record: RunRecord, offset: int, at: int, only: CommandTypes) -> None:
        """Applies a record that an earlier owner has applied, and repeats `only` these commands."""
        self._taken_over.add(record.key)
        observer, self.observer = self.observer, None
        self.apply(record, offset, at, only)
        self.observer = observer

    def restore(self, run: Run) -> None:
        """Restarts the timers and other work of a run that was loaded from a snapshot."""
        self._taken_over.add(run.key)
        for command in self.machine.restart(run, now_ms()):
            self._carry_out(command)

    def has(self, key: str) -> bool:
        return key in self.machine.runs or key in self.dormant.entries

    def keys(self, dormant_since: int) -> list[str]:
        """Of the live runs, but for those that were already dormant before that time."""
        return [*self.machine.runs, *self.dormant.added_since(dormant_since)]

    def peek(self, key: str) -> Run | None:
        """A live run, only to read. A dormant one is decoded, so its snapshot must be here."""
        if (entry := self.dormant.entries.get(key)) is None:
            return self.machine.runs.get(key)
        return snapshots.decode_dormant(entry[2])

    def may_go_dormant(self, key: str) -> bool:
        """Not if the run's timer has fired, since that record is on its way."""
        return is_idle(self.machine.runs[key]) and key in self._timers

    def make_dormant(self, key: str, snapshot: bytes) -> None:
        due, _ = self._timers[key]
        self._cancel_timer(key)
        del self.machine.runs[key]
        self.dormant.add(key, snapshot, due)

    def wake(self, key: str, snapshot: bytes | None = None) -> None:
        """Give the snapshot if the host has only its header."""
        due, _, kept, _, is_inherited = self.dormant.pop(key)
        run = self.machine.runs[key] = snapshots.decode_dormant(snapshot or kept)
        if is_inherited:
            self.restore(run)
        else:
            assert run.deadlines.host_timer_at is not None
            self._set_timer(key, run.deadlines.host_timer_at, due)

    async def resend_events(self, keys: list[str]) -> None:
        """For dormant runs that were restored, whose last events may never have been sent."""
        for count, key in enumerate(keys, 1):
            if key in self.dormant.entries and (run := self.peek(key)) is not None:
                for command in self.machine.restart(run, now_ms()):
                    if type(command) is SendReply:
                        self._carry_out(command)
            if count % _RESENT_AT_ONCE == 0:
                await asyncio.sleep(_RESEND_PAUSE_S)

    def stop_timers(self) -> None:
        self.dormant.stop_timer()
        self._forecast.clear()
        for key in list(self._timers):
            self._cancel_timer(key)

    def _decide(self, record: RunRecord, offset: int, at: int) -> list[Command]:
        """A fault in the machine fails one run. If raised, it would come back on every replay."""
        try:
            if type(record) is Result:
                self._forecast.observe(self.machine, record)
            return self.machine.apply(record, offset, at)
        except Exception as error:
            if self.machine.checked:
                raise
            with logs.about(record):
                log.exception("run %s: the machine failed on a %s record", record.key, record.type)
            if not isinstance(record, Cancel):
                cause = printable(f"internal error: {error!r}", 300)
                self._ports.log.append(Cancel.failing(record, ErrorCode.INTERNAL, cause))
            return []

    def _decide_observed(self, record: RunRecord, offset: int, at: int) -> list[Command]:
        assert self.observer is not None
        before = self.machine.runs.get(record.key)
        seen = len(before.events.entries) if before else 0
        commands = self._decide(record, offset, at)
        if run := before or self.machine.runs.get(record.key):
            events = read_events(run.events.entries, run.created_at, seen, run.verdict.answer)
        else:  # The run may have ended on its first record.
            ended = [command.outcome for command in commands if type(command) is PublishOutcome]
            events = [e for o in ended for e in read_events(o.journal, o.created_at, 0, o.answer)]
        if events:
            self.observer(record.key, events)
        return commands

    def _carry_out(self, command: Command, resumed: bool = False) -> None:
        ports = self._ports
        match command:  # The most frequent first.
            case Call():
                ports.dispatcher.send_call(command, self._rank, resumed)
            case SetTimer():
                due = asyncio.get_running_loop().time() + command.delay_ms / 1000
                self._set_timer(run_key(command.tenant, command.request_id), command.at, due)
            case PublishOutcome():
                self._publish(command)
            case SendReply():
                ports.replies.send(command.reply, command.channels)
            case PlanRequest():
                ports.dispatcher.send_plan_request(command, resumed)
            case Turn() | ReleaseInstance():
                ports.dispatcher.send_to_agent(command, resumed)
            case Notice():
                ports.dispatcher.send_notice(command)
            case StartChild():
                ports.log.start_child(command)
            case WithdrawCall():
                ports.dispatcher.withdraw_call(command.call)
            case RevokeWrite(call=call):
                if (call.ledger_key, call.attempt) not in self._revoking:
                    self._revoking.add((call.ledger_key, call.attempt))
                    self._tasks.spawn(self._revoke(call))
            case PreWarm():
                self._forecast.schedule_warming(self.machine, command)
            case AskAdmission():
                self._tasks.spawn(self._admit(command))
            case LookUpOutcome():
                self._tasks.spawn(self._look_up(command))
            case Forward():
                ports.log.forward(command.record)
            case AwaitThread():
                self._tasks.spawn(self._turn_order.wait(command))
            case CloseTurn():
                self._tasks.spawn(self._turn_order.close(command))
            case CheckServed():
                name = (command.app, command.tool, command.patience_ms)
                if name not in self._checking:
                    self._tasks.spawn(self._check_served(*name))
                self._checking.setdefault(name, []).append(command)

    def _publish(self, command: PublishOutcome) -> None:
        outcome = command.outcome
        RUN_METRICS.ended(outcome, bool(self._taken_over) and outcome.key in self._taken_over)
        if outcome.traceparent is not None or logs.structured:
            spans.ended(outcome)
        if outcome.thread is not None:
            self._turn_order.end(outcome)
        self._ports.outcomes.publish(outcome, command.channels)
        if outcome.parent is not None:
            self._ports.log.forward(ChildEnded.of(outcome, outcome.parent))

    def _set_timer(self, key: str, at: int, due: float) -> None:
        self._cancel_timer(key)
        self._timers[key] = due, asyncio.get_running_loop().call_at(due, self._fire, key, at)

    def _fire(self, key: str, at: int) -> None:
        del self._timers[key]
        self._log_timer(key, at)

    def _log_timer(self, key: str, at: int) -> None:
        tenant, _, request_id = key.partition("/")
        self._ports.log.append(Timer(request_id=request_id, tenant=tenant, at=at, rules=RULES))

    def _cancel_timer(self, key: str) -> None:
        if (timer := self._timers.pop(key, None)) is not None:
            timer[1].cancel()

    async def _revoke(self, call: Call) -> None:
        await self._ports.dispatcher.before_revoke(call)
        self._ports.log.append(await self._ledger.revoke(call))
        self._revoking.remove((call.ledger_key, call.attempt))

    async def _admit(self, ask: AskAdmission) -> None:
        ports, catalog = self._ports, ask.catalog_to_pin
        if await ports.outcomes.has(ask.tenant, ask.request_id):
            catalog = None
        elif catalog is None or not await ports.load_catalog(catalog):
            catalog = self.machine.catalogs.latest
        ports.log.append(
            Admit(
                request_id=ask.request_id,
                tenant=ask.tenant,
                submit=ask.submit_offset,
                catalog=catalog,
            )
        )

    async def _look_up(self, ask: LookUpOutcome) -> None:
        while True:
            # The outcome of a run that has only just ended may still be on its way to the store.
            just_ended = run_key(ask.tenant, ask.request_id) in self.machine.finished
            if await self._answer_from_store(ask):
                return
            if not just_ended:
                break
            await asyncio.sleep(_LOOK_UP_EVERY_S)
        if not isinstance(ask.reply_to, Parent):  # A parent submits its child again instead.
            no_such_run = Receipt(request_id=ask.request_id, tenant=ask.tenant)
            self._ports.replies.send(no_such_run, (ask.reply_to,))

    async def _answer_from_store(self, ask: LookUpOutcome) -> bool:
        outcomes = self._ports.outcomes
        if not isinstance(ask.reply_to, Parent):
            return await outcomes.resend(ask.tenant, ask.request_id, ask.reply_to)
        found: Outcome | None = await outcomes.load(ask.tenant, ask.request_id)
        if found is not None:
            self._ports.log.forward(ChildEnded.of(found, ask.reply_to))
        return found is not None

    async def _check_served(self, app: str, tool: str, patience_ms: int) -> None:
        """Waits for the tool to have an executor. All runs that ask meanwhile share the check."""
        is_served, clock = self._ports.dispatcher.is_served, asyncio.get_running_loop().time
        give_up, reported = clock() + patience_ms / 1000, 0
        while not (served := await is_served(app, tool)):
            for check in self._checking[app, tool, patience_ms][reported:]:
                outage = Outage(request_id=check.request_id, tenant=check.tenant, tool=tool)
                self._ports.log.append(outage)
                reported += 1
            if clock() >= give_up:
                break
            await asyncio.sleep(min(_CHECK_SERVED_EVERY_S, patience_ms / 1000))
        if served:
            await asyncio.sleep(_CHECK_SERVED_EVERY_S)
        for check in self._checking.pop((app, tool, patience_ms)):
            if not served:
                unserved = Unserved(request_id=check.request_id, tenant=check.tenant, tool=tool)
                self._ports.log.append(unserved)
