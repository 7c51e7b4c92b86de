"""What a client needs from an engine, whether that is in this process or behind Kafka."""

from typing import TYPE_CHECKING, Protocol

from parl.transports.backpressure import Backpressure
from parl.transports.replies import ReplyRouter, RunReplies
from parl_executor_wasm.deploying import AgentRegistry
from parl_infra.latency import Count
from parl_infra.ports import Threads
from parl_schemas.base import Record
from parl_schemas.catalog import Catalog, Catalogs
from parl_schemas.outcomes import Outcome
from parl_schemas.records import Logged, RunRecord, Submit
from parl_schemas.settings import Settings
from parl_schemas.summaries import Position, Selection, Summary

if TYPE_CHECKING:
    from parl_core.machine import Run as RunState


class Transport(Protocol):
    replies: ReplyRouter
    catalogs: Catalogs
    backpressure: Backpressure
    settings: Settings

    @property
    def threads(self) -> Threads: ...

    @property
    def registry(self) -> AgentRegistry: ...

    async def known_catalog(self) -> Catalog:
        """As `catalog`, but a client with no app gets that of the app whose runs it sees."""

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

    async def send(self, record: RunRecord, run: RunReplies) -> bool:
        """Logs the record. Its effect then shows in the run's status or, for a message, perhaps in
        `run.receipts`. Gives True if the run has no owner, so that the record waits for one."""

    async def status(self, run: RunReplies) -> Outcome: ...

    def follow(self, run: RunReplies) -> None:
        """Subscribes to the run's events, from the first."""

    async def recent(self, runs: Selection, after: Position | None, count: int) -> list[Position]:
        """A page of runs, the latest first."""

    async def summaries(self, tenant: str, ids: list[str]) -> list[Summary | None]:
        """Each run's summary, or None for a run that has expired."""

    async def latencies(self, tenant: str, width_ms: int, since: int, until: int) -> list[Count]:
        """The counts of ended runs in the slots of this width that begin in this time."""

    async def similar(self, tenant: str, text: str, limit: int) -> list[str]:
        """The request_ids of the runs most like the text, the nearest first."""

    async def history(self, run: RunReplies) -> list[Logged]:
        """The run's log. Afterwards `catalogs` has the versions that the log names."""

    async def state(self, run: RunReplies) -> "RunState | None":
        """The machine's state of a run, as it stands or as it ended."""

    async def amend(self, outcome: Outcome) -> None:
        """Stores an outcome's next revision."""

    async def expired_outcome(self, tenant: str, request_id: str) -> Outcome | None:
        """The outcome of a run that is past retention, if its bytes are still stored."""

    async def erase_large_values(self, run: Record) -> None: ...

    async def wipe(self, erased: list[Outcome]) -> None:
        """The last step of forgetting these runs: the index of similar runs, and deleted bytes."""
