"""The tools that a model outside PARL is shown, and may call."""

from collections.abc import Iterable
from functools import lru_cache, partial

from parl.transports.base import Transport
from parl_planner.toolset import Toolset
from parl_schemas.built_ins import ASK_USER
from parl_schemas.catalog import Catalog
from parl_schemas.errors import ConfigError, suggest


class OfferedTools:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._catalog: Catalog | None = None

    def for_tenant(
        self, tenant: str, names: Iterable[str] | None = None, may_ask: bool = False
    ) -> Toolset:
        self._transport.replies.check()
        if (catalog := self._transport.catalog()) is not self._catalog:
            self._catalog, self._toolset = catalog, lru_cache(64)(partial(Toolset, catalog))
        allowed = catalog.tools_of(tenant)
        if names is None:
            return self._toolset(None if allowed is catalog.tools else frozenset(allowed), may_ask)
        if isinstance(names, str):
            raise ConfigError("tools is a list of names, not one string")
        for name in (chosen := frozenset(names)) - allowed.keys() - catalog.asking_tool.keys():
            raise ConfigError(f"tools: there is no tool named {name}{suggest(str(name), allowed)}")
        return self._toolset(chosen, ASK_USER in chosen)
