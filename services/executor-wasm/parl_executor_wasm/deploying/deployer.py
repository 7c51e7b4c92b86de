"""The steps of a deployment: check the module, store it, compile it, and only then switch."""

import logging
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from parl_executor_wasm.deploying import traffic
from parl_executor_wasm.deploying.registry import AgentRegistry
from parl_infra.extras import needs_extra
from parl_schemas.agents import AgentVersion, VersionName
from parl_schemas.catalog import AgentEntry, find_agent
from parl_schemas.errors import ConfigError, Conflict, ParlError, explain
from parl_schemas.tools import ToolProfile, ToolSpec
from parl_schemas.values import digest

if TYPE_CHECKING:
    from parl_executor_wasm.modules import ModuleStore
    from parl_executor_wasm.tables import AgentTable

log = logging.getLogger("parl")

_SETTINGS = set(AgentVersion.model_fields) - {"module", "sdk"}
_LIMITS = ("max_exec_time_ms", "wasm_memory_limit_mb")


class Deployer:
    def __init__(self, registry: AgentRegistry) -> None:
        self._registry = registry
        self._settings = registry.settings

    async def deploy(
        self,
        agent: str,
        wasm: Path | bytes | None,
        name: str,
        weight: int,
        tools: Iterable[str] | None,
        limits: Mapping[str, int],
    ) -> AgentEntry:
        traffic.check_weight(weight)
        _check_names(agent, name)
        for key in limits.keys() - _LIMITS:
            raise ConfigError(f"limits may have {' and '.join(_LIMITS)}, not {key}")
        table = self._tables().get(agent)
        old = (await self._registry.agents(fresh=True)).get(agent)
        given = {**limits} if tools is None else {**limits, "tools": tools}
        known, data = old.versions.get(name) if old else None, None
        if wasm is None and known:
            version = _version(known.model_dump() | given)
        else:
            if wasm is None and table is None:
                raise ConfigError(f"{agent} has no version {name}; give its file, with --wasm")
            data, fields = _read(self._tables()[agent].path(agent) if wasm is None else wasm)
            # A deployment from outside the project must not lift the agent's limits.
            source = table or known or (old.versions[old.main] if old else None)
            version = _version(_settings_of(source) | fields | given)
        # Recorded so that the next start does not deploy the project's build over this version.
        built = _build_of(agent, table) if table else None

        def change(old: AgentEntry | None) -> AgentEntry:
            entry = traffic.deployed(old, agent, name, version, weight)
            entry.built = _identity(built[1]) if built else entry.built
            return entry

        change(old)  # Raises any refusal before the slow part.
        await self._prepare(version.module, data)
        return await self._publish(agent, change)

    async def rollback(self, agent: str, revision: int | None = None) -> AgentEntry:
        old = find_agent(await self._registry.agents(fresh=True), agent)
        if revision not in (None, old.revision):
            raise Conflict(f"{agent} has changed since, and was left as it is. {old.traffic}")
        entry = traffic.rolled_back(old)
        await self._prepare(entry.versions[entry.main].module, None)

        def change(now: AgentEntry | None) -> AgentEntry:
            if now is None or now.revision != old.revision:
                raise Conflict(f"{agent} was deployed meanwhile; see `parl agents`, and try again")
            return entry

        return await self._publish(agent, change)

    async def undeploy(self, agent: str) -> None:
        self._modules()  # A missing extra is reported before anything changes.
        old: AgentEntry | None = find_agent(await self._registry.agents(fresh=True), agent)
        modules: set[str] = set()
        while old is not None:  # Another deployment may take the revision first.
            modules |= _modules_of(old)
            await self._registry.publish(traffic.removed(old))
            old = (await self._registry.agents(fresh=True)).get(agent)
        await self._expire_unused(modules)

    async def deploy_builds(self, *, again: bool) -> None:
        """Deploys each of the project's agents that was built since it was last deployed. With
        `again`, as in a data folder, that includes a build that was once deployed and replaced."""
        for agent, table in self._tables().items():
            if (built := _build_of(agent, table)) is not None:
                await self._deploy_build(agent, *built, again)

    async def _deploy_build(
        self, agent: str, data: bytes, version: AgentVersion, again: bool
    ) -> None:
        identity = _identity(version)
        name = f"build-{identity[:8]}"
        _check_names(agent, name)

        def is_new(old: AgentEntry | None) -> bool:
            if old is None:
                return True
            return old.built != identity and (again or version not in old.versions.values())

        def change(old: AgentEntry | None) -> AgentEntry:
            if old is not None and not is_new(old):
                return old
            entry = traffic.deployed(old, agent, name, version, 100)
            entry.built = identity
            return entry

        known = (await self._registry.agents(fresh=True)).get(agent)
        if is_new(known):
            log.info("deploying the build of %s, as version %s", agent, name)
            await self._prepare(version.module, data)
            await self._publish(agent, change)
        elif not again and known is not None and version in known.versions.values():
            await self._modules().put(data)  # A fleet's store may have been emptied since.

    async def _prepare(self, module: str, data: bytes | None) -> None:
        if data is not None:
            await self._modules().put(data)
        try:
            await self._registry.prepare(module)
        except ParlError:
            await self._expire_unused({module})
            raise

    async def _publish(
        self, agent: str, change: Callable[[AgentEntry | None], AgentEntry]
    ) -> AgentEntry:
        """If another deployment takes the revision first, applies `change` again on top of it."""
        while True:
            old = (await self._registry.agents(fresh=True)).get(agent)
            entry = change(old)
            if old is not None and _same(entry, old):
                return old
            if old is None:
                entry.revision = self._registry.revision(agent) + 1
            await self._registry.publish(entry)
            now = (await self._registry.agents(fresh=True)).get(agent)
            # A later revision may hide that this one won. Publishing it again is then harmless.
            if now is not None and now.name == entry.name:
                await self._expire_unused(_modules_of(old) if old else set())
                return entry

    async def _expire_unused(self, modules: set[str]) -> None:
        """Expires the modules that no version uses, once no run can still need them."""
        entries = (await self._registry.agents()).values()
        for module in modules.difference(*map(_modules_of, entries)):
            after_ms = self._settings.keep_ms + self._settings.max_sleep_ms
            await self._modules().expire(module, after_ms)

    def _modules(self) -> "ModuleStore":
        with needs_extra("deploying an agent", "wasm"):
            from parl_executor_wasm.modules import ModuleStore

        return ModuleStore(self._registry.store)

    def _tables(self) -> "dict[str, AgentTable]":
        from parl_executor_wasm.tables import agent_tables

        return agent_tables(self._settings)


