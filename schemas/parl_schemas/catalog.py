"""The catalog: which tools exist, and the limits in force.

Entries never change; each is stored under a name made from its content. A catalog version joins
the names of some entries with "+", so any process can build a version without asking another.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field

from parl_schemas.agents import AgentVersion, VersionName
from parl_schemas.base import Versioned
from parl_schemas.limits import Limits
from parl_schemas.tools import ToolSpec
from parl_schemas.values import digest

MAX_ENTRY_BYTES = 16_000_000


class _Entry(Versioned):
    @cached_property
    def name(self) -> str:
        # From the text, not the value: the order of a schema's properties has a meaning.
        return digest(self.model_dump_json(exclude_defaults=True))


class AppEntry(_Entry):
    """The tools of one app, from its executors."""

    type: Literal["app"] = "app"
    app: str
    tools: list[ToolSpec]


class FleetEntry(_Entry):
    """From the orchestrators."""

    type: Literal["fleet"] = "fleet"
    limits: Limits = Limits()
    redis: str | None = None
    """The store's address, without credentials, for clients that were given none."""


class AgentEntry(_Entry):
    """An agent's deployment."""

    type: Literal["agent"] = "agent"
    agent: str
    revision: int
    """Of two entries with one revision, the first logged counts."""
    versions: dict[VersionName, AgentVersion]
    """Those that a request may pin, the oldest first."""
    weights: dict[str, int]
    """The percentage of other requests that each version gets. They add up to 100."""
    before: list[str] = Field(default_factory=list)
    """The versions that had all requests earlier, for a rollback. The latest is last."""
    built: str | None = None
    """The project's own build when this was deployed, so that only a newer one replaces it."""

    @property
    def main(self) -> str:
        """The version that is not the canary."""
        return next(iter(self.weights))

    def pick(self, key: str) -> str:
        """The version for a run, which a hash keeps the same on replay."""
        point = int(digest(key), 16) % 100
        for version, weight in self.weights.items():
            if (point := point - weight) < 0:
                return version
        return self.main


CatalogEntry = Annotated[AppEntry | FleetEntry | AgentEntry, Field(discriminator="type")]


@dataclass(frozen=True, slots=True)
class Catalog:
    """One version."""

    tools: dict[str, ToolSpec]
    apps: dict[str, str]  # The app that serves each tool.
    limits: Limits
    # Whether any tool has the feature. A run pays for none that its catalog lacks.
    warms: bool = False
    speculates: bool = False
    sheds: bool = False

    @classmethod
    def of(cls, entries: Iterable[CatalogEntry]) -> "Catalog":
        tools, apps, limits = {}, {}, Limits()
        for entry in entries:
            if isinstance(entry, FleetEntry):
                limits = entry.limits
            if not isinstance(entry, AppEntry):
                continue
            for tool in entry.tools:
                tools[tool.name], apps[tool.name] = tool, entry.app
        return cls(
            tools,
            apps,
            limits,
            warms=any(tool.warms for tool in tools.values()),
            speculates=any(tool.profile.speculative for tool in tools.values()),
            sheds=not all(tool.profile.critical for tool in tools.values()),
        )


class Catalogs:
    """Every entry seen so far. The newest of each app, and of the fleet, make `latest`."""

    def __init__(self) -> None:
        self.latest = ""
        self.fleet: FleetEntry | None = None
        self.agents: dict[str, AgentEntry] = {}
        self._entries: dict[str, CatalogEntry] = {}
        self._newest: dict[str | None, str] = {}
        self._versions: dict[str, Catalog] = {}

    def add(self, name: str, entry: CatalogEntry) -> None:
        self._entries[name] = entry
        if isinstance(entry, FleetEntry):
            self.fleet = entry
        owner = entry.app if isinstance(entry, AppEntry) else None
        if isinstance(entry, AgentEntry):
            if (known := self.agents.get(entry.agent)) and known.revision >= entry.revision:
                return
            self.agents[entry.agent], owner = entry, f"agent {entry.agent}"
        # Moved to the end: where two apps have a tool of one name, the newer app serves it.
        self._newest.pop(owner, None)
        self._newest[owner] = name
        self.latest = "+".join(self._newest.values())

    def __contains__(self, version: str) -> bool:
        return version in self._versions or all(n in self._entries for n in version.split("+"))

    def __getitem__(self, version: str) -> Catalog:
        if version not in self._versions:
            self._versions[version] = Catalog.of(self._entries[n] for n in version.split("+"))
        return self._versions[version]
