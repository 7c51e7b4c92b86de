"""Where tools come from: a Python app, and the tables of parl.toml. Each kind has its executor."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass
from enum import StrEnum
from importlib import import_module
from itertools import chain

from parl_executor.declaring.references import check_references, check_size, referenced_names
from parl_executor.tool import AppTools, Tool
from parl_schemas.errors import ConfigError
from parl_schemas.settings import Settings


class Kind(StrEnum):
    PYTHON = "python"
    HTTP = "http"
    MCP = "mcp"
    WASM = "wasm"


_TABLES = {
    Kind.HTTP: "[http.NAME] or [openapi.NAME]",
    Kind.MCP: "[mcp.NAME]",
    Kind.WASM: "[wasm.NAME]",
}


@dataclass(frozen=True, slots=True)
class Toolbox:
    app: str
    tools: list[Tool]
    others: list[Tool]  # Of other kinds, loaded only because these refer to them.


def declared_kinds(settings: Settings) -> list[Kind]:
    """Those that have tools. Agents are no kind of tool: they are deployed."""
    tables = {
        Kind.HTTP: settings.http or settings.openapi,
        Kind.MCP: settings.mcp,
        Kind.WASM: settings.wasm,
    }
    return [kind for kind, declared in tables.items() if declared]


@asynccontextmanager
async def open_all(app: AppTools, settings: Settings) -> AsyncIterator[dict[Kind, list[Tool]]]:
    """For one process that serves every kind."""
    async with AsyncExitStack() as stack:
        kinds = {
            kind: await stack.enter_async_context(_load(kind, settings, lambda: app))
            for kind in (Kind.PYTHON, *declared_kinds(settings))
        }
        for tools in kinds.values():
            check_size(tools)
        check_references(chain(*kinds.values()), settings.resources)
        yield kinds


@asynccontextmanager
async def open_kind(
    kind: Kind, settings: Settings, app: Callable[[], AppTools] | None
) -> AsyncIterator[Toolbox]:
    """For one executor of a fleet. `app` imports the Python app, if there is one."""
    kinds = [Kind.PYTHON] * (app is not None) + declared_kinds(settings)
    if kind not in kinds:
        raise ConfigError(f"there are no {kind} tools to serve: add {_TABLES[kind]} to parl.toml")
    name = app().name if app and kind is Kind.PYTHON else f"{settings.name}.{kind}"
    async with AsyncExitStack() as stack:
        tools = await stack.enter_async_context(_load(kind, settings, app))
        if all(tool.is_check for tool in tools):
            raise ConfigError(f"the app {name} has no tools to serve")
        check_size(tools)
        loaded = list(tools)
        kinds.remove(kind)
        while kinds and referenced_names(loaded) - {tool.spec.name for tool in loaded}:
            loaded += await stack.enter_async_context(_load(kinds.pop(0), settings, app))
        check_references(loaded, settings.resources)
        yield Toolbox(name, tools, loaded[len(tools) :])


def _load(
    kind: Kind, settings: Settings, app: Callable[[], AppTools] | None
) -> AbstractAsyncContextManager[list[Tool]]:
    # Each kind's libraries are slow to import.
    if kind is Kind.PYTHON:
        return nullcontext(app().tools() if app else [])
    try:
        module = import_module(f"parl_executor_{kind}.loading")
    except ImportError as error:
        raise ConfigError(
            f"{settings.where('mcp')}: MCP tools need the extra parl-runtime[mcp] ({error})"
        ) from None
    loading: AbstractAsyncContextManager[list[Tool]] = module.load(settings)
    return loading
