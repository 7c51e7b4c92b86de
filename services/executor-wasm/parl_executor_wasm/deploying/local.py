"""`AgentRegistry` for an embedded engine: entries and modules are in its SQLite file."""

from parl_executor_wasm.deploying.registry import AgentRegistry
from parl_executor_wasm.lazy_host import LazyAgentHost
from parl_infra.ports import Store
from parl_infra.sqlite.run_log import RunLog
from parl_schemas.catalog import AgentEntry, CatalogEntry, Catalogs


class LocalRegistry(AgentRegistry):
    def __init__(
        self, host: LazyAgentHost, run_log: RunLog, catalogs: Catalogs, own: list[CatalogEntry]
    ) -> None:
        self.settings = host.settings
        self._host = host
        self._run_log = run_log
        self._catalogs = catalogs
        # Separate from `catalogs`, which also gets the old entries of resumed runs.
        self._current = Catalogs()
        for entry in own:
            self._add(entry.name, entry)

    @property
    def store(self) -> Store:
        return self._host.store

    @property
    def version(self) -> str:
        """The catalog that a new run pins."""
        return self._current.latest

    def _add(self, name: str, entry: CatalogEntry) -> None:
        self._catalogs.add(name, entry)
        self._current.add(name, entry)

    async def agents(self, *, fresh: bool = False) -> dict[str, AgentEntry]:
        """Always reads the file, since another process may have deployed without notice."""
        for name, entry in await self._run_log.deployments():
            self._add(name, entry)
        return self._current.agents

    def revision(self, agent: str) -> int:
        return self._current.revisions.get(agent, 0)

    async def prepare(self, module: str) -> None:
        """Other processes on this machine then find the module in the compile cache."""
        await self._host.prepare(module)

    async def publish(self, entry: AgentEntry) -> None:
        await self._run_log.publish(entry)
