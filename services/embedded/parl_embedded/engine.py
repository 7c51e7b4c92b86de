"""Builds the services of an embedded engine, and starts and stops them in order."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from parl_embedded.adapters import LocalDispatcher
from parl_embedded.orchestrator import LocalOrchestrator
from parl_executor.agent_instances import AgentInstances, current_instances
from parl_executor.executor import Executor
from parl_executor.tool import Tool, entry_of
from parl_executor_wasm.deploying import Deployer
from parl_executor_wasm.deploying.local import LocalRegistry
from parl_executor_wasm.lazy_host import LazyAgentHost
from parl_infra import similar
from parl_infra.ledger import Ledger
from parl_infra.sqlite.database import Database, retry_forever
from parl_infra.sqlite.quotas import SqliteQuotas
from parl_infra.sqlite.run_log import RunLog
from parl_infra.sqlite.store import SqliteStore
from parl_infra.sqlite.threads import SqliteThreads
from parl_infra.tasks import Crash, Tasks, first_of
from parl_planner.planner import Planner
from parl_schemas.catalog import CatalogEntry, Catalogs
from parl_schemas.errors import ConfigError
from parl_schemas.messages import Reply
from parl_schemas.outcomes import Event, Outcome
from parl_schemas.records import RunRecord
from parl_schemas.settings import Settings

if TYPE_CHECKING:
    from parl_orchestrator.indexing.local import Indexer

_RESUMED_AT_ONCE = 250  # Each holds its log in memory meanwhile.
_RESUME_EVERY_S = 0.5


class Engine:
    def __init__(
        self,
        settings: Settings,
        directory: Path | None,
        app: str | None,
        tools: list[Tool],
        reply: Callable[[Reply], None],
    ) -> None:
        """`reply` gets the outcomes and events of the runs that this process owns. With no `app`,
        the engine looks at runs and leaves records for their owners, but runs none."""
        self.settings = settings
        self.app = app
        self.catalogs = Catalogs()
        self.crash = Crash()
        self.tasks = Tasks(self.crash)  # Cancelled first when the engine stops.
        self._entries: list[CatalogEntry] = [settings.fleet_entry(), entry_of(app or "", tools)]
        self._indexer: Indexer | None = None

        self._database = Database(directory, settings.sqlite_synchronous)
        self.run_log = RunLog(self._database, app or "", settings.retention_ms)
        self.quotas = SqliteQuotas(self._database)
        self.threads = SqliteThreads(self._database, settings.turn_keep_ms)
        store = SqliteStore(self._database)
        ledger = Ledger.open(store, settings, single_process=True)
        self._planner = Planner(settings, self.catalogs, self._append, self.threads)
        self._executor = Executor(
            tools, (), settings, store, ledger, self.crash, app or "", self._append
        )
        self._agents = LazyAgentHost(settings, store, self.crash)
        self.registry = LocalRegistry(self._agents, self.run_log, self.catalogs, self._entries)
        instances = AgentInstances(
            tools,
            self.catalogs,
            lambda: self.registry.version,
            self._executor.poison_detector,
            self.crash,
            self.threads,
        )
        self._executor.calls_context.run(current_instances.set, instances)
        self._dispatcher = LocalDispatcher(
            self._executor, self._planner, self._agents, instances, self._append, self.crash
        )
        self.orchestrator = LocalOrchestrator(
            settings,
            self.run_log,
            self.catalogs,
            ledger,
            self.threads,
            self._dispatcher,
            reply,
            self.crash,
        )

    def _append(self, record: RunRecord) -> None:
        self.orchestrator.append(record)

    @asynccontextmanager
    async def running(self, on_stopped: Callable[[], None]) -> AsyncIterator["Engine"]:
        """`on_stopped` is called as soon as no run can go on, before the services close."""
        async with AsyncExitStack() as stack:
            stack.callback(self.run_log.close)
            stack.push_async_callback(self._database.close)
            stack.push_async_callback(self._planner.aclose)
            await self.run_log.open(self._entries)
            stack.push_async_callback(self._agents.close)
            await self.registry.agents()
            if self.app is not None and self.registry.settings.agents:
                await Deployer(self.registry).deploy_builds(again=True)
            await self._start_optional_services(stack)
            stack.push_async_callback(self._executor.close)
            stack.callback(on_stopped)
            stack.push_async_callback(self._stop)
            self._executor.start()
            self.orchestrator.start(sweep=self.app is not None)
            yield self

    async def _start_optional_services(self, stack: AsyncExitStack) -> None:
        """The index, traces and webhooks. Each is imported only if it is set up."""
        settings, directory, runs = self.settings, self._database.directory, self.orchestrator
        if settings.embedder is not None:
            from parl_infra.similar.on_sqlite import on_sqlite
            from parl_orchestrator.indexing.local import Indexer

            index = await stack.enter_async_context(on_sqlite(settings, directory))
            self._indexer = Indexer(settings, index, self.run_log, runs.views)
            await stack.enter_async_context(self._indexer.running(self.crash))
            runs.outcomes.on_ended, self._planner.examples.index = self._indexer.ended, index
        if self.app is None:
            return
        if settings.otlp_url is not None:
            from parl_infra.telemetry.tracing import exporting

            stack.enter_context(exporting(settings, self.app))
        if settings.webhooks:
            from parl_orchestrator.webhooks.local import sending

            webhooks = sending(settings, self._database, self.crash)
            self._dispatcher.on_notice = await stack.enter_async_context(webhooks)

    async def _stop(self) -> None:
        try:
            await self.tasks.cancel()
            if self.crash.error is None:
                await first_of(self.orchestrator.drain(), self.crash.watch())
        finally:
            await self.orchestrator.close()

    def observe(self, observer: Callable[[str, list[Event]], None]) -> None:
        """`observer` is given each run's key and events, as they happen in this process."""
        self.orchestrator.host.observer = observer

    async def keep_resuming(self, resumed: Callable[[str], None] = lambda key: None) -> None:
        """Take over every run of this app that has no live owner: now, and until it closes."""

        async def again() -> None:
            while True:
                await asyncio.sleep(_RESUME_EVERY_S)
                await retry_forever(partial(self._resume_all, resumed))

        await self._resume_all(resumed)
        if self._database.directory is not None:
            self.tasks.spawn(again())

    async def _resume_all(self, resumed: Callable[[str], None]) -> None:
        await self.registry.agents()  # For plans, which learn of a first agent in no other way.
        if not (dead := await self.run_log.dead_owners()):
            return
        # A replayed run may have a cancel for a dormant child, whose timer is overdue.
        with self.orchestrator.host.dormant.timers_held():
            await self.orchestrator.adopt_dormant(dead, resumed)
            await self._replay_all(await self.run_log.runs_of(dead), resumed)

    async def _replay_all(self, keys: list[str], resumed: Callable[[str], None]) -> None:
        for start in range(0, len(keys), _RESUMED_AT_ONCE):
            some = keys[start : start + _RESUMED_AT_ONCE]
            found = await asyncio.gather(*map(self.orchestrator.adopt, some))
            for key, stored in zip(some, found, strict=True):
                if stored is not None and stored.adopted:
                    resumed(key)

    async def wipe(self, erased: list[Outcome]) -> None:
        """Takes these runs out of the index, and all deleted bytes out of the files."""
        await self._database.wipe_deleted()
        directory = self._database.directory
        if self._indexer is not None:
            await self._indexer.forget(erased)
        elif directory is not None and (directory / similar.FILE).exists():
            from parl_infra.similar.file import IndexFile
            from parl_infra.similar.on_sqlite import SqliteVectorSets

            async with aclosing(IndexFile(directory)) as file:
                await SqliteVectorSets(file).forget(erased)

    async def similar(self, tenant: str, text: str, limit: int) -> list[str]:
        if self._indexer is None:
            raise ConfigError("runs are not indexed; set embedder, to `local` for example")
        return await self._indexer.search(tenant, text, limit)
