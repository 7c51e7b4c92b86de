"""Prometheus metrics of this process's calls to the model."""

from collections.abc import Awaitable, Iterator
from time import monotonic

from parl_infra.telemetry.metrics import Durations, Family, expose, single
from parl_planner.replies import StreamEnd


class ModelMetrics:
    def __init__(self) -> None:
        self._ends = dict.fromkeys(("stop", "length", "broken", "error", "dropped"), 0)
        self._tokens = {"prompt": 0, "completion": 0}
        self._durations = Durations()
        self._running = 0

    def start(self) -> None:
        """Exposes the metrics. A process without a planner never calls this."""
        expose(self._families)

    async def count(self, call: Awaitable[StreamEnd]) -> StreamEnd:
        began, end = monotonic(), "dropped"
        self._running += 1
        try:
            ending = end, _, usage, _ = await call
        finally:
            self._running -= 1
            self._ends[end] += 1
        self._durations.add(round((monotonic() - began) * 1000))
        if usage is not None:
            self._tokens["prompt"] += usage.prompt_tokens
            self._tokens["completion"] += usage.completion_tokens
        return ending

    def _families(self) -> Iterator[Family]:
        name = "parl_planner_model"
        ends = {(end,): count for end, count in self._ends.items()}
        yield Family("counter", f"{name}_calls", "Calls of the model that ended.", ends, ["end"])
        yield single("gauge", f"{name}_calls_running", "Calls under way.", self._running)
        tokens = {(kind,): count for kind, count in self._tokens.items()}
        yield Family("counter", f"{name}_tokens", "As the model counts them.", tokens, ["kind"])
        yield Family(
            "histogram",
            f"{name}_call_duration_seconds",
            "From a request to the end of its stream, with its retries.",
            {(): self._durations},
        )


MODEL_METRICS = ModelMetrics()
