"""The transport to an engine in this process, and to runs that other processes own."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from parl.transports.backpressure import Backpressure
from parl.transports.replies import ReplyRouter, RunReplies
from parl_core.machine import Run as RunState
from parl_core.replay import Replay
from parl_embedded.engine import Engine
from parl_executor.tool import Tool
from parl_infra.latency import Count
from parl_infra.sqlite.database import Unwritable, retry_forever
from parl_infra.sqlite.run_log import StoredRun
from parl_infra.tasks import Tasks
from parl_schemas.base import Record, run_key
from parl_schemas.catalog import Catalog
from parl_schemas.errors import ConfigError
from parl_schemas.messages import Events, Receipt
from parl_schemas.outcomes import Outcome
from parl_schemas.records import Cancel, Logged, RunRecord, Send, Submit
from parl_schemas.settings import Settings
from parl_schemas.summaries import Position, Selection, Summary, summarize
from parl_schemas.tenants import policy_of

_MAX_CACHED_SUMMARIES = 2000
_REPLY_CHANNEL = "local"
_POLL_EVERY_S = 0.05


class EmbeddedTransport:
    def __init__(
        self, settings: Settings, directory: Path | None, app: str | None, tools: list[Tool]
    ) -> None:
        self.replies = ReplyRouter()
        self.engine = engine = Engine(settings, directory, app, tools, self.replies.deliver)
        self.catalogs, self.registry = engine.catalogs, engine.registry
        self.settings, self.threads = settings, engine.threads
        self.backpressure = Backpressure(engine.orchestrator.flush, settings.max_waiting_submits)
        self._orchestrator, self._run_log = engine.orchestrator, engine.run_log
        self._pending_writes = Tasks(engine.crash)
        self._polled: set[str] = set()
        self._summaries: OrderedDict[tuple[str, tuple[int, int] | None], Summary] = OrderedDict()

    @asynccontextmanager
    async def running(self) -> AsyncIterator["EmbeddedTransport"]:
        async with self.engine.running(on_stopped=self.replies.close):
            self.engine.crash.add_listener(self.replies.close)
            yield self

    def _owns(self, key: str) -> bool:
        return self._orchestrator.host.has(key)

    async def known_catalog(self) -> Catalog:
        await self.registry.agents()
        if self.engine.app is None and (entry := await self._run_log.app_entry()) is not None:
            stored = Catalog.of([entry])
            return replace(stored, agents=self.catalog().agents | stored.agents)
        return self.catalog()

    def catalog(self) -> Catalog:
        return self.catalogs[self.registry.version]

    async def admit(self, submit: Submit) -> None:
        if (policy := policy_of(self.engine.settings.tenants, submit.tenant)).has_quota:
            await self._orchestrator.flush()  # A run's result is delivered before it commits.
            await self.engine.quotas.admit(submit.tenant, submit.request_id, policy)

    async def submit(self, submit: Submit, run: RunReplies, named: bool) -> None:
        if self.engine.app is None:
            raise ConfigError("to submit a run, give connect() an app, or kafka=")
        if self.catalogs.agents and submit.agent is None:  # A plan may call an agent.
            await self.registry.agents()
        submit.catalog = self.registry.version
        if not named:
            self._orchestrator.append(submit)
            await self._orchestrator.flush()
        while named and not await self._orchestrator.begin(submit):
            stored = await self._run_log.find(run.key, adopt=False)
            if stored is not None:  # Otherwise the run has just expired, and its id is free.
                run.fingerprint = stored.fingerprint
                if stored.fingerprint in submit.fingerprints:
                    await self.attach(run)
                return
        self.replies.hold_only_key(run)

    async def attach(self, run: RunReplies) -> None:
        stored = await self._load(run)
        if run.outcome is None and not self._owns(run.key) and run.key not in self._polled:
            self._polled.add(run.key)
            self.engine.tasks.spawn(self._poll_foreign_run(run.key))
        run.receive(Receipt(request_id=run.request_id, fingerprint=stored.fingerprint))

    async def _load(self, run: RunReplies) -> StoredRun:
        if self.engine.app is None:
            stored = await self._run_log.find(run.key, adopt=False)
        else:
            stored = await self._orchestrator.adopt(run.key)
        if stored is None:
            raise run.unknown_error()
        if stored.outcome is not None:
            run.receive(stored.outcome)
            self.replies.release(run)
        return stored

    async def _poll_foreign_run(self, key: str) -> None:
        """Polls a run that another process owns, and adopts the run if that process dies."""
        replay = Replay(self.catalogs)
        while (run := self.replies.runs.get(key)) is not None and run.outcome is None:
            if run.awaited:
                try:
                    await retry_forever(partial(self._load, run))
                except LookupError as error:
                    run.fail(error)
                    break
                if self._owns(key):
                    if run.wants_events:
                        self.follow(run)
                    break
                if run.wants_events:
                    replay.feed(await self._read(key, replay.offset))
                    events = replay.events(len(run.events))
                    run.receive(Events(request_id=run.request_id, events=events))
            del run  # A reference here would keep it from being freed.
            await asyncio.sleep(_POLL_EVERY_S)
        self._polled.discard(key)

    async def is_served(self, key: str) -> bool:
        """Whether the run has ended, or has a live owner to read its pending records."""
        stored = await self._run_log.find(key, adopt=False)
        return stored is not None and (stored.has_live_owner or stored.outcome is not None)

    def append(self, record: RunRecord) -> None:
        self.replies.check()
        if self._owns(record.key):
            self._orchestrator.append(record)
        elif record.key in self._polled:
            self._pending_writes.spawn(self._run_log.add_pending(record))
        elif isinstance(record, Cancel):
            self._pending_writes.spawn(self._cancel_once_begun(record))

    async def _cancel_once_begun(self, cancel: Cancel) -> None:
        """A submit that was interrupted may still be on its way to the file."""
        with suppress(Unwritable):
            await self._orchestrator.flush()
            await self._run_log.find(cancel.key, adopt=False)  # It queues behind a named submit.
        self._orchestrator.append(cancel)

    async def flush(self) -> None:
        await self._pending_writes.wait()
        await self._orchestrator.flush()

    async def send(self, record: RunRecord, run: RunReplies) -> bool:
        self.replies.check()
        if not self._owns(run.key):
            await self._orchestrator.flush()  # Its outcome may be on its way to the file.
            await self._load(run)
        if self._owns(run.key):
            if isinstance(record, Send):
                record.reply_to = _REPLY_CHANNEL
            self._orchestrator.append(record)
            await self._orchestrator.flush()
        elif run.outcome is None:
            await self._run_log.add_pending(record)
            while await self._run_log.has_pending(run.key):
                stored = await self._load(run)
                if stored.outcome is not None or not stored.has_live_owner:
                    return stored.outcome is None
                await asyncio.sleep(_POLL_EVERY_S)
        return False

    async def status(self, run: RunReplies) -> Outcome:
        self.replies.check()
        if (live := await self._orchestrator.peek(run.key)) is not None:
            return self._orchestrator.machine.status(live).model_copy(deep=True)
        await self._orchestrator.flush()
        stored = await self._status(run.key)
        if stored is None:
            raise run.unknown_error()
        run.receive(stored)
        return stored

    async def _status(self, key: str) -> Outcome | None:
        stored = await self._run_log.find(key, adopt=False)
        if stored is None:
            return None
        return stored.outcome or Replay(self.catalogs).feed(await self._read(key)).status()

    def follow(self, run: RunReplies) -> None:
        if self._owns(run.key):
            self._orchestrator.watch(run.watch_request(_REPLY_CHANNEL, "events"))

    async def recent(self, runs: Selection, after: Position | None, count: int) -> list[Position]:
        await self._orchestrator.flush()
        return await self._run_log.recent(runs, after, count)

    async def summaries(self, tenant: str, ids: list[str]) -> list[Summary | None]:
        keys = [run_key(tenant, id) for id in ids]
        ended = await self._run_log.revisions(keys)
        return await asyncio.gather(*(self._summary(key, ended.get(key)) for key in keys))

    async def _summary(self, key: str, revision: tuple[int, int] | None) -> Summary | None:
        """Caches ended runs' summaries, since a dashboard asks for them again and again."""
        if (kept := self._summaries.get((key, revision))) is not None:
            return kept
        live = await self._orchestrator.peek(key)
        view = await self._status(key) if live is None else self._orchestrator.machine.view(live)
        if view is None:
            return None
        summary = summarize(view)
        if revision is not None:
            self._summaries[key, revision] = summary
            if len(self._summaries) > _MAX_CACHED_SUMMARIES:
                self._summaries.popitem(last=False)
        return summary

    async def latencies(self, tenant: str, width_ms: int, since: int, until: int) -> list[Count]:
        await self._orchestrator.flush()
        return await self._run_log.latencies(tenant, width_ms, since, until)

    async def similar(self, tenant: str, text: str, limit: int) -> list[str]:
        return await self.engine.similar(tenant, text, limit)

    async def history(self, run: RunReplies) -> list[Logged]:
        return await self._read(run.key)

    async def state(self, run: RunReplies) -> RunState | None:
        return Replay(self.catalogs).feed(await self._read(run.key)).run

    async def _read(self, key: str, after: int = 0) -> list[Logged]:
        log = await self._run_log.read(key, after)
        await self._run_log.load_catalogs(self.catalogs, log)
        return log

    async def amend(self, outcome: Outcome) -> None:
        await (self._run_log.erase if outcome.forgotten else self._run_log.amend)(outcome)

    async def expired_outcome(self, tenant: str, request_id: str) -> Outcome | None:
        return await self._run_log.outcome(run_key(tenant, request_id))

    async def erase_large_values(self, run: Record) -> None:
        """Nothing to do: large values are in the log, like any other."""

    async def wipe(self, erased: list[Outcome]) -> None:
        self._summaries.clear()
        await self.engine.wipe(erased)
