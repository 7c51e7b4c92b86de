"""The models that a planner may ask: the default one, and those of the `[models.NAME]` tables."""

import asyncio
import logging
import time
from typing import TYPE_CHECKING

from parl_infra.environment import expand_variables
from parl_planner.replies import StreamEnd
from parl_schemas.errors import ConfigError, suggest
from parl_schemas.settings import Settings

if TYPE_CHECKING:
    from parl_planner.model import Model

_log = logging.getLogger("parl")
_DOWN_S = 30  # For so long after an endpoint has failed, its fallback is asked first.
_OUTAGES = {"connection", "timeout", "broken_stream", "no_credit", "408", "429"}


class ModelChoice:
    def __init__(self, name: str, settings: Settings) -> None:
        self.name = name
        self.settings = settings
        self.down_until = 0.0
        self._client: Model | None = None
        self._loading = asyncio.Lock()

    async def client(self) -> "Model":
        """Loaded at first use, in a thread: the SDK takes a second to import."""

        def load() -> "Model":
            from parl_planner.model import Model

            return Model(self.settings)

        async with self._loading:
            self._client = self._client or await asyncio.to_thread(load)
        return self._client

    def is_down_by(self, ending: StreamEnd) -> bool:
        kind = ending.error_type or ""
        is_down = kind in _OUTAGES or kind.startswith("5")
        self.down_until = time.monotonic() + _DOWN_S if is_down else 0
        return is_down

    async def close(self) -> None:
        if self._client is not None:
            await self._client.close()


class Models:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._choices: dict[str, ModelChoice] = {}

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [self._settings.model, *self._settings.models])))

    def choice(self, name: str) -> ModelChoice:
        """Raises `ConfigError` if the variable that holds its key is not set."""
        if name not in self._choices:
            settings = self._settings
            if (table := settings.models.get(name)) is not None:
                where = f"models.{name}.api_key"
                key = None if table.api_key is None else expand_variables(where, table.api_key)[0]
                settings = settings.with_model(name, key)
            self._choices[name] = ModelChoice(name, settings)
        return self._choices[name]

    def in_order(self, name: str | None) -> list[ModelChoice]:
        """The model that a request names, and then its fallbacks. Any that is down goes last."""
        if (name := name or self._settings.model) is None:
            raise ConfigError("a question needs a model: set PARL_MODEL where the planner runs")
        if name not in self.names:
            hint = suggest(name, self.names) or f"; they have {', '.join(self.names) or 'none'}"
            raise ConfigError(f"the planners have no table [models.{name}]{hint}")
        chain, tables = [name], self._settings.models
        while (table := tables.get(chain[-1])) and table.fallback not in (None, *chain):
            chain.append(str(table.fallback))
        choices, now = [self.choice(name)], time.monotonic()
        for fallback in chain[1:]:
            try:
                choices.append(self.choice(fallback))
            except ConfigError as error:
                _log.warning("the fallback %s is left out: %s", fallback, error)
        return sorted(choices, key=lambda choice: choice.down_until > now)

    async def aclose(self) -> None:
        for choice in self._choices.values():
            await choice.close()
