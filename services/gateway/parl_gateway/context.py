"""What every route is given."""

from dataclasses import dataclass, field

from parl_gateway.engine import Engine
from parl_gateway.waiting import Drain
from parl_schemas.settings import Settings


@dataclass(frozen=True, slots=True)
class Context:
    engine: Engine
    settings: Settings
    drain: Drain = field(default_factory=Drain)
