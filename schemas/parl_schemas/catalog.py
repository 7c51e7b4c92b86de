"""The catalog: which tools exist, and the limits in force.

Entries never change; each is stored under a name made from its content. A catalog version joins
the names of some entries with "+", so any process can build a version without asking another.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Literal, TypeVar

from pydantic import Field

from parl_schemas.agents import APP_VERSION, AgentVersion, VersionName
from parl_schemas.base import Versioned
from parl_schemas.built_ins import (
    ANY_OBJECT,
    ASK_USER,
    BUILT_INS,
    SEARCH,
    WithHiddenTools,
    is_hidden,
)
from parl_schemas.errors import UnknownAgent, suggest
from parl_schemas.fleet import CutOff, Loss, Routing, Serving
from parl_schemas.limits import Limits
from parl_schemas.plan_text import python_names
from parl_schemas.tenants import Policy, policy_of
from parl_schemas.tools import ToolProfile, ToolSpec
from parl_schemas.values import digest

T = TypeVar("T")

MAX_ENTRY_BYTES = 16_000_000

RULES = 2
"""The version of the machine's decisions. A log must replay as it first ran, or a run would lose
track of its writes. So any change to a decision applies only from a new version on."""


class _NamedEntry(Versioned):
    @cached_property
    def name(self) -> str:
        # Hashed as text, since the order of a schema's properties orders positional arguments.
        return digest(self.model_dump_json(exclude_defaults=True))


class AppEntry(_NamedEntry):
    """One version of an app, from its executors. With no tool and no agent, it retires the app."""

    type: Literal["app"] = "app"
    app: str
    tools: list[ToolSpec]
    agents: dict[str, AgentVersion] = Field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [*(tool.name for tool in self.tools), *self.agents]


class FleetEntry(_NamedEntry):
    """The fleet-wide settings, which the orchestrators publish."""

    type: Literal["fleet"] = "fleet"
    rules: int = 1
    """The version of the machine's decisions that a new run starts under."""
    limits: Limits = Limits()
    redis: str | None = None
    """The store's address, without credentials, for clients that were given none."""
    blob_url: str | None = None
    """The bucket for large records, if they don't go to Redis."""
    blob_endpoint: str | None = None
    tenants: dict[str, Policy] = Field(default_factory=dict)
    traced: bool = False
    notices: bool = False
    """Whether any webhook is configured, so that runs must send notices."""
    embedder: str | None = None
    """If runs are indexed, the `embedder_space` of their vectors."""


class AgentEntry(_NamedEntry):
    """An agent's deployment."""

    type: Literal["agent"] = "agent"
    agent: str
    revision: int
    """Counts up with each change. If two entries have the same revision, the first logged wins."""
    versions: dict[VersionName, AgentVersion]
    """The versions that a request may pin, the oldest first."""
    weights: dict[str, int]
    """The percentage of unpinned requests that each version gets. They add up to 100."""
    before: list[str] = Field(default_factory=list)
    """The versions that had all requests earlier, for a rollback. The latest is last."""
    built: str | None = None
    """The project's local build at the time of this deployment. Only a newer build replaces it."""
    removed: bool | None = None
    """The agent was undeployed, so new runs can't use it."""

    @classmethod
    def of_app(cls, name: str, version: AgentVersion) -> "AgentEntry":
        """An app agent in the form of a deployment, which is never published."""
        return cls(
            agent=name, revision=0, versions={APP_VERSION: version}, weights={APP_VERSION: 100}
        )

    @property
    def app(self) -> str | None:
        """For an app agent: its app."""
        return self.versions[self.main].app

    @property
    def main(self) -> str:
        """The version that is not the canary."""
        return next(iter(self.weights))

    @property
    def traffic(self) -> str:
        shares = ", ".join(f"{weight}% to {version}" for version, weight in self.weights.items())
        return f"New runs go {shares}."

    def pick(self, key: str) -> str:
        """Chooses a run's version by the hash of its key, so that a replay chooses the same."""
        point = int(digest(key), 16) % 100
        for version, weight in self.weights.items():
            if (point := point - weight) < 0:
                return version
        return self.main

    @cached_property
    def spec(self) -> ToolSpec:
        """The agent as a tool that plans can call. An agent may write, so it counts as a write."""
        main = self.versions[self.main]
        # Not validated: an agent may take an `order_id`, since each call of it is made once.
        return ToolSpec.model_construct(
            name=self.agent,
            description=main.description,
            parameters=main.parameters or ANY_OBJECT,
            returns=main.returns,
            profile=ToolProfile(idempotent=False, retries=0),
        )


