"""The log of the runs that this process owns, and the host that applies it.

A record is committed before the machine sees it, so a new process that replays a run's log reaches
the state that the dead one acted on. A record for another process's run is left in SQLite as a
*pending* record, for its owner to pick up.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import count

from parl_core import snapshots
from parl_core.machine import Machine, Run
from parl_core.machine.commands import SendReply, StartChild
from parl_core.snapshots.dormant import HEADER_BYTES, read_header
from parl_embedded.adapters import LocalDispatcher, LocalReplies, SqliteOutcomes
from parl_embedded.idle_runs import IdleRuns
from parl_infra import garbage_collection
from parl_infra.ledger import Ledger
from parl_infra.ports import Threads
from parl_infra.sqlite.database import RETRY_S, Unwritable, retry_forever
from parl_infra.sqlite.run_log import EncodedOutcome, RunLog, StoredRun
from parl_infra.tasks import Crash, Tasks, now_ms
from parl_orchestrator.forecast import Forecast
from parl_orchestrator.host import REPLAYED_EMBEDDED, Host
from parl_orchestrator.metrics import RUN_METRICS
from parl_orchestrator.ports import Ports
from parl_schemas.base import run_key
from parl_schemas.catalog import RULES, Catalogs
from parl_schemas.errors import ParlError
from parl_schemas.messages import Reply
from parl_schemas.outcomes import Outcome, Status
from parl_schemas.records import (
    Cancel,
    ChildEnded,
    Logged,
    NextTurn,
    Resume,
    RunRecord,
    Submit,
    Watch,
)
from parl_schemas.settings import Settings

_POLL_S = 0.1
_WHILE_CLOSING = (*REPLAYED_EMBEDDED, SendReply)  # A `Resume` gives the other commands again.


class _Commit(asyncio.Event):
    """Set once a group of records has been committed and applied, or could not be."""

    error: Unwritable | None = None


class LocalOrchestrator:
    def __init__(
        self,
        settings: Settings,
        run_log: RunLog,
        catalogs: Catalogs,
        ledger: Ledger,
        threads: Threads,
        dispatcher: LocalDispatcher,
        reply: Callable[[Reply], None],
        crash: Crash,
    ) -> None:
        self.machine = Machine(catalogs)
        self.outcomes = SqliteOutcomes(run_log, self._commit_outcome, reply)
        replies = LocalReplies(reply)
        ports = Ports(self, dispatcher, replies, self.outcomes, threads, self._has_catalog)
        forecast = Forecast(dispatcher.executor.warm)
        self.host = Host(self.machine, ports, ledger, forecast, dispatcher.work)
        self._idle_runs = IdleRuns(self.host)
        self._settings = settings
        self._run_log = run_log
        self._dispatcher = dispatcher
        self._loops = Tasks(crash)
        # Clients' requests. A full disk fails only the request, and not the engine.
        self._requests = Tasks(
            lambda error: None if isinstance(error, Unwritable) else crash(error)
        )
        self._offsets = count()
        self._records: list[RunRecord] = []
        self._outcomes: list[EncodedOutcome] = []
        self._forwarded: list[RunRecord] = []
        self._queued = asyncio.Event()
        self._applied = _Commit()  # For the records that are queued now.
        self._may_have_runs = asyncio.Event()
        self._closing = False
        self._stop_error: Exception | None = None  # Why nothing more can be logged.

    def start(self, sweep: bool) -> None:
        RUN_METRICS.start()
        RUN_METRICS.machines[self.machine] = self.host.dormant
        self._loops.spawn(self._commit_and_apply())
        self._loops.spawn(self._poll())
        if sweep:
            self._loops.spawn(self._sweep())

    async def drain(self) -> None:
        """Start nothing more. Reads can run again, but a write cut short would be in doubt."""
        self._closing = True
        if self._stop_error is not None:
            return
        await self._dispatcher.work.cancel()
        await self._dispatcher.instances.close()
        await self._dispatcher.executor.drain(self._settings.drain_timeout_ms / 1000, reads=False)
        with suppress(Unwritable):  # As after a kill, another process goes on from the log.
            await self.flush()
            await self.flush()  # Commits the outcomes that the first flush led to.

    async def close(self) -> None:
        self._closing = True
        RUN_METRICS.machines.pop(self.machine, None)
        dispatcher = self._dispatcher
        for tasks in (self._loops, self._requests, dispatcher.work, dispatcher.releases):
            await tasks.cancel()
        await dispatcher.instances.close()
        self.host.stop_timers()

    def append(self, record: RunRecord) -> None:
        if type(record) is Submit or self.host.has(record.key):
            self._records.append(record)
            self._queued.set()

    async def flush(self) -> None:
        """Waits until all that was appended before this call is committed and applied."""
        self._queued.set()
        applied = self._applied
        if self._stop_error is None:
            await applied.wait()
        if error := self._stop_error or applied.error:
            raise error

    def watch(self, watch: Watch) -> None:
        """A `Watch` changes nothing that a replay needs, so it is not logged. But only a
        commit may wake a dormant run, since that deletes its stored snapshot."""
        if watch.key in self.host.dormant.entries:
            self.append(watch)
        else:
            self._apply(watch, 0)

    async def peek(self, key: str) -> Run | None:
        """One of this process's live runs, only to read. It does not wake a dormant run."""
        if key in self.host.dormant.entries:
            if snapshot := self._idle_runs.unstored.get(key) or await self._run_log.snapshot(key):
                await self._load_catalogs([snapshot])
                return snapshots.decode_dormant(snapshot)
            await self.flush()  # A commit is waking it.
        return self.machine.runs.get(key)

    async def views(self, dormant_since: int) -> AsyncIterator[Outcome]:
        for key in self.host.keys(dormant_since):
            if (run := await self.peek(key)) is not None and run.catalog:
                yield self.machine.view(run)

    async def _load_catalogs(self, dormant: Iterable[bytes]) -> None:
        versions = {read_header(snapshot).catalog.decode() for snapshot in dormant}
        await self._run_log.load_versions(self.machine.catalogs, versions)

    async def begin(self, submit: Submit) -> bool:
        """Start a run whose name may be taken. False if the name is taken."""

        async def work() -> bool:
            at = now_ms()
            if began := await self._run_log.begin(submit, at):
                self._apply(submit, at)
            return began

        # Shielded, here and below: a run that is ours on disk must reach the machine.
        return await asyncio.shield(self._requests.spawn(work()))

    async def adopt(self, key: str) -> StoredRun | None:
        """Look a run up, and resume it if its owner is dead."""

        async def work() -> StoredRun | None:
            stored = await self._run_log.find(key, adopt=True)
            if stored is not None and stored.adopted:
                await self._resume(key, await self._run_log.read(key))
            return stored

        return await asyncio.shield(self._requests.spawn(work()))

    async def adopt_dormant(self, dead: list[str], adopted: Callable[[str], None]) -> None:
        """Takes over the dormant runs of these dead owners, and replays none of them."""

        async def work() -> None:
            async for page in self._run_log.adopt_dormant(dead, HEADER_BYTES):
                self.host.dormant.inherit(page)
                self._may_have_runs.set()
                for key, _ in page:
                    adopted(key)

        await asyncio.shield(self._requests.spawn(work()))

    async def _resume(self, key: str, log: list[Logged]) -> None:
        submit = log[0].record
        await self._run_log.load_catalogs(self.machine.catalogs, log)
        pending = [
            (id, record)
            for id, record in await self._run_log.pending_records()
            if record.key == key
        ]
        for _, at, record in log:
            self.host.replay(record, next(self._offsets), at, REPLAYED_EMBEDDED)
        self.machine.finished.clear()
        # A cancel goes first, so that resuming does not send writes that it would take back.
        for _, record in pending:
            if isinstance(record, Cancel):
                self.append(record)
        self.append(Resume(request_id=submit.request_id, tenant=submit.tenant, rules=RULES))
        await self._append_pending(pending)

    async def _commit_and_apply(self) -> None:
        applied = self._applied
        try:
            while True:
                await self._queued.wait()
                self._queued.clear()
                records, outcomes, applied = self._records, self._outcomes, self._applied
                self._records, self._outcomes, self._applied = [], [], _Commit()
                pending, self._forwarded = self._forwarded, []
                at, dormancy = now_ms(), self._idle_runs.before_commit(records)
                try:
                    if records or outcomes or pending or dormancy:
                        woken = await self._run_log.append(records, outcomes, at, pending, dormancy)
                except Unwritable as full:
                    # A submit's caller is told. The other records are of runs that must go on.
                    self._records[:0] = [r for r in records if type(r) is not Submit]
                    self._outcomes[:0], self._forwarded[:0] = outcomes, pending
                    applied.error = full
                    applied.set()
                    await asyncio.sleep(RETRY_S)
                    self._queued.set()
                    continue
                if dormancy is not None:
                    await self._load_catalogs(woken.values())
                    self._idle_runs.after_commit(dormancy, woken, self._apply)
                with garbage_collection.paused:
                    self._apply_all(records, at)
                applied.set()
        except BaseException as error:
            # A damaged file, say, or the event loop closing. The runs wait for another process.
            self._stop_error = (
                error if isinstance(error, Exception) else ParlError("the engine stopped")
            )
            applied.set()
            self._applied.set()
            raise

    def _apply(self, record: RunRecord, at: int) -> None:
        self._apply_all([record], at)

    def _apply_all(self, records: list[RunRecord], at: int) -> None:
        host, only = self.host, _WHILE_CLOSING if self._closing else None
        for record in records:
            host.apply_in_batch(record, next(self._offsets), at, only)
            self.machine.finished.clear()  # Here the SQLite file is what keeps a name taken.
        host.end_batch()
        if records:
            self._may_have_runs.set()

    def _commit_outcome(self, outcome: Outcome) -> None:
        self._outcomes.append(EncodedOutcome.of(outcome))
        self._queued.set()

    async def _has_catalog(self, version: str) -> bool:
        return version in self.machine.catalogs

    def start_child(self, child: StartChild) -> None:
        self._dispatcher.work.spawn(retry_forever(partial(self._start_child, child)))

    async def _start_child(self, child: StartChild) -> None:
        submit = child.submit
        submit.catalog, submit.pin = submit.catalog or submit.pin, None
        is_ours = self.host.has(submit.key)
        if not is_ours and not (await self._is_awaited(submit) and await self.begin(submit)):
            stored = await self.adopt(submit.key)
            if stored is None:
                return
            if (outcome := stored.outcome) is not None:
                if outcome.parent is not None:
                    self.forward(ChildEnded.of(outcome, outcome.parent))
                return
        if child.cancel is not None:
            self.forward(child.cancel)

    async def _is_awaited(self, child: Submit) -> bool:
        """Whether the parent still waits for this child. A resumed parent submits its children
        before it reads its pending records, which may hold a child's end. If that child is past
        retention, its request_id is free, but it must not run again."""
        assert child.parent is not None
        parent = await self.peek(run_key(child.tenant, child.parent.request_id))
        call = parent.calls.by_id.get(child.parent.call) if parent else None
        return call is not None and call.status is Status.RUNNING

    def forward(self, record: RunRecord) -> None:
        """A child's end is committed together with its outcome, wherever its parent is."""
        # A copy, since a child's answer also goes to the child's client, which may change it.
        record = record.model_copy(deep=True)
        if self.host.has(record.key):
            self.append(record)
        else:
            self._forwarded.append(record)
            self._queued.set()

    async def remind(self, record: NextTurn) -> None:
        if self.host.has(record.key):
            self.append(record)
            return
        with suppress(Unwritable):
            await self.flush()  # Its outcome may be on its way to the file.
            stored = await self.adopt(record.key)
            if stored is None or stored.outcome is not None:
                self._apply(record, 0)
            elif stored.has_live_owner:
                self.forward(record)

    async def _poll(self) -> None:
        """While this process has runs, looks for those that are idle, and for the records of other
        processes, which can't call this one."""
        while True:
            if not (self.machine.runs or self.host.dormant.entries):
                self._may_have_runs.clear()
                await self._may_have_runs.wait()
            await asyncio.sleep(_POLL_S)
            if not self._closing and self._idle_runs.scan():  # Closing drops commands.
                self._queued.set()
            pending = await self._run_log.pending_records()
            if mine := [(id, record) for id, record in pending if self.host.has(record.key)]:
                await self._append_pending(mine)

    async def _append_pending(self, pending: list[tuple[int, RunRecord]]) -> None:
        for _, record in pending:
            self.append(record)
        await retry_forever(self.flush)
        if pending:
            await self._run_log.delete_pending([id for id, _ in pending])

    async def _sweep(self) -> None:
        while True:
            await self._run_log.sweep()
            await asyncio.sleep(min(self._settings.retention_ms / 2000, 60))
