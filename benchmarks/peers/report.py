"""The figures as tables. Each ratio is taken within a round, where both met the same machine."""

import statistics
from collections.abc import Callable

from benchmarks.graphs import CRITICAL_PATH_S
from benchmarks.measuring import FANOUT, FEW, HOP, MANY, SKEW, WORKLOADS, WRITES
from benchmarks.support import spread

Round = dict[str, dict[str, float]]  # By engine, then by workload.

BEST, IDEAL = "the best durable peer", "the critical path"
DURABLE = ("Restate", "LangGraph, Postgres", "DBOS", "Temporal")
_RATES = (FEW, MANY, WRITES)  # More is better. For the others, less.
_RATIOS = [  # Each with its target, if it has one.
    (FEW, "Kafka", BEST, 4),
    (FEW, "Kafka, flushed", BEST, 3),
    (FEW, "embedded", BEST, 5),
    (FEW, "embedded, gc", BEST, None),
    (FEW, "Kafka, params", BEST, 5),
    (FEW, "embedded, params", BEST, 6.5),
    (FEW, "Kafka, agent", BEST, 1),
    (FEW, "embedded, agent", BEST, 1.5),
    (FEW, "Kafka, agent", "DBOS", 4),
    (FEW, "embedded, agent", "DBOS", 6),
    (FEW, "embedded", "LangGraph, in memory", 3),
    (MANY, "Kafka", BEST, None),
    (MANY, "embedded", BEST, None),
    (WRITES, "Kafka", BEST, None),
    (WRITES, "embedded", BEST, None),
    (HOP, "Kafka", BEST, None),
    (HOP, "Kafka", "echo", 2),
    (HOP, "embedded", "DBOS", 0.25),
    (FANOUT, "Kafka", "asyncio", 2.5),
    (FANOUT, "embedded", "asyncio", 2),
    (SKEW, "Kafka", IDEAL, 1.05),
    (SKEW, "embedded", IDEAL, 1.03),
]


def report(rounds: list[Round]) -> None:
    _row("median (range)", *WORKLOADS, head=True)
    for engine, measured in rounds[0].items():
        cells = (spread([r[engine][w] for r in rounds]) if w in measured else "" for w in WORKLOADS)
        _row(engine, *cells)
    print()
    _row("workload", "PARL", "over", "ratio", "target", head=True)
    for workload, ours, other, target in _RATIOS:
        if ours in rounds[0] and (base := _base(rounds[0], workload, other)) is not None:
            ratios = [one[ours][workload] / base(one) for one in rounds]
            verdict = _verdict(workload, statistics.median(ratios), target) if target else ""
            _row(workload, ours, other, spread(ratios), verdict)


def _verdict(workload: str, ratio: float, target: float) -> str:
    is_rate = workload in _RATES
    missed = "" if (ratio >= target if is_rate else ratio <= target) else ": **missed**"
    return f"at {'least' if is_rate else 'most'} {target}{missed}"


def _base(first: Round, workload: str, other: str) -> Callable[[Round], float] | None:
    if other == IDEAL:
        return lambda _: CRITICAL_PATH_S
    names = [name for name in (DURABLE if other == BEST else [other]) if name in first]
    best = max if workload in _RATES else min
    return (lambda one: best(one[name][workload] for name in names)) if names else None


def _row(*cells: str, head: bool = False) -> None:
    print(f"| {' | '.join(cells)} |" + (f"\n{'|---' * len(cells)}|" if head else ""))
