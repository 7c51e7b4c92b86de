"""What the dashboard shows besides runs: the caller, the tools, and the heatmap."""

import math
from collections import defaultdict
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel

from parl_gateway.context import Context
from parl_gateway.parameters import Anyone, Reader
from parl_gateway.tokens import SCOPES
from parl_infra.tasks import now_ms
from parl_schemas.stats import ToolStatus
from parl_schemas.summaries import Summary

_HEATMAP_RUNS = 2000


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


class Cell(BaseModel):
    at: int
    depth: int
    runs: int
    p50_ms: int
    p95_ms: int


class Heatmap(BaseModel):
    since: int
    until: int
    column_ms: int
    truncated: bool
    """Whether there were over 2,000 runs. Only the latest 2,000 are counted."""
    cells: list[Cell]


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
        """The tools that the tenant may use, and how each has done in the last minute."""
        return Tools(tools=await engine.tools(tenant=caller.tenant))

    @routes.get("/heatmap")
    async def heatmap(
        caller: Reader,
        minutes: Annotated[int, Query(ge=1, le=10_080)] = 60,
        columns: Annotated[int, Query(ge=1, le=120)] = 30,
    ) -> Heatmap:
        """The latency of ended runs, by their start and the depth of their graph."""
        column_ms = minutes * 60_000 // columns
        until = (now_ms() // column_ms + 1) * column_ms  # So that columns keep their edges.
        since = until - columns * column_ms
        page = await engine.page(tenant=caller.tenant, since=since, limit=_HEATMAP_RUNS)
        return Heatmap(
            since=since,
            until=until,
            column_ms=column_ms,
            truncated=page.next is not None,
            cells=_cells([run for run in page.runs if run.created_at < until], column_ms),
        )

    return routes


def _cells(runs: list[Summary], column_ms: int) -> list[Cell]:
    times: dict[tuple[int, int], list[int]] = defaultdict(list)
    for run in runs:
        if run.ended_at is not None:
            column = run.created_at // column_ms * column_ms
            times[column, run.depth].append(run.ended_at - run.created_at)
    return [
        Cell(at=at, depth=depth, runs=len(ms), p50_ms=_rank(ms, 0.5), p95_ms=_rank(ms, 0.95))
        for (at, depth), ms in sorted(times.items())
    ]


def _rank(values: list[int], share: float) -> int:
    return sorted(values)[math.ceil(share * len(values)) - 1]
