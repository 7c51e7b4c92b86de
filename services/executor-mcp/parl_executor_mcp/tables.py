"""The keys of `[mcp.NAME]` and `[mcp.NAME.tools.TOOL]`."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from parl_executor.declaring.auth import Auth
from parl_executor.declaring.tables import CommonKeys, Table

Errors = Literal["refused", "failed", "ambiguous"]
Output = Literal["auto", "text", "json"]


class ReplyOptions(Table):
    """How a tool's replies are read. A server's table sets the defaults for its tools."""

    errors: Errors | None = None
    output: Output | None = None


class ToolTable(CommonKeys, ReplyOptions):
    key_parameter: str | None = None  # Takes the idempotency key. The default is `idempotency_key`.


class ServerTable(ReplyOptions):
    command: str | list[str] | None = None
    args: list[str] | None = None
    cwd: Path | None = None
    env: dict[str, str] = Field(default_factory=dict)  # Values may refer to `$VARIABLES`.
    env_values: dict[str, str] = Field(default_factory=dict)

    url: str | None = None
    auth: Auth = Auth()
    headers: dict[str, str] = Field(default_factory=dict)

    protocol: Literal["auto", "legacy"] = "auto"
    start_timeout_ms: PositiveInt = Field(default=30_000, strict=True)
    include: list[str] | None = None
    exclude: list[str] = Field(default_factory=list)
    prefix: str = ""
    hints: bool = True
    tools: dict[str, dict[str, Any]] = Field(default_factory=dict)

    @field_validator("env", mode="before")
    @classmethod
    def _names(cls, value: Any) -> Any:
        if not isinstance(value, list):
            return value
        names = [str(name).removeprefix("$") for name in value]
        return {name: f"${{{name}}}" for name in names}

    @field_validator("command", mode="before")
    @classmethod
    def _words(cls, value: Any) -> Any:
        words = value if isinstance(value, list) else [value]
        if not words or not all(isinstance(word, str) for word in words) or not words[0].strip():
            raise ValueError("expected a program, or a list of a program and its arguments")
        return value

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("give either command, a program to start, or url, a running server")
        other, keys = "url", {"auth", "headers"}
        if self.url is not None:
            other, keys = "command", {"args", "cwd", "env", "env_values"}
        for key in sorted(keys & self.model_fields_set):
            raise ValueError(f"{key} is for a server that has a {other}")
        return self
