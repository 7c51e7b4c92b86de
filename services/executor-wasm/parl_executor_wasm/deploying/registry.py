"""The port between `Deployer` and the place where an engine keeps its agents."""

from abc import ABC, abstractmethod

from parl_infra.ports import Store
from parl_schemas.catalog import AgentEntry
from parl_schemas.settings import Settings


class AgentRegistry(ABC):
    settings: Settings

    @property
    @abstractmethod
    def store(self) -> Store:
        """Where the agents' modules are kept."""

    @abstractmethod
    async def agents(self, *, fresh: bool = False) -> dict[str, AgentEntry]:
        """The deployed agents. With `fresh`, all that was published before this call is seen."""

    @abstractmethod
    def revision(self, agent: str) -> int:
        """The agent's latest revision, even one that removed the agent, or else 0."""

    @abstractmethod
    async def prepare(self, module: str) -> None:
        """Waits until the processes that will run the module have compiled it."""

    @abstractmethod
    async def publish(self, entry: AgentEntry) -> None:
        """Proposes the entry. If two entries have the same revision, the first one wins."""
