"""Runs the machine in this process. A record is committed before the machine sees it, so a new
process that replays a run's log reaches the state that the dead one acted on."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, Protocol

from parl_core.machine import Machine
from parl_core.machine.commands import (
    Command,
    PreWarm,
    PublishOutcome,
    RevokeWrite,
    SendReply,
    SetTimer,
    StartChild,
    WithdrawCall,
)
from parl_infra.ledger import Ledger
from parl_infra.poison import PoisonDetector
from parl_infra.sqlite.database import RETRY_S, Unwritable, retry_forever
from parl_infra.sqlite.run_log import EncodedOutcome, RunLog, StoredRun
from parl_infra.tasks import Crash, Tasks, now_ms
from parl_orchestrator.hosting import Chores
from parl_orchestrator.metrics import RUN_METRICS
from parl_schemas.agents import AgentReply, AgentTurn, ReleaseInstance
from parl_schemas.base import run_key
from parl_schemas.catalog import RULES, Catalogs
from parl_schemas.errors import ParlError
from parl_schemas.messages import Call, Notice, PlanRequest, Reply, Warm, Withdraw
from parl_schemas.outcomes import Event, Outcome, Status, read_events
from parl_schemas.records import Cancel, ChildEnded, Logged, Resume, RunRecord, Submit, Watch
from parl_schemas.settings import Settings

_MAIL_EVERY_S = 0.1


class Executor(Protocol):
    poison_detector: PoisonDetector

    def submit(
        self,
        call: Call,
        done: Callable[[RunRecord | None], None],
        *,
        measure: Callable[[Call], None],
        suspect: bool,
    ) -> object: ...
    def withdraw(self, withdraw: Withdraw) -> None: ...
    def warm(self, warm: Warm) -> None: ...
    async def drain(self, seconds: float, *, reads: bool) -> None: ...


class Agents(Protocol):
    async def take(self, turn: AgentTurn) -> AgentReply | None: ...
    async def release(self, record: ReleaseInstance) -> None: ...


@dataclass(frozen=True, slots=True)
class Services:
    """The other services."""

    executor: Executor
    agents: Agents
    plan: Callable[[PlanRequest], Coroutine[Any, Any, None]]
    reply: Callable[[Reply], None]


class _Commit(asyncio.Event):
    """Set once a group of records has been committed and applied, or could not be."""

    error: Unwritable | None = None


class LocalOrchestrator:
    def __init__(
        self,
        settings: Settings,
        journal: RunLog,
        catalogs: Catalogs,
        ledger: Ledger,
        services: Services,
        crash: Crash,
    ) -> None:
        self.machine = Machine(catalogs)
        self.observer: Callable[[str, list[Event]], None] | None = None  # Of every run.
        self.on_ended: Callable[[Outcome], None] | None = None
        self.on_notice: Callable[[Notice], None] | None = None
        self._settings = settings
        self._run_log = journal
        self._services = services
        self._loops = Tasks(crash)
        self._work = Tasks(crash)
        # Work for a caller, who is told if the disk is full.
        self._asked = Tasks(lambda error: None if isinstance(error, Unwritable) else crash(error))
        self._chores = Chores(self.append, services.executor.warm, ledger, self._work)
        self._measure = partial(self._chores.forecast.rank, self.machine)
        self._offsets = count()
        self._records: list[RunRecord] = []
        self._outcomes: list[EncodedOutcome] = []
        self._mail: list[RunRecord] = []
        self._queued = asyncio.Event()
        self._applied = _Commit()  # Of what is now queued.
        self._busy = asyncio.Event()
        self._closing = False
        self._stopped: Exception | None = None  # Why nothing more can be logged.

    def start(self, sweep: bool) -> None:
        RUN_METRICS.start()
        RUN_METRICS.machines.add(self.machine)
        self._loops.spawn(self._commit_and_apply())
        self._loops.spawn(self._read_mail())
        if sweep:
            self._loops.spawn(self._sweep())

    async def drain(self) -> None:
        """Start nothing more. Reads can run again, but a write cut short would be in doubt."""
        self._closing = True
        if self._stopped is not None:
            return
        await self._work.cancel()
        await self._services.executor.drain(self._settings.drain_timeout_ms / 1000, reads=False)
        with suppress(Unwritable):  # As after a kill, another process goes on from the log.
            await self.flush()
            await self.flush()  # The outcomes that the first one led to.

    async def close(self) -> None:
        self._closing = True
        RUN_METRICS.machines.discard(self.machine)
        for tasks in (self._loops, self._asked, self._work):
            await tasks.cancel()
        self._chores.clear_timers()

    def append(self, record: RunRecord) -> None:
        if type(record) is Submit or record.key in self.machine.runs:
            self._records.append(record)
            self._queued.set()

    async def flush(self) -> None:
        """Until all that was appended before this call is committed and applied."""
        self._queued.set()
        applied = self._applied
        if self._stopped is None:
            await applied.wait()
        if error := self._stopped or applied.error:
            raise error

    def watch(self, watch: Watch) -> None:
        """It changes nothing that a replay needs, so it is not logged."""
        self._apply(watch, 0)

    async def begin(self, submit: Submit) -> bool:
        """Start a run whose name may be taken. False if it is."""

        async def work() -> bool:
            at = now_ms()
            if began := await self._run_log.begin(submit, at):
                self._apply(submit, at)
            return began

        # Shielded, here and below: a run that is ours on disk must reach the machine.
        return await asyncio.shield(self._asked.spawn(work()))

    async def adopt(self, key: str) -> StoredRun | None:
        """Look a run up, and resume it if its owner is dead."""

        async def work() -> StoredRun | None:
            stored = await self._run_log.find(key, adopt=True)
            if stored is not None and stored.adopted:
                await self._resume(key, await self._run_log.read(key))
            return stored

        return await asyncio.shield(self._asked.spawn(work()))

    async def _resume(self, key: str, log: list[Logged]) -> None:
        submit = log[0].record
        await self._run_log.load_catalogs(self.machine.catalogs, log)
        mail = [
            (id, record)
            for id, record in await self._run_log.pending_records()
            if record.key == key
        ]
        self._chores.inherited.add(key)
        for _, at, record in log:
            for command in self._chores.apply(self.machine, record, next(self._offsets), at):
                # It ended, or needs a person, and its owner may have died before saying so.
                if isinstance(command, PublishOutcome | Notice):
                    self._carry_out(command)
        self.machine.finished.clear()
        # A cancel goes first, so that resuming does not send writes that it would take back.
        for _, record in mail:
            if isinstance(record, Cancel):
                self.append(record)
        self.append(Resume(request_id=submit.request_id, tenant=submit.tenant, rules=RULES))
        await self._deliver(mail)

    async def _commit_and_apply(self) -> None:
        applied = self._applied
        try:
            while True:
                await self._queued.wait()
                self._queued.clear()
                records, outcomes, applied = self._records, self._outcomes, self._applied
                self._records, self._outcomes, self._applied = [], [], _Commit()
                mail, self._mail = self._mail, []
                at = now_ms()
                try:
                    if records or outcomes or mail:
                        await self._run_log.append(records, outcomes, at, mail)
                except Unwritable as full:
                    # A submit's caller is told. The other records are of runs that must go on.
                    self._records[:0] = [r for r in records if type(r) is not Submit]
                    self._outcomes[:0], self._mail[:0] = outcomes, mail
                    applied.error = full
                    applied.set()
                    await asyncio.sleep(RETRY_S)
                    self._queued.set()
                    continue
                for record in records:
                    self._apply(record, at)
                applied.set()
        except BaseException as error:
            # A damaged file, say, or the event loop closing. The runs wait for another process.
            self._stopped = (
                error if isinstance(error, Exception) else ParlError("the engine stopped")
            )
            applied.set()
            self._applied.set()
            raise

    def _apply(self, record: RunRecord, at: int) -> None:
        apply = self._chores.apply if self.observer is None else self._apply_observed
        for command in apply(self.machine, record, next(self._offsets), at):
            self._carry_out(command, type(record) is Resume)
        self.machine.finished.clear()  # Here the journal is what keeps a name taken.
        self._busy.set()

    def _apply_observed(
        self, machine: Machine, record: RunRecord, offset: int, at: int
    ) -> list[Command]:
        assert self.observer is not None
        told = len(before.journal) if (before := machine.runs.get(record.key)) else 0
        commands = self._chores.apply(machine, record, offset, at)
        ended = (command.outcome for command in commands if type(command) is PublishOutcome)
        run = machine.runs.get(record.key) or next(ended, None)
        if run is not None and len(run.journal) > told:
            self.observer(record.key, read_events(run.journal, run.created_at, told, run.answer))
        return commands

    def _carry_out(self, command: Command, suspect: bool = False) -> None:
        """A `suspect` may be what killed the run's last owner."""
        match command:
            case Call() if not self._closing:  # First, as most are.
                self._services.executor.submit(
                    command, self._called, measure=self._measure, suspect=suspect
                )
            case PublishOutcome(outcome=outcome):
                self._chores.clear_timer(outcome.key)
                self._outcomes.append(EncodedOutcome.of(outcome))
                self._queued.set()
                if outcome.parent is not None:
                    self._tell_parent(outcome)
                self._chores.ended(outcome)
                if self.on_ended is not None:
                    self.on_ended(outcome)
                self._services.reply(outcome)
            case Notice() if self.on_notice is not None:
                self.on_notice(command)
            case SendReply():
                self._services.reply(command.reply)
            case _ if self._closing:
                pass  # Whoever resumes the run sends it again.
            case SetTimer():
                self._chores.set_timer(command)
            case RevokeWrite():
                self._chores.revoke(command.call)
            case WithdrawCall():
                self._services.executor.withdraw(command.call.withdrawal())
            case PreWarm():
                self._chores.forecast.expect(self.machine, command)
            case PlanRequest(kind="stop"):
                self._work.spawn(self._services.plan(command))
            case PlanRequest():
                self._work.spawn(self._run(command, suspect, partial(self._services.plan, command)))
            case AgentTurn():
                self._work.spawn(self._run(command, suspect, partial(self._take, command)))
            case ReleaseInstance():
                # Not as work, which a script that ends with its run would cancel.
                self._loops.spawn(self._services.agents.release(command))
            case StartChild():
                self._work.spawn(retry_forever(partial(self._start, command)))

    async def _run(
        self, record: PlanRequest | AgentTurn, suspect: bool, work: Callable[[], Awaitable[None]]
    ) -> None:
        name = record.type if suspect else None  # A run has one of each at a time.
        self._called(await self._services.executor.poison_detector.run(record, name, work))

    async def _take(self, turn: AgentTurn) -> None:
        self._called(await self._services.agents.take(turn))

    async def _start(self, child: StartChild) -> None:
        submit = child.submit
        submit.catalog, submit.pin = submit.catalog or submit.pin, None
        is_ours = submit.key in self.machine.runs
        if not is_ours and not (self._is_awaited(submit) and await self.begin(submit)):
            stored = await self.adopt(submit.key)
            if stored is None:
                return
            if stored.outcome is not None:
                self._tell_parent(stored.outcome)
                return
        if child.cancel is not None:
            self._send(child.cancel)

    def _is_awaited(self, child: Submit) -> bool:
        """A resumed parent asks for its children before it reads its mail. One whose end was in
        that mail may be past retention, and its name free."""
        assert child.parent is not None
        parent = self.machine.runs.get(run_key(child.tenant, child.parent.request_id))
        call = parent.calls.get(child.parent.call) if parent else None
        return call is not None and call.status is Status.RUNNING

    def _tell_parent(self, outcome: Outcome) -> None:
        if outcome.parent is not None:
            # A copy, since the answer also goes to whoever follows the child, who may change it.
            self._send(ChildEnded.of(outcome, outcome.parent).model_copy(deep=True))

    def _send(self, record: RunRecord) -> None:
        """To a run that another process may own. A child's end is committed with its outcome."""
        if record.key in self.machine.runs:
            self.append(record)
        else:
            self._mail.append(record)
            self._queued.set()

    def _called(self, record: RunRecord | None) -> None:
        if record is not None:
            self.append(record)

    async def _read_mail(self) -> None:
        """Other processes can't call this one, so while it has runs it looks for their records."""
        while True:
            if not self.machine.runs:
                self._busy.clear()
                await self._busy.wait()
            await asyncio.sleep(_MAIL_EVERY_S)
            mail = await self._run_log.pending_records()
            if mine := [(id, record) for id, record in mail if record.key in self.machine.runs]:
                await self._deliver(mine)

    async def _deliver(self, mail: list[tuple[int, RunRecord]]) -> None:
        for _, record in mail:
            self.append(record)
        await retry_forever(self.flush)
        if mail:
            await self._run_log.delete_pending([id for id, _ in mail])

    async def _sweep(self) -> None:
        while True:
            await self._run_log.sweep()
            await asyncio.sleep(min(self._settings.retention_ms / 2000, 60))
