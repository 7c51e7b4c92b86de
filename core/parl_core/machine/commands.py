"""What the machine asks of its host. A message, such as a `Call`, is a command to send it."""

from dataclasses import dataclass

from parl_schemas.agents import AgentTurn, ReleaseInstance
from parl_schemas.messages import Call, Events, Notice, PlanRequest, Receipt
from parl_schemas.outcomes import Outcome, Parent
from parl_schemas.records import Cancel, Submit

AGENT_HOSTS = "parl.turns"  # What a `CheckServed` names as its tool, for the executors of agents.


@dataclass(slots=True)
class PublishOutcome:
    """The run has ended. If it has a parent, log a `ChildEnded` there."""

    outcome: Outcome
    inboxes: list[str]


@dataclass(slots=True)
class StartChild:
    """Log these for another run, in this order. If it has ended, its parent is told again."""

    submit: Submit
    cancel: Cancel | None = None


@dataclass(slots=True)
class SendReply:
    inboxes: list[str]
    reply: Outcome | Events | Receipt


@dataclass(slots=True)
class SetTimer:
    """Log a `Timer` for `at`, in `delay_ms`. It replaces the run's earlier `SetTimer`.

    A delay, because the host's clock need not agree with the log's, and because a host that is
    behind its log would otherwise time out work that it has only just asked for.
    """

    tenant: str
    request_id: str
    at: int
    delay_ms: int


@dataclass(slots=True)
class RevokeWrite:
    """Take this write back in the ledger, or wait for it if it is claimed; log its `Result`."""

    call: Call


@dataclass(slots=True)
class WithdrawCall:
    """Tell the executor that has this call not to start it."""

    call: Call


@dataclass(slots=True)
class PreWarm:
    """A running step feeds one whose tool can be readied. Warm it when its inputs are near."""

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
    submit: int
    pin: str | None = None


@dataclass(slots=True)
class LookUpOutcome:
    """The run is not live: answer this inbox, or its parent, from the store."""

    tenant: str
    request_id: str
    inbox: str | Parent


Command = (
    Call
    | PlanRequest
    | AgentTurn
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
    | LookUpOutcome
)
