"""What the dashboard shows besides runs: the caller, the tools, and the heatmap."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel

from parl_gateway.context import Context
from parl_gateway.parameters import Anyone, Reader
from parl_gateway.tokens import SCOPES
from parl_schemas.stats import Heatmap, ToolStatus


class Me(BaseModel):
    tenant: str
    scopes: list[str]
    authenticated: bool
    model: bool
    """Whether questions can be asked. Always true on Kafka, where the planners hold the model."""
    search: bool
    """Whether runs can be searched with `like`."""


class Tools(BaseModel):
    tools: list[ToolStatus]


def router(context: Context) -> APIRouter:
    routes, engine, settings = APIRouter(), context.engine, context.settings
    on_kafka = settings.kafka is not None

    @routes.get("/me")
    async def who_am_i(caller: Anyone) -> Me:
        """The token's tenant and scopes."""
        return Me(
            tenant=caller.tenant,
            scopes=[scope for scope in SCOPES if scope in caller.scopes],
            authenticated=settings.authenticates,
            model=on_kafka or settings.model is not None,
            search=settings.embedder is not None,
        )

    @routes.get("/tools")
    async def list_tools(caller: Reader) -> Tools:
        """The tenant's tools, and how each has done in the last minute. The worst come first."""
        found = await engine.tools(tenant=caller.tenant)
        return Tools(tools=sorted(found, key=_trouble, reverse=True))

    @routes.get("/heatmap")
    async def heatmap(
        caller: Reader,
        minutes: Annotated[int, Query(ge=1, le=10_080)] = 60,
        columns: Annotated[int, Query(ge=1, le=120)] = 30,
    ) -> Heatmap:
        """The latency of ended runs, by their start and the depth of their graph."""
        return await engine.heatmap(minutes=minutes, columns=columns, tenant=caller.tenant)

    return routes


def _trouble(tool: ToolStatus) -> tuple[bool, float, int, float]:
    """Two successes are assumed, so that one failed attempt does not outrank hundreds."""
    return tool.breaker == "open", tool.errors / (tool.calls + 2), tool.queued, tool.p95_ms or 0
