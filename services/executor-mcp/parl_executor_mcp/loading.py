"""Builds the tools of the `[mcp.NAME]` tables."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from mcp import types

from parl_executor.declaring.defaults import Defaults
from parl_executor.declaring.tables import CommonKeys, assemble, located, read_table
from parl_executor.tool import Tool
from parl_executor_mcp import names
from parl_executor_mcp.server import Server
from parl_executor_mcp.tables import ServerTable, ToolTable
from parl_executor_mcp.tool import McpTool
from parl_infra.tasks import cancel
from parl_schemas.settings import Settings


@dataclass(frozen=True)
class _Declared:
    server: Server
    defaults: Defaults
    tools: dict[str, tuple[ToolTable, dict[str, Any]]]


@asynccontextmanager
async def load(settings: Settings) -> AsyncIterator[list[Tool]]:
    """The context may be entered and left in different tasks."""
    # Every table is read before any server is started.
    declared = [_read(name, settings) for name in settings.mcp]
    starts = [asyncio.create_task(item.server.start()) for item in declared]
    try:
        tools = []
        for item, offered in zip(declared, await asyncio.gather(*starts), strict=True):
            tools += _build(item, offered)
        yield assemble(tools)
    finally:
        for start in starts:
            start.cancel()  # Before it can open a connection that nobody would close.
        if closing := [task for item in declared for task in item.server.close()]:
            await asyncio.wait(closing)
        await cancel(*starts)


def _read(name: str, settings: Settings) -> _Declared:
    with located(f"{settings.where('mcp')}.{name}"):
        table, profile = read_table(settings.mcp[name], ServerTable)
        defaults = Defaults(profile)
        server = Server(name, table, settings)
    tools = {}
    for tool, values in table.tools.items():
        with located(f"{server.where}.tools.{tool}"):
            tools[tool] = read_table(values, ToolTable)
    return _Declared(server, defaults, tools)


def _build(declared: _Declared, offered: list[types.Tool]) -> list[tuple[Tool, CommonKeys]]:
    server, listed = declared.server, {tool.name: tool for tool in offered}
    with located(server.where):
        chosen = names.choose(list(listed), server.table)
    built: list[tuple[Tool, CommonKeys]] = []
    for remote, legal in names.legal_names(chosen, server.table.prefix).items():
        table, own = declared.tools.get(remote, (ToolTable(), {}))
        with located(f"{server.where}.tools.{remote}"):
            name = legal if table.name is None else table.name
            tool = McpTool(server, listed[remote], name, table, declared.defaults, own)
        built.append((tool, table))
    with located(server.where):
        declared.defaults.check_names(tool.spec for tool, _ in built)
    return built
