"""Settings of traces and logs."""

from typing import Literal

from pydantic import BaseModel, Field, field_validator


class TracingSettings(BaseModel):
    otlp_url: str | None = Field(default=None, repr=False)
    """An OpenTelemetry collector's HTTP endpoint. Without it, runs are not traced."""
    log_format: Literal["text", "json"] = "text"
    """The format of the logs of `parl run` and `parl serve`."""

    @field_validator("otlp_url")
    @classmethod
    def _http(cls, value: str | None) -> str | None:
        if value is not None and not value.startswith(("http://", "https://")):
            raise ValueError("expected a collector's HTTP endpoint, such as http://127.0.0.1:4318")
        return value
