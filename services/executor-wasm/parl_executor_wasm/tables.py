"""The `[agents.NAME]` and `[wasm.NAME]` tables of parl.toml."""

from pathlib import Path
from typing import Any

from pydantic import Field, StrictInt

from parl_executor.declared import Shared, Table


class ModuleTable(Table):
    """What both kinds say."""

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


class ToolTable(ModuleTable, Shared):
    pass
