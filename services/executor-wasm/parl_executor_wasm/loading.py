"""Builds the tools of `[wasm.NAME]`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, closing
from pathlib import Path

from parl_executor.declaring.tables import CommonKeys, assemble, located, make_spec
from parl_executor.tool import Tool
from parl_executor_wasm import modules, steps, tables
from parl_executor_wasm.compiler import CompiledModule, Compiler
from parl_executor_wasm.runner import Runner
from parl_executor_wasm.tool import WasmTool
from parl_schemas.errors import ConfigError
from parl_schemas.settings import Settings

_ANY_ARGUMENTS = {"additionalProperties": True}


@asynccontextmanager
async def load(settings: Settings) -> AsyncIterator[list[Tool]]:
    with closing(Runner()) as runner:
        async with aclosing(Compiler()) as compiler:
            yield assemble([await _tool(settings, n, compiler, runner) for n in settings.wasm])


async def _tool(
    settings: Settings, name: str, compiler: Compiler, runner: Runner
) -> tuple[Tool, CommonKeys]:
    table, profile = tables.tool_table(settings, name)
    where = f"{settings.where('wasm')}.{name}"
    with located(where):
        parameters = {"type": "object", "properties": {}} | (table.parameters or _ANY_ARGUMENTS)
        spec = make_spec(
            table.name or name, profile, description=table.description or "", parameters=parameters
        )
        compiled = await _compile(compiler, table.path(name))
    bounds = steps.bounds_of(
        settings.limits,
        max_exec_time_ms=table.max_exec_time_ms,
        wasm_memory_limit_mb=table.wasm_memory_limit_mb,
    )
    return WasmTool(spec, where, compiled, bounds, runner), table


async def _compile(compiler: Compiler, path: Path) -> CompiledModule:
    def read() -> tuple[str, bytes]:
        try:
            data = path.read_bytes()
        except FileNotFoundError:
            raise ConfigError(f"there is no {path}; run `parl build`") from None
        except OSError as error:
            raise ConfigError(f"can't read {path}: {error.strerror}") from None
        modules.check(data, str(path))
        return modules.name_of(data), data

    async def fetch(_: str) -> bytes:
        return data

    name, data = await asyncio.to_thread(read)
    return await compiler.load(name, fetch)
