"""Finds plans that worked for similar questions. They are optional, so the wait is short."""

import asyncio
import logging
import time
from collections.abc import Collection
from typing import TYPE_CHECKING

from parl_schemas.errors import ConfigError
from parl_schemas.messages import PlanRequest
from parl_schemas.settings import Settings

if TYPE_CHECKING:
    from parl_infra.similar.index import Index
    from parl_infra.similar.snapshots import Example

log = logging.getLogger("parl")

_PAUSE_S = 10  # The index is skipped this long after a failure, so that runs don't all wait.


class Examples:
    def __init__(self, settings: Settings) -> None:
        if settings.plan_examples and settings.embedder is None:
            raise ConfigError(f"{settings.where('plan_examples')} needs an embedder, such as local")
        self.index: Index | None = None
        self._settings = settings
        self._paused_until = 0.0

    async def find(self, request: PlanRequest, tools: Collection[str]) -> "list[Example]":
        count = self._settings.plan_examples
        if not count or self.index is None or request.kind != "plan":
            return []
        if time.monotonic() < self._paused_until:
            return []
        try:
            async with asyncio.timeout(self._settings.plan_examples_timeout_ms / 1000):
                return await self.index.examples(request.tenant, request.question, tools, count)
        except Exception as error:
            log.warning("planning with no examples for %d s: %r", _PAUSE_S, error)
            self._paused_until = time.monotonic() + _PAUSE_S
            return []
