"""Turns a request into a stream of numbered tokens with an explicit end."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from parl_infra.tasks import cancel
from parl_planner.prompts import join_messages, plan_messages
from parl_schemas.catalog import Catalog
from parl_schemas.messages import PlanRequest
from parl_schemas.records import RunRecord
from parl_schemas.settings import Settings
from parl_schemas.streams import TokenStream

if TYPE_CHECKING:
    from parl_planner.model import Model


class Planner:
    def __init__(self, settings: Settings, append: Callable[[RunRecord], None]) -> None:
        self._settings = settings
        self._append = append
        self._model: Model | None = None
        self._loading = asyncio.Lock()

    async def model(self) -> "Model":
        """The SDK takes a second to import, so only a process that needs it does, in a thread."""

        def load() -> "Model":
            from parl_planner.model import Model

            return Model(self._settings)

        async with self._loading:
            self._model = self._model or await asyncio.to_thread(load)
        return self._model

    async def aclose(self) -> None:
        if self._model is not None:
            await self._model.close()

    async def answer(self, request: PlanRequest, catalog: Catalog) -> None:
        stream = TokenStream(request, request.round, self._append)
        if self._settings.model is None:
            stream.end("error", "a question needs a model: set PARL_MODEL where the planner runs")
            return
        if request.kind == "plan":
            messages = plan_messages(catalog, request.question)
        else:
            messages = join_messages(request.question, request.steps)
        heart = asyncio.create_task(_beat(stream, request.heartbeat_ms / 1000))
        try:
            stream.end(*await (await self.model()).stream(messages, stream.write))
        finally:
            await cancel(heart)


async def _beat(stream: TokenStream, seconds: float) -> None:
    """Tells a model that thinks for a long time from a planner that died."""
    while True:
        before = stream.seq
        await asyncio.sleep(seconds)
        if stream.seq == before:
            stream.beat()
