"""What a run tells the outside: notices for webhooks, and its place in a trace."""

from hashlib import blake2b
from typing import Any, Literal

from parl_orchestrator.machine.state import Run
from parl_orchestrator.machine.turn import Turn
from parl_schemas.messages import Notice
from parl_schemas.outcomes import Outcome, Status
from parl_schemas.values import digest


def begin_trace(run: Run, caller: str | None) -> None:
    """The ids come from the run's name, so that a replay gives the same."""
    ids = blake2b(f"{run.key}/{run.created_at}".encode(), digest_size=24).hexdigest()
    trace, flags = ids[:32], "01"
    if caller is not None:
        _, trace, run.caller_span, flags = caller.split("-")
    run.traceparent = f"00-{trace}-{ids[32:]}-{flags}"


def notify(turn: Turn, kind: Literal["failed", "approval", "unknown"], **fields: Any) -> None:
    run = turn.run
    id = digest([run.key, run.created_at, len(run.journal), kind])
    turn.commands.append(
        Notice(request_id=run.request_id, tenant=run.tenant, id=id, kind=kind, at=run.now, **fields)
    )


def notify_end(turn: Turn, outcome: Outcome) -> None:
    """A child's failure is its parent's to tell of, unless a person must settle it there."""
    steps = [*outcome.steps.items(), *((None, call) for call in outcome.superseded)]
    for number, step in steps:
        if any(call.status is Status.UNKNOWN for call in step.calls):
            notify(turn, "unknown", step=number, tool=step.tool, error=outcome.error)
            return
    if outcome.status is Status.FAILED and outcome.parent is None:
        notify(turn, "failed", error=outcome.error)
