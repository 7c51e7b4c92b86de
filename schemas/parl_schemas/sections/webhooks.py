"""Settings of webhooks."""

from typing import Any

from pydantic import BaseModel, Field


class WebhookSettings(BaseModel):
    webhooks: dict[str, dict[str, Any]] = Field(default_factory=dict, repr=False)
    """Whom to tell when a run needs a person, by name."""
