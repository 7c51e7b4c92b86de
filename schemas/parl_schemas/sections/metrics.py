"""Settings of metrics."""

from pydantic import BaseModel, Field


class MetricsSettings(BaseModel):
    metrics_port: int | None = Field(default=None, ge=0, le=65535)
    """Where `parl serve` serves `/metrics`. The gateway has it on its own port."""
    metrics_host: str = Field(default="127.0.0.1", min_length=1)