def _modules_of(entry: AgentEntry) -> set[str]:
    return {version.module for version in entry.versions.values()}


def _same(new: AgentEntry, old: AgentEntry) -> bool:
    return new.model_dump(exclude={"revision"}) == old.model_dump(exclude={"revision"})


def _check_names(agent: str, version: str) -> None:
    try:
        ToolSpec(name=agent, parameters={}, profile=ToolProfile(idempotent=True))
    except ValidationError as error:
        raise ConfigError(f"{agent!r} can't name an agent: {explain(error)}") from None
    try:
        TypeAdapter(VersionName).validate_python(version)
    except ValidationError:
        raise ConfigError(
            f"{version!r} can't name a version: use up to 64 letters, digits and . _ + -, "
            "a letter or a digit first"
        ) from None


def _read(wasm: Path | bytes) -> tuple[bytes, dict[str, Any]]:
    with needs_extra("deploying an agent", "wasm"):
        from parl_executor_wasm.modules import check, name_of

    try:
        data = wasm if isinstance(wasm, bytes) else wasm.expanduser().read_bytes()
    except OSError as error:
        raise ConfigError(f"can't read {wasm!s}: {error.strerror}") from None
    label = "the upload" if isinstance(wasm, bytes) else str(wasm)
    return data, {"sdk": check(data, label).sdk, "module": name_of(data)}


def _build_of(agent: str, table: "AgentTable") -> tuple[bytes, AgentVersion] | None:
    if not (path := table.path(agent)).exists():
        return None
    data, fields = _read(path)
    return data, _version(_settings_of(table) | fields)


def _settings_of(source: "AgentTable | AgentVersion | None") -> dict[str, Any]:
    return {} if source is None else source.model_dump(include=_SETTINGS)


def _version(fields: dict[str, Any]) -> AgentVersion:
    try:
        return AgentVersion.model_validate(fields)
    except ValidationError as error:
        raise ConfigError(explain(error)) from None


def _identity(version: AgentVersion) -> str:
    return digest(version.model_dump_json(exclude_defaults=True))
