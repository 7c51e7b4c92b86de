"""An attempt's telemetry: its span, its fields on log lines, and the scrubbing of secrets."""

from contextlib import AbstractContextManager, ExitStack

from parl_infra.tasks import now_ms
from parl_infra.telemetry import logs, tracing
from parl_infra.telemetry.span import Span
from parl_schemas.masking import Scrubber
from parl_schemas.messages import Call
from parl_schemas.records import Result


def needs_telemetry(call: Call) -> bool:
    return bool(logs.structured or call.traceparent or call.secrets)


class AttemptTelemetry(ExitStack):
    """Each call of a batch gets a span in its own run. The tool's own spans go under the first."""

    def __init__(self, calls: list[Call]) -> None:
        super().__init__()
        secrets = [secret for call in calls for secret in call.secrets or ()]
        self._scrubber = Scrubber(secrets) if secrets else None
        self._spans = [self.enter_context(_span(c, len(calls))) for c in reversed(calls)][::-1]
        first = calls[0]
        fields = {"step": first.step, "tool": first.tool, "attempt": first.attempt}
        self.enter_context(logs.about(first, **fields))
        if self._scrubber is not None:
            self.enter_context(logs.scrubbing(self._scrubber))

    def ended(self, results: list[Result]) -> None:
        """Scrubs the results' errors before any record holds them, and marks the failed spans."""
        for result, span in zip(results, self._spans, strict=True):
            if result.error is not None and self._scrubber is not None:
                result.error = self._scrubber.text(result.error)
            if result.failure is not None:
                span.error, span.attributes["error.type"] = result.error, result.failure.value


def _span(call: Call, batch: int) -> AbstractContextManager[Span]:
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": call.tool,
        "parl.step": call.step,
        "parl.attempt": call.attempt,
        "parl.batch_size": batch,
        "parl.queued_ms": max(now_ms() - call.dispatched_at, 0),
    }
    return tracing.span(f"execute_tool {call.tool}", call.traceparent, attributes)
