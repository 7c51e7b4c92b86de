"""What every route is given."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from parl_gateway.engine import Engine
from parl_gateway.waiting import Drain
from parl_schemas.settings import Settings


@dataclass(frozen=True, slots=True)
class Context:
    engine: Engine
    refresh: Callable[[], Awaitable[object]]
    """Reads the deployments anew, or raises `Unreachable`. `engine.agents` may be from memory."""
    settings: Settings
    drain: Drain = field(default_factory=Drain)
