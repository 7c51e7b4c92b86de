"""Agents' versions: listing, deploying and rolling back."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel

from parl_gateway.bodies import read_bytes
from parl_gateway.context import Context
from parl_gateway.openapi import BODY_ERRORS, error_responses
from parl_gateway.parameters import AgentReader, Deployer, unescaped
from parl_schemas.abi import MAX_MODULE_BYTES
from parl_schemas.catalog import AgentEntry, find_agent

_WASM = ["application/wasm", "application/octet-stream"]
_MODULE = {"content": {kind: {"schema": {"type": "string", "format": "binary"}} for kind in _WASM}}

Weight = Annotated[int, Query(ge=0, le=100, description="Its percentage of new runs.")]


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
    versions: list[Version]


class Agents(BaseModel):
    agents: list[Agent]


def router(context: Context) -> APIRouter:
    routes, engine = APIRouter(), context.engine

    @routes.get("/agents")
    async def list_agents(caller: AgentReader) -> Agents:
        """The agents that the tenant may call, each with its versions, the oldest first."""
        entries = await engine.agents(tenant=caller.tenant)
        return Agents(agents=[_agent_of(entries[name]) for name in sorted(entries)])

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
    async def roll_back_agent(caller: Deployer, name: str) -> Agent:
        """Ends the canary or, if there is none, goes back to the version before."""
        return _agent_of(await engine.rollback(unescaped(name), tenant=caller.tenant))

    return routes


def _agent_of(entry: AgentEntry) -> Agent:
    versions = [
        Version(version=name, weight=entry.weights.get(name, 0), **dict(version))
        for name, version in entry.versions.items()
    ]
    return Agent(name=entry.agent, versions=versions)
