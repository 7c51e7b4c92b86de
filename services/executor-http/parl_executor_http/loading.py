"""Builds the tools of `[http.NAME]` and `[openapi.NAME]`, over one pool of connections."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from parl_executor.declared import assemble
from parl_executor.tool import Tool
from parl_executor_http import tables
from parl_executor_http.openapi import api
from parl_executor_http.pool import Pool
from parl_executor_http.specs import CATALOG_BYTES, size
from parl_executor_http.tool import Declaration, HttpTool
from parl_schemas.errors import ConfigError
from parl_schemas.settings import Settings


@asynccontextmanager
async def load(settings: Settings) -> AsyncIterator[list[Tool]]:
    declarations = await asyncio.to_thread(_declare, settings)  # A large file takes seconds.
    pool = Pool(settings.connect_timeout_ms)
    try:
        yield assemble([(HttpTool(each, pool), each.shared) for each in declarations])
    finally:
        await pool.close()


def _declare(settings: Settings) -> list[Declaration]:
    by_table: dict[str, list[Declaration]] = {}
    for name, values in settings.http.items():
        where = f"{settings.where('http')}.{name}"
        by_table[where] = [tables.declare(where, name, values)]
    for name, values in settings.openapi.items():
        where = f"{settings.where('openapi')}.{name}"
        by_table[where] = api.declare(where, values)

    named: dict[str, Declaration] = {}
    sizes: Counter[str] = Counter()
    for where, declarations in by_table.items():
        for each in declarations:
            if (other := named.setdefault(each.spec.name, each)) is not each:
                raise ConfigError(
                    f"{each.where}: the name {each.spec.name} is taken by {other.where}; "
                    "give one of them a name, or its API a prefix"
                )
            sizes[where] += size(each.spec)
    if sizes.total() > CATALOG_BYTES:
        raise ConfigError(
            f"{sizes.most_common(1)[0][0]}: {len(named):,} tools take {sizes.total() // 1000:,} kB "
            f"of the catalog, which holds {CATALOG_BYTES // 1000} kB; "
            'name the operations that you need, as in include = ["tag:orders", "GET /users/*"]'
        )
    return list(named.values())
