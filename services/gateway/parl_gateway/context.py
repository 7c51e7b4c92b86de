"""What every route is given."""

from collections.abc import Awaitable, Callable

from starlette.types import ASGIApp

from parl_gateway.drain import Drain
from parl_gateway.engine import Engine
from parl_gateway.run_starter import RunStarter
from parl_schemas.settings import Settings


class Context:
    def __init__(
        self, engine: Engine, refresh: Callable[[], Awaitable[object]], settings: Settings
    ) -> None:
        """`refresh` reads the latest catalog from the log, or raises `Unreachable`."""
        self.engine = engine
        self.refresh = refresh
        self.settings = settings
        self.extras: dict[str, ASGIApp] = {}
        """Further ASGI apps to serve behind the same guard, by path."""
        self.drain = Drain()
        self.starter = RunStarter(settings, refresh)
