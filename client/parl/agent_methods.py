"""The methods of `Client` that list and deploy agents."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from parl.transports.base import Transport
from parl_executor_wasm.deploying import Deployer
from parl_infra.schedules import Schedule, ScheduleState, state_key
from parl_infra.tasks import now_ms
from parl_schemas.base import DEFAULT_TENANT
from parl_schemas.catalog import AgentEntry, find_agent
from parl_schemas.errors import Conflict, UnknownAgent
from parl_schemas.stats import ScheduleStatus
from parl_schemas.summaries import Summary


class AgentMethods:
    transport: Transport

    async def agents(self, *, tenant: str | None = None) -> dict[str, AgentEntry]:
        """The agents, or the tenant's, each with its `versions` and their `weights`."""
        self.transport.replies.check()
        agents = (await self.transport.known_catalog()).agents
        return dict(agents if tenant is None else self.transport.catalog().agents_of(tenant))

    async def schedules(self, *, tenant: str | None = None) -> dict[str, ScheduleStatus]:
        """Each scheduled agent's next tick and, for the default tenant, its latest run."""
        found = {}
        for name, entry in (await self.agents(tenant=tenant)).items():
            if (version := entry.versions[entry.main]).schedule:
                found[name] = ScheduleStatus(
                    schedule=version.schedule,
                    timezone=version.timezone or "UTC",
                    next_at=Schedule(version.schedule, version.timezone).next_tick(now_ms()),
                    last=await self._last_run(name) if tenant in (None, DEFAULT_TENANT) else None,
                )
        return found

    async def _last_run(self, agent: str) -> Summary | None:
        value = await self.transport.registry.store.get(state_key(agent))
        run = value and ScheduleState.model_validate_json(value).run
        return (await self.transport.summaries(DEFAULT_TENANT, [run]))[0] if run else None

    async def deploy(
        self,
        agent: str,
        wasm: str | Path | bytes | None = None,
        *,
        version: str,
        weight: int = 100,
        tools: Iterable[str] | None = None,
        limits: Mapping[str, int] | None = None,
        tenant: str | None = None,
    ) -> AgentEntry:
        """Compiles the module, then gives this version `weight` percent of the agent's new runs.

        Without `wasm`, the version is one that is deployed, or else the project's build. It may
        call only `tools`, which defaults to the list in parl.toml, or to the main version's. So do
        its `limits`, which are `max_exec_time_ms` and `wasm_memory_limit_mb`.
        All tenants share an agent. With `tenant`, it must be one that this tenant may call.
        """
        module = Path(wasm) if isinstance(wasm, str) else wasm
        deployer = self._deployer(agent, tenant)
        return await deployer.deploy(agent, module, version, weight, tools, limits or {})

    async def rollback(
        self, agent: str, *, revision: int | None = None, tenant: str | None = None
    ) -> AgentEntry:
        """Ends the canary or, if there is none, goes back to the version before.

        With `revision`, only if that is still the agent's, so that a repeat goes no further back.
        """
        if tenant is not None:  # So that a hint names only the tenant's agents.
            await self._require(agent, None, tenant)
        return await self._deployer(agent, tenant).rollback(agent, revision)

    async def undeploy(self, agent: str) -> None:
        """Removes every version of the agent for new runs. Runs in flight go on."""
        await self._deployer(agent, None).undeploy(agent)

    def _deployer(self, agent: str, tenant: str | None) -> Deployer:
        self.transport.replies.check()
        if (entry := self.transport.catalog().agents.get(agent)) and entry.app is not None:
            raise Conflict(f"{agent} is part of the app {entry.app}, and is deployed with its code")
        allowed = None if tenant is None else self.transport.catalog().policy(tenant).tools
        if allowed is not None and agent not in allowed:
            raise UnknownAgent(f"{agent[:200]} is not among the tools of the tenant {tenant}")
        return Deployer(self.transport.registry)

    async def _require(self, agent: str, version: str | None, tenant: str) -> None:
        known = self.transport.catalog().agents_of(tenant).get(agent)
        if known is not None and known.app is not None and version is None:
            return  # No deployment can change an app's agent, so there is nothing to look up.
        try:
            find_agent(await self.agents(tenant=tenant), agent, version)
        except UnknownAgent:  # It may have been deployed just now.
            await self.transport.registry.agents(fresh=True)
            find_agent(await self.agents(tenant=tenant), agent, version)
