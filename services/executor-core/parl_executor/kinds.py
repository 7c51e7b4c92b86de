"""The kinds of executor, and loading their tools.

Python tools come from an app. Every other kind has a loader, which turns the kind's tables of
parl.toml into tools. A package adds a kind by naming its loader in the entry-point group
`parl.executors`: see "Adding an executor" in CONTRIBUTING.md.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain
from pkgutil import resolve_name

from parl_executor.declaring.references import check_references, check_size, referenced_names
from parl_executor.tool import AppTools, Tool
from parl_infra.extras import needs_extra
from parl_schemas.errors import ConfigError, describe_error
from parl_schemas.settings import Settings, executor_plugins

PYTHON = "python"
# Each built-in kind's tables, which are fields of `Settings`. Its extra has the kind's name.
SHIPPED_EXECUTORS = {"http": ("http", "openapi"), "mcp": ("mcp",), "wasm": ("wasm",)}


@dataclass(frozen=True, slots=True)
class ExecutorTools:
    """What one executor of a fleet serves, under the name `app`."""

    app: str
    tools: list[Tool]
    others: list[Tool]  # Tools of other kinds, loaded only because `tools` refer to them.


def declared_kinds(settings: Settings) -> list[str]:
    """The kinds that have tables. Agents are not a kind of tool: they are deployed."""
    kinds = [
        kind for kind, keys in SHIPPED_EXECUTORS.items() if any(getattr(settings, k) for k in keys)
    ]
    return kinds + [kind for kind, tables in settings.plugin_tables.items() if tables]


@asynccontextmanager
async def open_all(app: AppTools, settings: Settings) -> AsyncIterator[dict[str, list[Tool]]]:
    """Every tool, by kind, for a process that serves them all."""
    async with AsyncExitStack() as stack:
        kinds = {
            kind: await stack.enter_async_context(_load(kind, settings, lambda: app))
            for kind in (PYTHON, *declared_kinds(settings))
        }
        for tools in kinds.values():
            check_size(tools)
        check_references(chain(*kinds.values()), settings.resources)
        yield kinds


@asynccontextmanager
async def open_kind(
    kind: str, settings: Settings, app: Callable[[], AppTools] | None
) -> AsyncIterator[ExecutorTools]:
    """The tools for one executor of a fleet. `app` imports the Python app, if there is one."""
    kinds = [PYTHON] * (app is not None) + declared_kinds(settings)
    if kind not in kinds:
        tables = " or ".join(f"[{key}.NAME]" for key in SHIPPED_EXECUTORS.get(kind, [kind]))
        raise ConfigError(f"there are no {kind} tools to serve: add {tables} to parl.toml")
    name = app().name if app and kind == PYTHON else f"{settings.name}.{kind}"
    async with AsyncExitStack() as stack:
        tools = await stack.enter_async_context(_load(kind, settings, app))
        if all(tool.is_check for tool in tools):
            raise ConfigError(f"the app {name} has no tools or agents to serve")
        check_size(tools)
        loaded = list(tools)
        kinds.remove(kind)
        while kinds and referenced_names(loaded) - {tool.spec.name for tool in loaded}:
            loaded += await stack.enter_async_context(_load(kinds.pop(0), settings, app))
        check_references(loaded, settings.resources)
        # Another kind's executor runs the app's health checks, if its tools depend on them.
        if app and (kind == PYTHON or any(tool.is_check for tool in loaded[len(tools) :])):
            await stack.enter_async_context(app().serving())
        yield ExecutorTools(name, tools, loaded[len(tools) :])


def _load(
    kind: str, settings: Settings, app: Callable[[], AppTools] | None
) -> AbstractAsyncContextManager[list[Tool]]:
    if kind == PYTHON:
        return nullcontext(app().tools() if app else [])
    if kind in SHIPPED_EXECUTORS:
        with needs_extra(f"serving {kind.upper()} tools", kind):
            load = resolve_name(f"parl_executor_{kind}.loading:load")
    else:
        try:
            load = resolve_name(target := executor_plugins()[kind])
        except (ImportError, AttributeError) as error:
            what = f"{target}, which loads {kind} tools"
            raise ConfigError(f"can't import {what}: {describe_error(error)}") from error
    loading: AbstractAsyncContextManager[list[Tool]] = load(settings)
    return loading
