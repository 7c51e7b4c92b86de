"""What metrics cost: the counting that each attempt and each run pays for, and a scrape."""

from collections.abc import Callable
from timeit import timeit

from prometheus_client import REGISTRY
from prometheus_client.exposition import choose_encoder

from benchmarks.support import spread
from parl_executor import metrics
from parl_executor.calls.meters import Meter
from parl_executor.limits.breaker import Breakers
from parl_infra.tasks import now_ms
from parl_infra.telemetry import exposition
from parl_orchestrator.metrics import RunMetrics
from parl_schemas.outcomes import Outcome, Status
from parl_schemas.records import Result


def run(rounds: int) -> None:
    def row(name: str, work: Callable[[], object], times: int, scale: float) -> None:
        taken = [timeit(work, number=times) / times * scale for _ in range(rounds)]
        print(f"| {name} | {spread(taken)} |")

    now, tally, meter = now_ms(), RunMetrics(), Meter(Breakers(None, 1000))
    result = Result(request_id="r", call="1", attempt=1, started_at=now - 37, ended_at=now)
    outcome = Outcome(request_id="r", status=Status.SUCCESS, created_at=now - 50, ended_at=now)
    print("| work | time |\n|---|---|")
    row("counting an attempt, µs", lambda: meter.record(result), 100_000, 1e6)
    row("counting a run, µs", lambda: tally.ended(outcome, taken_over=False), 100_000, 1e6)

    exposition.register()
    encode, _ = choose_encoder("application/openmetrics-text; version=1.0.0")
    for count in (10, 100, 1000):
        meters = {f"tool{number}": Meter(Breakers(None, 1000)) for number in range(count)}
        for each in meters.values():
            each.record(result)
        metrics.watch(meters)
        row(f"a scrape of {count:,} tools in use, ms", lambda: encode(REGISTRY), 3, 1e3)
        metrics.forget(meters)
