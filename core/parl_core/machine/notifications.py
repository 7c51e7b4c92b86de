"""Notices for webhooks: a run has failed, or needs a person."""

from typing import Any, Literal

from parl_core.machine.call_state import CallState
from parl_core.machine.transition import Transition
from parl_schemas.masking import may_hold_secret
from parl_schemas.messages import Notice
from parl_schemas.outcomes import Outcome, Status, WaitsFor
from parl_schemas.values import digest, printable


def notify(
    tx: Transition, kind: Literal["failed", "approval", "unknown"], *about: str, **fields: Any
) -> None:
    """The id comes from the run's log, so that a replay gives the same."""
    run = tx.run
    id = digest([run.key, run.created_at, len(run.events.entries), kind, *about])
    if fields.get("tool") in tx.catalog.tools_with_secrets:
        fields["args_hash"] = None  # A short secret could be found by trying them all.
    tx.commands.append(
        Notice(request_id=run.request_id, tenant=run.tenant, id=id, kind=kind, at=run.now, **fields)
    )


def notify_wait(tx: Transition, call: CallState, what: WaitsFor, **fields: Any) -> None:
    if tx.catalog.fleet.notices:
        names = {"step": call.step_number, "tool": call.tool, "waits_for": what}
        if what == "settlement":  # Two calls may get here with no event between them.
            notify(tx, "unknown", f"{call.id}/{call.attempt}", **names)
        else:
            notify(tx, "approval", **names, **fields)


def notify_end(tx: Transition, outcome: Outcome) -> None:
    """A child's failure is reported by its parent, but its UNKNOWN steps are settled in the child.
    Only a run's first UNKNOWN step is reported, as one crash may leave hundreds."""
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
