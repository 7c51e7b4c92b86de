"""An embedder that calls an OpenAI-compatible endpoint.

Many servers refuse the parameter `dimensions`, so vectors are projected down here instead.
"""

import asyncio
from typing import Annotated

import aiohttp
from pydantic import BaseModel, Field, FiniteFloat, ValidationError
from yarl import URL

from parl_infra.similar.errors import TextRejected
from parl_infra.similar.vectors import DIMENSIONS, Vector, project, unit
from parl_schemas.errors import ConfigError, Unreachable
from parl_schemas.settings import Settings

_TEXTS_PER_REQUEST = 32
_TIMEOUT_S = 30
_BAD_INPUT_STATUSES = (400, 413, 422)


class _Item(BaseModel):
    index: int
    embedding: Annotated[list[FiniteFloat], Field(min_length=1, max_length=16384)]


class _Reply(BaseModel):
    data: list[_Item]


class EndpointEmbedder:
    def __init__(self, settings: Settings) -> None:
        if settings.embedder_url is None:
            raise ConfigError(
                f"{settings.where('embedder')}: expected `local`, or a model and embedder_url"
            )
        base, secret = URL(settings.embedder_url), settings.embedder_api_key
        key = secret.get_secret_value().strip() if secret else ""
        if not (key.isascii() and key.isprintable()) or (key and base.user):
            raise ConfigError(
                f"{settings.where('embedder_api_key')}: expected one line of ASCII, "
                "and no user in embedder_url"
            )
        self._model = settings.embedder
        self._url = (base / "embeddings").with_query(base.query)
        self._name = f"the embedder {self._model} at {base.with_user(None).with_query(None)}"
        self._session = aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=aiohttp.ClientTimeout(_TIMEOUT_S, connect=settings.connect_timeout_ms / 1000),
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def embed(self, texts: list[str]) -> list[Vector]:
        vectors = []
        for start in range(0, len(texts), _TEXTS_PER_REQUEST):
            for whole in await self._request(texts[start : start + _TEXTS_PER_REQUEST]):
                fits = len(whole) == DIMENSIONS
                features = ((str(place), value) for place, value in enumerate(whole))
                vectors.append(unit(whole) if fits else project(features))
                await asyncio.sleep(0)  # Projecting takes up to 1 ms, and runs are waiting.
        return vectors

    async def _request(self, texts: list[str]) -> list[Vector]:
        body = {"model": self._model, "input": texts, "encoding_format": "float"}
        try:
            async with self._session.post(self._url, json=body, allow_redirects=False) as reply:
                if reply.status != 200:  # The body is left out: it may quote the key or the text.
                    kind = TextRejected if reply.status in _BAD_INPUT_STATUSES else Unreachable
                    raise kind(f"{self._name} answered HTTP {reply.status}")
                items = _Reply.model_validate_json(await reply.read()).data
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unreachable(f"can't reach {self._name} ({type(error).__name__})") from None
        except ValidationError:
            items = []
        items.sort(key=lambda item: item.index)
        if [item.index for item in items] != list(range(len(texts))):
            raise Unreachable(f"{self._name} did not answer with an embedding for each text")
        return [item.embedding for item in items]