def find_agent(agents: dict[str, AgentEntry], name: str, version: str | None = None) -> AgentEntry:
    entry = agents.get(name)
    if entry is None:
        hint = suggest(name[:200], agents) or "; see @app.agent, or `parl deploy`"
        raise UnknownAgent(f"no agent named {name[:200]} is deployed{hint}")
    if version is not None and version not in entry.versions:
        known = ", ".join(entry.versions)
        raise UnknownAgent(f"the agent {name} has no version {version[:200]}; it has {known}")
    return entry


CatalogEntry = Annotated[AppEntry | FleetEntry | AgentEntry, Field(discriminator="type")]
CatalogRecord = AppEntry | FleetEntry | AgentEntry | Serving | Routing | Loss | CutOff


@dataclass(frozen=True, slots=True)
class Catalog:
    """One version of the catalog: the tools, agents and limits that a run is pinned to."""

    tools: dict[str, ToolSpec]
    apps: dict[str, str]  # The app that serves each tool.
    limits: Limits
    # Whether any tool uses each feature, so that the machine can skip the features that none does.
    has_prewarming: bool = False
    has_speculative: bool = False
    has_noncritical: bool = False
    agents: dict[str, AgentEntry] = field(default_factory=dict)
    machine_tools: frozenset[str] = frozenset()  # Served by the machine, not by an executor.
    tools_with_secrets: frozenset[str] = frozenset()  # The tools that have secret arguments.
    fleet: FleetEntry = field(default_factory=FleetEntry)
    moved_from: dict[str, str] = field(default_factory=dict)  # By tool, its previous app.
    _allowed: dict[Policy | None, dict[str, ToolSpec]] = field(default_factory=dict, compare=False)
    _searchable: dict[str, ToolSpec] = field(default_factory=dict, compare=False)
    _python_names: dict[str, str] = field(default_factory=dict, compare=False)

    def offered(self) -> dict[str, ToolSpec]:
        """The tools shown to a model by default. Only the engine calls an undo, and only a
        framework agent its own tools."""
        if None not in self._allowed:
            left_out = {spec.profile.undo for spec in self.tools.values()} | self.asking_tool.keys()
            self._allowed[None] = {
                n: spec for n, spec in self.tools.items() if n not in left_out and not spec.agent
            }
        return self._allowed[None]

    def with_search(self, tools: dict[str, ToolSpec]) -> dict[str, ToolSpec]:
        """For a model that the planner asks, which may be shown only some of these tools."""
        if SEARCH not in self.machine_tools:
            return tools
        if tools is not self.offered():
            return tools | {SEARCH: self.tools[SEARCH]}
        if not self._searchable:
            self._searchable.update(tools | {SEARCH: self.tools[SEARCH]})
        return self._searchable

    @property
    def python_names(self) -> dict[str, str]:
        """Each tool's name, by the one that a plan in Python calls it."""
        if not self._python_names:
            self._python_names.update(python_names([*sorted(self.tools), SEARCH], dotted=True))
        return self._python_names

    @property
    def asking_tool(self) -> dict[str, ToolSpec]:
        """`ask_user`, unless a user's tool has that name. No list of allowed tools governs it."""
        is_built_in = ASK_USER in self.machine_tools and ASK_USER not in self.agents
        return {ASK_USER: self.tools[ASK_USER]} if is_built_in else {}

    def chosen(self, names: Iterable[str] | None, may_ask: bool) -> dict[str, ToolSpec]:
        """The named tools, or else those offered. `may_ask` decides whether `ask_user` is one."""
        asking = self.asking_tool
        if names is None:
            return self.offered() | asking if may_ask else self.offered()
        named = {n: self.tools[n] for n in names if n in self.tools and n not in asking}
        named = {n: spec for n, spec in named.items() if not spec.agent}
        return named | asking if may_ask else named

    def may_run_agent(self, tool: str) -> bool:
        """Whether a call of this tool is a child run that makes calls of its own."""
        return tool in self.machine_tools and not self.tools[tool].profile.idempotent

    def policy(self, tenant: str) -> Policy:
        return policy_of(self.fleet.tenants, tenant)

    def tools_of(self, tenant: str) -> dict[str, ToolSpec]:
        if (policy := self.policy(tenant)).tools is None:
            return self.tools
        if policy not in self._allowed:
            named = _only(self.tools, policy)
            own = {n: spec for n, spec in self.tools.items() if spec.agent in named}
            self._allowed[policy] = named | own
        return self._allowed[policy]

    def agents_of(self, tenant: str) -> dict[str, AgentEntry]:
        return _only(self.agents, self.policy(tenant))

    @classmethod
    def of(cls, entries: Iterable[CatalogEntry]) -> "Catalog":
        """Of two versions of a tool in one app, the later is used, with the safeguards of both."""
        tools: dict[str, ToolSpec] = {}
        apps: dict[str, str] = {}
        app_agents: dict[str, AgentVersion] = {}
        agents, fleet = {}, FleetEntry()
        for entry in entries:
            if isinstance(entry, FleetEntry):
                fleet = entry
            elif isinstance(entry, AgentEntry):
                agents[entry.agent] = entry
            else:
                for name, version in entry.agents.items():
                    app_agents[name] = _with_tools_of(version, app_agents.get(name, version))
                for tool in entry.tools:
                    if apps.get(tool.name) == entry.app:
                        tool = tool.with_safeguards_of(tools[tool.name])
                    elif tool.name in tools and tools[tool.name].profile.moved_from == entry.app:
                        continue
                    tools[tool.name], apps[tool.name] = tool, entry.app
        agents |= {name: AgentEntry.of_app(name, version) for name, version in app_agents.items()}
        # A tool keeps its name, if an agent or a built-in has that name too.
        inner = {one.name: one.spec for one in BUILT_INS if one.since_rules <= fleet.rules}
        inner |= {name: entry.spec for name, entry in agents.items()}
        machine_tools = {name: spec for name, spec in inner.items() if name not in tools}
        tools |= {name: spec for name, spec in machine_tools.items() if not is_hidden(name)}
        with_secrets = frozenset(name for name, tool in tools.items() if tool.secret)
        moved_from = {name: old for name, tool in tools.items() if (old := tool.profile.moved_from)}
        verifiers = {tool.verifier for tool in tools.values() if tool.verifier} & tools.keys()
        tools = WithHiddenTools(tools)
        tools.hidden = {name: spec for name, spec in machine_tools.items() if is_hidden(name)}
        tools.hidden |= {name: tools.pop(name) for name in verifiers}
        return cls(
            tools,
            apps,
            fleet.limits,
            has_prewarming=any(tool.warms for tool in tools.values()),
            has_speculative=any(tool.profile.speculative for tool in tools.values()),
            has_noncritical=not all(tool.profile.critical for tool in tools.values()),
            agents=agents,
            machine_tools=frozenset(machine_tools),
            tools_with_secrets=with_secrets,
            fleet=fleet,
            moved_from=moved_from,
        )


