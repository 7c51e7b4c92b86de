"""Settings of the index of similar runs."""

from urllib.parse import urlsplit

from pydantic import BaseModel, Field, PositiveInt, SecretStr, field_validator

from parl_schemas.values import digest

LOCAL = "local"
LOCAL_SPACE = "local1"  # The number goes up with any change to the local embedder's vectors.


class SimilarSettings(BaseModel):
    embedder: str | None = Field(default=None, min_length=1)
    """What makes runs into vectors: `local`, or a model at `embedder_url`. Without it, there is
    no index."""
    embedder_url: str | None = Field(default=None, repr=False)
    """An OpenAI-compatible endpoint, up to `/embeddings`."""
    embedder_api_key: SecretStr | None = None
    """Sent only when set."""
    index_interval_ms: PositiveInt = 60_000
    """How often unfinished runs are indexed."""
    plan_examples: int = Field(default=0, ge=0, le=10)
    """How many successful plans for similar questions the planner is shown."""
    plan_examples_timeout_ms: PositiveInt = 500
    """How long the planner waits for them."""

    @field_validator("embedder_url")
    @classmethod
    def _embedder_url(cls, value: str | None) -> str | None:
        if value is None:
            return None
        try:
            parts = urlsplit(value)
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
                return value
        except ValueError:  # It would quote what may be part of a password.
            pass
        raise ValueError("expected a URL such as http://127.0.0.1:8000/v1")

    @property
    def embedder_space(self) -> str | None:
        """Names the vectors that can be compared. Two servers may give two models one name."""
        if self.embedder in (None, LOCAL):
            return self.embedder and LOCAL_SPACE
        parts = urlsplit(self.embedder_url or "")
        return digest([self.embedder, parts.hostname, parts.port, parts.path.rstrip("/")])
