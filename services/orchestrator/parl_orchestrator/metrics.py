"""The orchestrator's Prometheus metrics of runs. The counts outlast a rebalance."""

from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Iterator
from time import monotonic

from parl_core.machine import Machine
from parl_core.snapshots.dormant import Activity, activity_of
from parl_infra.telemetry.metrics import Durations, Family, expose, single
from parl_orchestrator.dormant_runs import DormantRuns
from parl_schemas.outcomes import ErrorCode, Outcome, Status, StepOutcome

_DEPTHS = (1, 2, 3, 4, 5, 7, 10, 20, 50)  # The upper bound of each bucket.
_DEPTH_LABELS = [*map(str, _DEPTHS), "+Inf"]
_RECOVERY_MINUTES = 60
# The failures that an interruption can cause, rather than a tool or a plan.
_ENGINE_ERRORS = (ErrorCode.TIMED_OUT, ErrorCode.INTERNAL, ErrorCode.DATA_LOST)


class Recoveries:
    """Counts how many of the runs that this process took over have recovered."""

    def __init__(self) -> None:
        self.totals: Counter[bool] = Counter()
        self._minutes: deque[tuple[int, Counter[bool]]] = deque(maxlen=_RECOVERY_MINUTES)

    def add(self, recovered: bool) -> None:
        minute = int(monotonic() // 60)
        if not self._minutes or self._minutes[-1][0] != minute:
            self._minutes.append((minute, Counter()))
        self._minutes[-1][1][recovered] += 1
        self.totals[recovered] += 1

    def percent(self) -> float:
        since = monotonic() // 60 - _RECOVERY_MINUTES
        recent = sum(
            (counts for minute, counts in self._minutes if minute > since), Counter[bool]()
        )
        return 100 * recent[True] / recent.total() if recent else 100


class RunMetrics:
    def __init__(self) -> None:
        self.machines: dict[Machine, DormantRuns] = {}
        self.log_delays = Durations()
        self._ended = dict.fromkeys((Status.SUCCESS, Status.FAILED, Status.CANCELLED), 0)
        self._durations = [Durations() for _ in _DEPTH_LABELS]
        self._unknown = 0
        self._recoveries = Recoveries()

    def start(self) -> None:
        """Exposes the metrics, which only a process that hosts runs should have."""
        expose(self._families)

    def ended(self, outcome: Outcome, taken_over: bool) -> None:
        assert outcome.ended_at is not None
        self._ended[outcome.status] += 1
        took_ms = outcome.ended_at - outcome.created_at
        self._durations[bisect_left(_DEPTHS, outcome.depth)].add(took_ms)
        recovered = True
        if outcome.status is not Status.SUCCESS:
            doubts = _in_doubt(outcome)
            self._unknown += sum(call.run is None for call in doubts)  # A child counts its own.
            recovered = not doubts and outcome.error_code not in _ENGINE_ERRORS
        if taken_over:
            self._recoveries.add(recovered)

    def _families(self) -> Iterator[Family]:
        runs = Counter[int]()
        for machine, dormant in self.machines.items():
            runs.update(map(activity_of, machine.runs.values()))
            runs.update(dormant.activities)
        yield single(
            "gauge",
            "parl_orchestrator_dag_queue_length",
            "Unfinished runs, but for those that wait for a person, a sleep or an inner run.",
            runs[Activity.WORKING],
        )
        yield single(
            "gauge",
            "parl_orchestrator_runs_awaiting_approval",
            "Runs with a step that waits for a person.",
            runs[Activity.AWAITING_PERSON],
        )
        yield Family(
            "counter",
            "parl_orchestrator_runs",
            "Runs that have ended.",
            {(status.value,): count for status, count in self._ended.items()},
            ["status"],
        )
        yield Family(
            "histogram",
            "parl_orchestrator_run_duration_seconds",
            "From a run's submit to its end, by the most steps in its longest chain.",
            {(depth,): d for depth, d in zip(_DEPTH_LABELS, self._durations, strict=True)},
            ["depth"],
        )
        yield Family(
            "histogram",
            "parl_orchestrator_log_delay_seconds",
            "How long the oldest record of each batch had been in the log when it was applied.",
            {(): self.log_delays},
        )
        yield single(
            "counter",
            "parl_orchestrator_unknown_steps",
            "Writes that ended UNKNOWN, for a person to settle.",
            self._unknown,
        )
        totals = self._recoveries.totals
        yield Family(
            "counter",
            "parl_dag_recoveries",
            "Runs that were taken over from an earlier owner, and have ended.",
            {("recovered",): totals[True], ("lost",): totals[False]},
            ["result"],
        )
        yield single(
            "gauge",
            "parl_dag_recovery_rate_percent",
            "Of the runs taken over that ended in the last hour, those recovered. 100 with none.",
            self._recoveries.percent(),
        )


def _in_doubt(outcome: Outcome) -> list[StepOutcome]:
    steps = [*outcome.steps.values(), *outcome.superseded]
    return [call for step in steps for call in step.calls if call.status is Status.UNKNOWN]


RUN_METRICS = RunMetrics()
