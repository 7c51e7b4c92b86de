"""What a run tells the outside: notices for webhooks, and its place in a trace."""

from hashlib import blake2b
from typing import Any, Literal

from parl_core.machine.state import Run
from parl_core.machine.transition import Transition
from parl_schemas.masking import may_hold_secret
from parl_schemas.messages import Notice
from parl_schemas.outcomes import Outcome, Status
from parl_schemas.values import digest, printable


def begin_trace(run: Run, caller: str | None) -> None:
    """The ids come from the run's name, so that a replay gives the same."""
    ids = blake2b(f"{run.key}/{run.created_at}".encode(), digest_size=24).hexdigest()
    trace, flags = ids[:32], "01"
    if caller is not None:
        _, trace, run.caller_span, flags = caller.split("-")
    run.traceparent = f"00-{trace}-{ids[32:]}-{flags}"


def notify(tx: Transition, kind: Literal["failed", "approval", "unknown"], **fields: Any) -> None:
    """The id comes from the run's log, so that a replay gives the same."""
    run = tx.run
    id = digest([run.key, run.created_at, len(run.journal), kind])
    if fields.get("tool") in tx.catalog.tools_with_secrets:
        fields["args_hash"] = None  # A short secret could be found by trying them all.
    tx.commands.append(
        Notice(request_id=run.request_id, tenant=run.tenant, id=id, kind=kind, at=run.now, **fields)
    )


def notify_end(tx: Transition, outcome: Outcome) -> None:
    """A child's failure is its parent's to tell of, but its UNKNOWN step is settled in the child.
    A run tells of its first such step only, as one crash may leave hundreds."""
    if outcome.status is Status.SUCCESS:
        return
    # Masking is not enough: an error may quote a line of the plan that never became a step.
    error = None if may_hold_secret(outcome) else outcome.error and printable(outcome.error)
    if outcome.status is Status.FAILED and outcome.parent is None:
        notify(tx, "failed", error=error)
    for number, step in [*outcome.steps.items(), *((None, call) for call in outcome.superseded)]:
        if call := next((call for call in step.calls if call.status is Status.UNKNOWN), None):
            notify(tx, "unknown", step=number, tool=call.tool, error=error)
            return
