"""The executor's Prometheus metrics. Only the tools that this process serves become labels."""

from collections.abc import Iterator, Mapping

from parl_executor.calls.meters import Meter
from parl_infra.tasks import now_ms
from parl_infra.telemetry.metrics import Family, expose
from parl_infra.telemetry.stats import merge

_LIVE: dict[str, Meter] = {}

_COUNTERS = {  # Each is an attribute of `Meter`.
    "calls": "Attempts that have ended.",
    "errors": "Attempts that failed.",
    "timeouts": "Attempts that failed by timing out.",
    "retries": "Attempts that were not their call's first.",
    "turned_away": "Calls not tried, for an open breaker or an unhealthy dependency.",
}


def watch(meters: Mapping[str, Meter]) -> None:
    _LIVE.update(meters)
    expose(_families)


def forget(meters: Mapping[str, Meter]) -> None:
    for tool, meter in meters.items():
        if _LIVE.get(tool) is meter:
            del _LIVE[tool]


def _families() -> Iterator[Family]:
    meters: dict[tuple[str, ...], Meter] = {(tool,): meter for tool, meter in _LIVE.items()}
    for name, help in _COUNTERS.items():
        counts = {tool: getattr(meter, name) for tool, meter in meters.items()}
        yield Family("counter", f"parl_executor_{name}", help, counts, ["tool"])

    def gauge(name: str, help: str, values: Mapping[tuple[str, ...], float]) -> Family:
        return Family("gauge", f"parl_executor_{name}", help, values, ["tool"])

    now = now_ms()
    readings = {tool: meter.read(now) for tool, meter in meters.items()}
    yield gauge(
        "tool_p95_latency_ms",
        "The 95th percentile of the attempts that ended here in the last minute.",
        {t: ms for t, r in readings.items() if (ms := merge([r], now).p95_ms) is not None},
    )
    yield gauge("calls_queued", "Calls that wait here.", {t: r.queued for t, r in readings.items()})
    yield gauge("calls_running", "Calls under way.", {t: r.running for t, r in readings.items()})
    yield gauge(
        "breaker_open", "1 while it is open.", {t: r.breaker_open for t, r in readings.items()}
    )
    yield Family(
        "histogram",
        "parl_executor_call_duration_seconds",
        "How long attempts took, without their wait in a queue.",
        {tool: meter.durations for tool, meter in meters.items() if meter.calls},
        ["tool"],
    )
