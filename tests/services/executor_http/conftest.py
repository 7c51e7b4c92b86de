from contextlib import AsyncExitStack

import pytest

from parl_executor_http.loading import load
from parl_schemas.settings import Settings
from tests.services.executor_http.support import Wire, save


@pytest.fixture
async def wire():
    async with Wire() as wire:
        yield wire


@pytest.fixture
async def tools():
    """Loads settings, and gives the tools by name."""
    async with AsyncExitStack() as stack:

        async def tools(**settings):
            loaded = await stack.enter_async_context(load(Settings(**settings)))
            return {tool.spec.name: tool for tool in loaded}

        yield tools


@pytest.fixture
def tool(tools, wire):
    """Loads one `[http.t]` table, whose URL is a path on the test server."""

    async def tool(path="/", **table):
        return (await tools(http={"t": {"url": wire.url + path} | table}))["t"]

    return tool


@pytest.fixture
def api(tools, wire, tmp_path):
    """One `[openapi.a]` table. A description that is text is saved as YAML."""

    async def api(document, **table):
        name = "api.yaml" if isinstance(document, str) else "api.json"
        table = {"file": save(tmp_path / name, document), "url": wire.url} | table
        return await tools(openapi={"a": {k: v for k, v in table.items() if v is not None}})

    return api
