"""What the host needs from its surroundings. A method that is not async only queues its work."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from parl_core.machine.commands import StartChild
from parl_infra.ports import Threads
from parl_schemas.agents import AgentTurn, AppTurn, ReleaseInstance
from parl_schemas.messages import Call, Notice, PlanRequest, Reply
from parl_schemas.outcomes import Outcome
from parl_schemas.records import NextTurn, RunRecord


class Log(Protocol):
    def append(self, record: RunRecord) -> None:
        """Logs a record for one of this host's runs. It then comes back through `Host.apply`."""

    def forward(self, record: RunRecord) -> None:
        """Logs a record for a run that any host may own."""

    async def remind(self, record: NextTurn) -> None:
        """As `forward`, but a machine gets the record even if its run is not live, or has lost its
        owner."""

    def start_child(self, child: StartChild) -> None: ...


class Dispatcher(Protocol):
    """Hands work to the other services, which log the results. With `resumed`, the work was with
    a process that died, and may be what killed it."""

    def send_call(self, call: Call, rank: Callable[[Call], None], resumed: bool) -> None:
        """`rank` fills in `path_ms`, which only a call that may have to queue needs."""

    def withdraw_call(self, call: Call) -> None: ...

    async def before_revoke(self, call: Call) -> None:
        """Waits until executors can see the call's withdrawal, which still stops the call if the
        store loses the revoke."""

    def send_plan_request(self, request: PlanRequest, resumed: bool) -> None: ...

    def send_to_agent(
        self, record: AgentTurn | AppTurn | ReleaseInstance, resumed: bool
    ) -> None: ...

    def send_notice(self, notice: Notice) -> None: ...

    async def is_served(self, app: str, tool: str) -> bool:
        """Whether the tool has an executor now. True if that can't be found out."""


class Replies(Protocol):
    def send(self, reply: Reply, channels: tuple[str, ...]) -> None: ...


class OutcomeStore(Protocol):
    def publish(self, outcome: Outcome, channels: tuple[str, ...]) -> None:
        """Stores the outcome, and sends it to these reply channels."""

    async def has(self, tenant: str, request_id: str) -> bool: ...

    async def load(self, tenant: str, request_id: str) -> Outcome | None: ...

    async def resend(self, tenant: str, request_id: str, channel: str) -> bool:
        """Sends a stored outcome to a reply channel. False if there is none."""


@dataclass(frozen=True, slots=True)
class Ports:
    log: Log
    dispatcher: Dispatcher
    replies: Replies
    outcomes: OutcomeStore
    threads: Threads
    load_catalog: Callable[[str], Awaitable[bool]]
    """Fetches a catalog version that the machine may lack. False if there is no such version."""
