"""Settings of traces and logs."""

from typing import Literal

from pydantic import BaseModel, Field


class TracingSettings(BaseModel):
    otlp_url: str | None = Field(default=None, repr=False)
    """An OpenTelemetry collector's HTTP endpoint. Without it, runs are not traced."""
    log_format: Literal["text", "json"] = "text"
    """Of `parl run` and `parl serve`."""
