"""What a client needs from an engine, whether that is in this process or behind Kafka."""

from typing import TYPE_CHECKING, Protocol

from parl.transports.pacing import Pacer
from parl.transports.replies import ReplyRouter, RunReplies
from parl_executor_wasm.deploying import AgentRegistry
from parl_schemas.catalog import AgentEntry, Catalog, Catalogs
from parl_schemas.outcomes import Outcome, Position, Summary
from parl_schemas.records import Logged, RunRecord, Send, Submit

if TYPE_CHECKING:
    from parl_core.machine import Run as RunState


class Transport(Protocol):
    replies: ReplyRouter
    catalogs: Catalogs
    pacer: Pacer

    @property
    def registry(self) -> AgentRegistry: ...

    async def agents(self) -> dict[str, AgentEntry]:
        """The agents that a new run could be for: those deployed, and the apps' own."""

    def catalog(self) -> Catalog:
        """The catalog that a new run would get."""

    async def admit(self, submit: Submit) -> None:
        """Counts the submit against its tenant's quotas, or raises `OverQuota`."""

    async def submit(self, submit: Submit, run: RunReplies, named: bool) -> None:
        """Logs the submit. `named` means that the user chose the id, so it may be taken."""

    async def attach(self, run: RunReplies) -> None:
        """Subscribes to the run's outcome. Raises `UnknownRun`."""

    def append(self, record: RunRecord) -> None: ...

    async def flush(self) -> None:
        """Waits until every appended record is in the log."""

    async def send(self, send: Send, run: RunReplies) -> bool:
        """Logs the message. Afterwards `run.receipts` has its fate, or else the run's status has.
        True if no process has the run, and the message is kept for the next that does."""

    async def status(self, run: RunReplies) -> Outcome: ...

    def follow(self, run: RunReplies) -> None:
        """Subscribes to the run's events, from the first."""

    async def recent(self, tenant: str, after: Position | None, count: int) -> list[Position]:
        """A page of runs, the latest first."""

    async def summaries(self, tenant: str, ids: list[str]) -> list[Summary | None]:
        """Each run's summary, or None for a run that has expired."""

    async def similar(self, tenant: str, text: str, limit: int) -> list[str]:
        """The request_ids of the runs most like the text, the nearest first."""

    async def history(self, run: RunReplies) -> list[Logged]:
        """The run's log. Afterwards `catalogs` has the versions that the log names."""

    async def state(self, run: RunReplies) -> "RunState | None":
        """The machine's state of a run, as it stands or as it ended."""

    async def amend(self, outcome: Outcome) -> None:
        """Store an outcome's next revision."""
