"""What the gateway needs of a client. `parl.Client` fits, whether embedded or on Kafka."""

from collections.abc import Mapping
from typing import Any, Protocol

from parl_schemas.catalog import AgentEntry
from parl_schemas.outcomes import Outcome


class Run(Protocol):
    request_id: str

    async def result(self) -> Outcome: ...


class Engine(Protocol):
    async def submit(
        self, *, agent: str, intent: dict[str, Any], version: str | None, request_id: str | None
    ) -> Run: ...

    async def agents(self) -> Mapping[str, AgentEntry]: ...
