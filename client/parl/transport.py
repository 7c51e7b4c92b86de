"""What a client needs from an engine, whether that is in this process or behind Kafka."""

from typing import Protocol

from parl.deploying import Registry
from parl.mailbox import Mailbox, Slot
from parl_schemas.catalog import Catalogs
from parl_schemas.outcomes import Outcome, Summary
from parl_schemas.records import Logged, RunRecord, Submit


class Transport(Protocol):
    mailbox: Mailbox
    catalogs: Catalogs

    @property
    def registry(self) -> Registry: ...

    async def submit(self, submit: Submit, slot: Slot, named: bool) -> None:
        """Returns once it is in the log. `named`: the user chose the id, so it may be taken."""

    async def attach(self, slot: Slot) -> None:
        """Have the run's outcome delivered. Raises `UnknownRun`."""

    def append(self, record: RunRecord) -> None: ...

    async def flush(self) -> None:
        """Until what was appended is in the log."""

    async def status(self, slot: Slot) -> Outcome: ...

    def follow(self, slot: Slot) -> None:
        """Have the run's events delivered, from the first."""

    async def recent(self, tenant: str, start: int, count: int) -> list[Summary | None]:
        """A page of runs, the latest first. None is one that has just expired."""

    async def history(self, slot: Slot) -> list[Logged]:
        """The run's log. Afterwards `catalogs` has the version that it names."""

    async def amend(self, outcome: Outcome) -> None:
        """Store an outcome's next revision."""
