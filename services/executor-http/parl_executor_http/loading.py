"""Builds the tools of `[http.NAME]` and `[openapi.NAME]`, over one pool of connections."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from parl_executor.declaring.tables import assemble
from parl_executor.tool import Tool
from parl_executor_http import tables
from parl_executor_http.openapi import api
from parl_executor_http.pool import ConnectionPool
from parl_executor_http.tool import Declaration, HttpTool
from parl_schemas.settings import Settings


@asynccontextmanager
async def load(settings: Settings) -> AsyncIterator[list[Tool]]:
    declarations = await asyncio.to_thread(_declare, settings)  # A large file takes seconds.
    pool = ConnectionPool(settings.connect_timeout_ms)
    try:
        yield assemble([(HttpTool(each, pool), each.common_keys) for each in declarations])
    finally:
        await pool.close()


def _declare(settings: Settings) -> list[Declaration]:
    declarations = [
        tables.declare(f"{settings.where('http')}.{name}", name, values)
        for name, values in settings.http.items()
    ]
    for name, values in settings.openapi.items():
        declarations += api.declare(f"{settings.where('openapi')}.{name}", values)
    return declarations
