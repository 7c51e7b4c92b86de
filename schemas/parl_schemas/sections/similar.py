"""Settings of the index of similar runs."""

from urllib.parse import urlsplit

from pydantic import BaseModel, Field, PositiveInt, SecretStr

from parl_schemas.sections.urls import HttpUrl
from parl_schemas.values import digest

LOCAL = "local"
LOCAL_SPACE = "local1"  # The number goes up with any change to the local embedder's vectors.


class SimilarSettings(BaseModel):
    embedder: str | None = Field(default=None, min_length=1)
    """What makes runs into vectors: `local`, or a model at `embedder_url`. Without it, there is
    no index."""
    embedder_url: HttpUrl | None = Field(default=None, repr=False)
    """An OpenAI-compatible endpoint, up to `/embeddings`."""
    embedder_api_key: SecretStr | None = None
    """The API key for `embedder_url`, if it needs one."""
    index_interval_ms: PositiveInt = 60_000
    """How often unfinished runs are indexed."""
    plan_examples: int = Field(default=0, ge=0, le=10)
    """How many successful plans for similar questions the planner is shown."""
    plan_examples_timeout_ms: PositiveInt = 500
    """How long the planner waits for those examples."""

    @property
    def embedder_space(self) -> str | None:
        """Identifies vectors that can be compared. A model's name alone may differ by server."""
        if self.embedder in (None, LOCAL):
            return self.embedder and LOCAL_SPACE
        parts = urlsplit(self.embedder_url or "")
        return digest([self.embedder, parts.hostname, parts.port, parts.path.rstrip("/")])
