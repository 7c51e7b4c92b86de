"""What the gateway needs of a client. `parl.Client` fits, whether embedded or on Kafka."""

from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any, Protocol, Required, TypedDict, Unpack

from parl_schemas.catalog import AgentEntry
from parl_schemas.diagnosis import Diagnosis
from parl_schemas.outcomes import Event, Outcome, Status
from parl_schemas.stats import Heatmap, ScheduleStatus, ToolStatus
from parl_schemas.summaries import Page, Summary
from parl_schemas.threads import Turn


class RunQuery(TypedDict, total=False):
    tenant: Required[str]
    limit: Required[int]
    status: Status | None
    tool: str | None
    agent: str | None
    since: int | None
    until: int | None
    thread: str | None
    depth: int | None
    ended: bool | None
    needs_person: bool


class Run(Protocol):
    request_id: str
    tenant: str

    async def result(self) -> Outcome: ...

    async def status(self) -> Outcome: ...

    async def diagnose(self, status: Outcome) -> Diagnosis: ...

    def events(self, start: int = 0) -> AsyncIterator[Event]: ...

    async def cancel(self) -> None: ...

    async def send(self, name: str, value: Any, *, message_id: str | None) -> None: ...

    async def approve(
        self, step: int, *, args_hash: str | None, args: Any, by: str | None
    ) -> None: ...

    async def deny(
        self, step: int, reason: str | None, *, args_hash: str | None = None, by: str | None
    ) -> None: ...

    async def respond(self, step: int, value: Any, *, item: int | None, by: str | None) -> None: ...

    async def settle(
        self,
        step: int,
        *,
        applied: bool,
        output: Any = ...,
        item: int | None,
        superseded: bool,
        attempts: int | None,
        note: str,
        by: str | None,
    ) -> Outcome: ...


class Engine(Protocol):
    async def submit(
        self,
        question: str | None = None,
        *,
        plan: str | None = None,
        code: str | None = None,
        params: Mapping[str, Any] | None = None,
        agent: str | None = None,
        intent: Mapping[str, Any] | None = None,
        version: str | None = None,
        request_id: str | None,
        tenant: str,
        thread: str | None = None,
        interactive: bool = False,
        model: str | None = None,
        max_tokens: int | None = None,
        history: Iterable[Mapping[str, Any]] | None = None,
        instructions: str | None = None,
        tools: Iterable[str] | None = None,
        context: Mapping[str, Any] | None = None,
        traceparent: str | None,
    ) -> Run: ...

    async def get(self, request_id: str, *, tenant: str) -> Run: ...

    async def rerun(self, run: Any, *, request_id: str | None) -> Run:
        """`run` is what `get` gave."""

    async def page(self, *, cursor: str | None = None, **query: Unpack[RunQuery]) -> Page: ...

    async def runs(self, *, like: str, **query: Unpack[RunQuery]) -> list[Summary]: ...

    async def thread(
        self, thread: str, *, tenant: str, limit: int, before: str | None
    ) -> list[Turn]: ...

    async def forget(
        self, *, thread: str | None = None, request_id: str | None, tenant: str
    ) -> None: ...

    async def tools(self, *, tenant: str) -> list[ToolStatus]: ...

    async def heatmap(self, *, minutes: int, columns: int, tenant: str) -> Heatmap: ...

    async def schedules(self, *, tenant: str) -> dict[str, ScheduleStatus]: ...

    async def agents(self, *, tenant: str) -> dict[str, AgentEntry]: ...

    async def deploy(
        self, agent: str, wasm: bytes | None, *, version: str, weight: int, tenant: str
    ) -> AgentEntry: ...

    async def rollback(self, agent: str, *, revision: int | None, tenant: str) -> AgentEntry: ...
