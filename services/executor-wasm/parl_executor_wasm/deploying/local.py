"""An embedded engine's agents: their entries and modules are in its SQLite file."""

import asyncio
from typing import TYPE_CHECKING

from parl_infra.ports import Store
from parl_infra.sqlite.run_log import RunLog
from parl_infra.tasks import Crash, Tasks
from parl_schemas.agents import AgentReply, AgentTurn, ReleaseInstance
from parl_schemas.catalog import AgentEntry, CatalogEntry, Catalogs
from parl_schemas.settings import Settings

if TYPE_CHECKING:
    from parl_executor_wasm.host import AgentHost


class LazyAgentHost:
    """The WASM host, started at its first use: a program with no agent never loads wasmtime."""

    def __init__(self, settings: Settings, store: Store, crash: Crash) -> None:
        self.settings = settings
        self.store = store
        self._tasks = Tasks(crash)
        self._host: AgentHost | None = None
        self._started = asyncio.Event()

    async def started(self) -> "AgentHost":
        if self._host is None:
            from parl_executor_wasm.host import AgentHost

            self._host = AgentHost(self.settings, self.store)
            self._tasks.spawn(self._run(self._host))
        await self._started.wait()
        return self._host

    async def _run(self, host: "AgentHost") -> None:
        try:
            async with host.running():
                self._started.set()
                await asyncio.Future()
        finally:
            self._started.set()

    async def take(self, turn: AgentTurn) -> AgentReply | None:
        return await (await self.started()).take(turn)

    async def dismiss(self, dismiss: ReleaseInstance) -> None:
        await (await self.started()).dismiss(dismiss)

    async def prepare(self, module: str) -> None:
        await (await self.started()).prepare(module)

    async def close(self) -> None:
        await self._tasks.cancel()


class LocalRegistry:
    def __init__(
        self, host: LazyAgentHost, journal: RunLog, catalogs: Catalogs, own: list[CatalogEntry]
    ) -> None:
        self.settings = host.settings
        self.store = host.store
        self.host = host
        self._run_log = journal
        self._catalogs = catalogs
        # Apart from `catalogs`, which also gets the old entries of the runs that are resumed.
        self._current = Catalogs()
        for entry in own:
            self._add(entry.name, entry)

    @property
    def version(self) -> str:
        """The catalog that a new run pins."""
        return self._current.latest

    def _add(self, name: str, entry: CatalogEntry) -> None:
        self._catalogs.add(name, entry)
        self._current.add(name, entry)

    async def agents(self, *, fresh: bool = False) -> dict[str, AgentEntry]:
        """Always fresh, since the process that deploys can't call this one."""
        for name, entry in await self._run_log.deployments():
            self._add(name, entry)
        return self._current.agents

    def revision(self, agent: str) -> int:
        return self._current.revisions.get(agent, 0)

    async def prepare(self, module: str) -> None:
        """The other processes of this machine then find it in the cache of compiled modules."""
        await self.host.prepare(module)

    async def publish(self, entry: AgentEntry) -> None:
        await self._run_log.publish(entry)
