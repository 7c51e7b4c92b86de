"""The span of a whole run."""

from parl_infra import tracing
from parl_schemas.outcomes import Outcome


def ended(outcome: Outcome) -> None:
    assert outcome.traceparent is not None and outcome.ended_at is not None
    start, end = outcome.created_at * 1_000_000, outcome.ended_at * 1_000_000
    attributes = {"parl.request_id": outcome.request_id, "parl.tenant": outcome.tenant}
    tracing.send(
        tracing.Span("run", outcome.traceparent, outcome.caller_span, start, end, attributes)
    )
