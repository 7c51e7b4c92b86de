"""Settings of webhooks: the `[webhooks.NAME]` tables."""

import re
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, field_validator, model_validator
from pydantic_core import from_json

from parl_schemas.base import Tenant
from parl_schemas.errors import suggest
from parl_schemas.field_docs import FieldDocs

EventType = Literal["run.failed", "step.waiting", "step.unknown"]


class Webhook(FieldDocs, BaseModel):
    """One webhook. Only the process that sends expands its variables, so no other needs them."""

    model_config = ConfigDict(extra="forbid")

    url: str = Field(repr=False)
    """Where to post. It may hold `$VARIABLES`."""
    secret: str = Field(repr=False)
    """The `$VARIABLE` that holds the signing key, or several with spaces between."""
    events: list[EventType] | None = Field(default=None, min_length=1)
    """The events to send. The default is all of them."""
    tenants: list[Tenant] | None = Field(default=None, min_length=1)
    """The tenants whose runs are reported. The default is all of them."""
    timeout_ms: PositiveInt = 15_000
    """The time limit of one attempt."""
    backoff_ms: PositiveInt = 5000
    """The shortest wait before another attempt."""
    give_up_ms: PositiveInt = 3 * 86_400_000
    """How long after an event its delivery is still retried."""

    @model_validator(mode="before")
    @classmethod
    def _keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"{key} is not a key{suggest(key, cls.model_fields)}")
            if isinstance(table[key], bool):
                raise ValueError(f"{key} can't be true or false")
        return table


class WebhookSettings(BaseModel):
    webhooks: dict[str, Webhook] = Field(default_factory=dict, repr=False)
    """The webhooks to call when a run needs a person, by name."""

    @field_validator("webhooks", mode="before")
    @classmethod
    def _webhooks(cls, value: Any) -> Any:
        tables = from_json(value) if isinstance(value, str) else value
        for name, table in tables.items() if isinstance(tables, dict) else ():
            if not re.fullmatch(r"[A-Za-z0-9_\-]{1,64}", name):
                raise ValueError(f"{name[:80]!r} can't name a webhook: use letters, digits and _ -")
            if not isinstance(table, dict | Webhook):
                raise ValueError("give each webhook a table with a name, as in [webhooks.pager]")
        return tables
