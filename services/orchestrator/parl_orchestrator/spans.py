"""Emits the span and the log line of a run that has ended."""

import logging

from parl_infra.telemetry import logs, tracing
from parl_infra.telemetry.span import Span
from parl_schemas.masking import masked
from parl_schemas.outcomes import Outcome, Status

log = logging.getLogger("parl")


def ended(outcome: Outcome) -> None:
    assert outcome.ended_at is not None
    failed = outcome.status is Status.FAILED
    error = masked(outcome).error if failed else None
    fields = {"status": outcome.status.value, "steps": len(outcome.steps), "depth": outcome.depth}
    if outcome.agent is not None:
        fields |= {"agent": outcome.agent.name, "version": outcome.agent.version}
    if (own := outcome.traceparent) is not None:
        named = {"request_id": outcome.request_id, "tenant": outcome.tenant} | fields
        attributes = {f"parl.{name}": value for name, value in named.items()}
        times = (outcome.created_at * 1_000_000, outcome.ended_at * 1_000_000)
        tracing.send(Span("run", own, outcome.caller_span, *times, attributes, error))
        fields["trace_id"] = tracing.trace_id(own)
    if logs.structured:
        with logs.about(outcome, duration_ms=outcome.ended_at - outcome.created_at, **fields):
            if failed:
                log.warning("the run failed: %s", error)
            else:
                log.info("the run ended")
