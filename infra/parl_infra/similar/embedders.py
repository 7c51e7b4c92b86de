"""The interface of an embedder, and the choice between the local one and an endpoint."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Protocol

from parl_infra.extras import needs_extra
from parl_infra.similar.vectors import Vector
from parl_infra.similar.words import WordEmbedder
from parl_schemas.sections.similar import LOCAL
from parl_schemas.settings import Settings


class Embedder(Protocol):
    async def embed(self, texts: list[str]) -> list[Vector]:
        """A unit vector for each text, or all zeros for a text with nothing to embed."""


@asynccontextmanager
async def open_embedder(settings: Settings) -> AsyncIterator[Embedder]:
    if settings.embedder == LOCAL:
        yield WordEmbedder()
        return
    with needs_extra("an embedding model", "http"):
        from parl_infra.similar.endpoint import EndpointEmbedder

    async with aclosing(EndpointEmbedder(settings)) as endpoint:
        yield endpoint
