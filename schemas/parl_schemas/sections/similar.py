"""Settings of the index of similar runs."""

from pydantic import BaseModel


class SimilarSettings(BaseModel):
    embedder: str | None = None
    """What makes runs into vectors. Without it, there is no index."""
