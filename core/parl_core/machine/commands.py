"""What the machine asks of its host. A message, such as a `Call`, is a command to send it."""

from dataclasses import dataclass

from parl_schemas.agents import AgentTurn, AppTurn, ReleaseInstance
from parl_schemas.messages import Call, Notice, PlanRequest, Reply
from parl_schemas.outcomes import Outcome, Parent
from parl_schemas.records import Cancel, RunRecord, Submit

AGENT_HOSTS = "parl.turns"  # What `CheckServed` names as its tool, for the WASM executors.


@dataclass(slots=True)
class PublishOutcome:
    """The run has ended. Store and send its outcome, and log a `ChildEnded` for any parent."""

    outcome: Outcome
    channels: tuple[str, ...]


@dataclass(slots=True)
class StartChild:
    """Log these records for another run, in this order. If that run has ended, tell its parent."""

    submit: Submit
    cancel: Cancel | None = None


@dataclass(slots=True)
class SendReply:
    channels: tuple[str, ...]
    reply: Reply


@dataclass(slots=True)
class SetTimer:
    """Log a `Timer` for `at`, in `delay_ms`. This replaces the run's earlier timer.

    It is a delay because the host's clock need not agree with the log's, and because a host that
    is behind its log would otherwise time out work that it has only just asked for.
    """

    tenant: str
    request_id: str
    at: int
    delay_ms: int


@dataclass(slots=True)
class RevokeWrite:
    """Take this write back in the ledger or, if it is claimed, wait for it. Log its `Result`."""

    call: Call


@dataclass(slots=True)
class WithdrawCall:
    """Tell the executor that has this call not to start it."""

    call: Call


@dataclass(slots=True)
class PreWarm:
    """The running step `source` feeds `step`. Warm that step's tool just before it is needed."""

    run: str
    step: int
    source: int


@dataclass(slots=True)
class CheckServed:
    """Log `Unserved` if no executor turns up for this tool within `patience_ms`."""

    tenant: str
    request_id: str
    app: str
    tool: str
    patience_ms: int


@dataclass(slots=True)
class AskAdmission:
    """Look for a finished run of this name in the store, and log an `Admit`."""

    tenant: str
    request_id: str
    submit_offset: int
    catalog_to_pin: str | None = None


@dataclass(slots=True)
class Forward:
    """Log this record for another run."""

    record: RunRecord


@dataclass(slots=True)
class AwaitThread:
    """Put the run in its thread, and log `ThreadReady` once the turns before it have ended."""

    tenant: str
    request_id: str
    thread: str


@dataclass(slots=True)
class CloseTurn:
    """The thread waits for a turn that is not live. Give the thread what became of it."""

    tenant: str
    request_id: str
    thread: str


@dataclass(slots=True)
class LookUpOutcome:
    """The run is not live. Send its stored outcome to a reply channel, or to its parent."""

    tenant: str
    request_id: str
    reply_to: str | Parent


Command = (
    Call
    | PlanRequest
    | AgentTurn
    | AppTurn
    | ReleaseInstance
    | Notice
    | StartChild
    | PublishOutcome
    | SendReply
    | SetTimer
    | RevokeWrite
    | WithdrawCall
    | PreWarm
    | CheckServed
    | AskAdmission
    | Forward
    | AwaitThread
    | CloseTurn
    | LookUpOutcome
)
