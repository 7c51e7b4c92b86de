"""Agents' versions: listing, deploying and rolling back."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel
from pydantic.json_schema import SkipJsonSchema

from parl_gateway.bodies import read_bytes
from parl_gateway.context import Context
from parl_gateway.openapi import BODY_ERRORS, error_responses
from parl_gateway.parameters import AgentReader, Deployer, unescaped
from parl_gateway.tokens import READ
from parl_schemas.abi import MAX_MODULE_BYTES
from parl_schemas.catalog import AgentEntry, find_agent
from parl_schemas.stats import ScheduleStatus

_WASM = ["application/wasm", "application/octet-stream"]
_MODULE = {"content": {kind: {"schema": {"type": "string", "format": "binary"}} for kind in _WASM}}

Weight = Annotated[int, Query(ge=0, le=100, description="Its percentage of new runs.")]
Revision = Annotated[
    int | SkipJsonSchema[None], Query(description="Only if the agent still has this revision.")
]


class Version(BaseModel):
    version: str
    weight: int
    sdk: str
    description: str
    module: str
    schedule: str | None = None
    timezone: str | None = None


class Agent(BaseModel):
    name: str
    revision: int
    """Goes up with each deployment and rollback."""
    versions: list[Version]
    rollback_to: str | None
    """The version that a rollback would give all new runs, if it can be rolled back."""
    schedule: ScheduleStatus | None = None


class Agents(BaseModel):
    agents: list[Agent]


def router(context: Context) -> APIRouter:
    routes, engine = APIRouter(), context.engine

    @routes.get("/agents")
    async def list_agents(caller: AgentReader) -> Agents:
        """The agents that the tenant may call, each with its versions, the oldest first."""
        entries = await engine.agents(tenant=caller.tenant)
        schedules = await engine.schedules(tenant=caller.tenant)
        for schedule in schedules.values() if READ not in caller.scopes else ():
            schedule.last = None
        return Agents(agents=[_agent_of(entries[n], schedules.get(n)) for n in sorted(entries)])

    @routes.put(
        "/agents/{name}/versions/{version}",
        responses=BODY_ERRORS,
        openapi_extra={"requestBody": _MODULE},
    )
    async def deploy_agent(
        request: Request, caller: Deployer, name: str, version: str, weight: Weight = 100
    ) -> Agent:
        """Compiles the module, then switches. With no body, it reweighs a deployed version."""
        name, version, tenant = unescaped(name), unescaped(version), caller.tenant
        wasm = await read_bytes(request, _WASM, MAX_MODULE_BYTES, "of a module", required=False)
        if not wasm:
            await context.refresh()
            find_agent(await engine.agents(tenant=tenant), name, version)
        deploying = engine.deploy(name, wasm or None, version=version, weight=weight, tenant=tenant)
        return _agent_of(await deploying)

    @routes.post("/agents/{name}/rollback", responses=error_responses(409))
    async def roll_back_agent(caller: Deployer, name: str, revision: Revision = None) -> Agent:
        """Ends the canary or, if there is none, goes back to the version before."""
        return _agent_of(
            await engine.rollback(unescaped(name), revision=revision, tenant=caller.tenant)
        )

    return routes


def _agent_of(entry: AgentEntry, schedule: ScheduleStatus | None = None) -> Agent:
    versions = [
        Version(version=name, weight=entry.weights.get(name, 0), **dict(version))
        for name, version in entry.versions.items()
    ]
    back = entry.main if len(entry.weights) > 1 else next(reversed(entry.before), None)
    return Agent(
        name=entry.agent,
        revision=entry.revision,
        versions=versions,
        rollback_to=back,
        schedule=schedule,
    )