def _with_tools_of(version: AgentVersion, other: AgentVersion) -> AgentVersion:
    """While two versions of an app overlap, the code of either may take a run's turn."""
    if version.tools == other.tools:
        return version
    lists = (version.tools, other.tools)
    tools = None if None in lists else sorted({name for names in lists for name in names or ()})
    return version.model_copy(update={"tools": tools})


def _only(named: dict[str, T], policy: Policy) -> dict[str, T]:
    if policy.tools is None:
        return named
    return {name: named[name] for name in policy.tools if name in named}


class Catalogs:
    """Every catalog entry seen so far. `latest` is the version that new runs are pinned to."""

    def __init__(self) -> None:
        self.latest = ""
        self.fleet: FleetEntry | None = None
        self.agents: dict[str, AgentEntry] = {}
        self.revisions: dict[str, int] = {}  # By agent, removed ones included.
        self.serving: dict[str, Serving] = {}  # By app.
        self.routing: Routing | None = None
        self.losses: dict[str, Loss] = {}
        self.cut_off: deque[str] = deque(maxlen=1000)  # The latest subscriptions to be cut off.
        self._entries: dict[str, CatalogEntry] = {}
        self._newest: dict[str | None, list[str]] = {}  # By app, "agent NAME", or None: the fleet.
        self._versions: dict[str, Catalog] = {}

    @property
    def tenants(self) -> dict[str, Policy]:
        return self.fleet.tenants if self.fleet else {}

    @property
    def current(self) -> Catalog:
        return self[self.latest] if self.latest else Catalog.of([])

    @property
    def apps(self) -> dict[str, dict[str, AppEntry]]:
        """Each app's live versions by name, the newest last."""
        apps: dict[str, dict[str, AppEntry]] = {}
        for name in (name for names in self._newest.values() for name in names):
            if isinstance(entry := self._entries[name], AppEntry):
                apps.setdefault(entry.app, {})[name] = entry
        return apps

    def add(self, name: str, record: CatalogRecord) -> None:
        if isinstance(record, AppEntry | FleetEntry | AgentEntry):
            self._entries[name] = record
        match record:
            case FleetEntry():
                self.fleet = record
                self._replace(None, [name])
            case AgentEntry() if self.revisions.get(record.agent, 0) < record.revision:
                self.revisions[record.agent], self.agents[record.agent] = record.revision, record
                if record.removed:
                    del self.agents[record.agent]
                self._replace(f"agent {record.agent}", [] if record.removed else [name])
            case AppEntry() if not record.names:
                self.serving.pop(record.app, None)
                self._replace(record.app, [])
            case AppEntry() if record.app in self.serving:
                self._serve(record.app, [*self._newest.get(record.app, ()), name])
            case AppEntry():
                self._replace(record.app, [name])
            case Serving():
                self.serving[record.app] = record
                self._serve(record.app, record.live)
            case Routing():
                self.routing = record
            case Loss():
                self.losses[name] = record
            case CutOff():
                self.cut_off.append(record.subscription)

    def _serve(self, app: str, names: list[str]) -> None:
        order = dict.fromkeys([*self.serving[app].history, *names])
        self._replace(app, [name for name in order if name in names and name in self._entries])

    def _replace(self, owner: str | None, names: list[str]) -> None:
        # Reinserted at the end, because the later of two apps with the same tool serves that tool.
        self._newest.pop(owner, None)
        if names:
            self._newest[owner] = names
        self.latest = "+".join(name for names in self._newest.values() for name in names)

    def entry(self, name: str) -> CatalogEntry:
        return self._entries[name]

    def __contains__(self, version: str) -> bool:
        return version in self._versions or all(n in self._entries for n in version.split("+"))

    def __getitem__(self, version: str) -> Catalog:
        if version not in self._versions:
            self._versions[version] = Catalog.of(self._entries[n] for n in version.split("+"))
        return self._versions[version]
