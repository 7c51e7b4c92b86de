"""The `[agents.NAME]` and `[wasm.NAME]` tables of parl.toml."""

import re
from pathlib import Path
from typing import Any

from pydantic import Field, StrictInt

from parl_executor.declaring.schemas import check_schema
from parl_executor.declaring.tables import CommonKeys, Table, check_keys, located, read_table
from parl_schemas.errors import ConfigError
from parl_schemas.settings import Settings
from parl_schemas.tools import TOOL_NAME


class ModuleTable(Table):
    """The keys that agents and WASM tools have in common."""

    source: Path | None = None  # For `parl build`: a Python file, or a Cargo.toml.
    module: Path | None = None
    parameters: dict[str, Any] | None = None
    max_exec_time_ms: StrictInt | None = Field(default=None, gt=0)
    wasm_memory_limit_mb: StrictInt | None = Field(default=None, gt=0, le=4096)

    def path(self, name: str) -> Path:
        return self.module or Path("build", f"{name}.wasm")


class AgentTable(ModuleTable):
    description: str = ""
    tools: list[str] | None = None


class ToolTable(ModuleTable, CommonKeys):
    pass


def agent_tables(settings: Settings) -> dict[str, AgentTable]:
    tables = {}
    for name, values in settings.agents.items():
        with located(f"{settings.where('agents')}.{name}"):
            check_keys(values, AgentTable.model_fields)
            tables[name] = AgentTable.model_validate(values)
            _check(name, tables[name])
    return tables


def tool_tables(settings: Settings) -> dict[str, ToolTable]:
    return {name: tool_table(settings, name)[0] for name in settings.wasm}


def tool_table(settings: Settings, name: str) -> tuple[ToolTable, dict[str, Any]]:
    """Returns the table, and the profile keys beside it."""
    with located(f"{settings.where('wasm')}.{name}"):
        table, profile = read_table(settings.wasm[name], ToolTable)
        _check(name, table)
    return table, profile


def _check(name: str, table: ModuleTable) -> None:
    if not re.fullmatch(TOOL_NAME, name):  # The name is also a file's name.
        raise ConfigError("give it a name of letters, digits, _, . and -, a letter first")
    if table.parameters is not None:
        check_schema(table.parameters)
