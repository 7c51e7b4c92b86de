"""Latency against offered load, in an open loop."""

import statistics
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.load.rig import HOSTS, LANES, Driver, Servers, engine
from benchmarks.load.showing import plot, table
from benchmarks.support import spread

_SHARES = (0.1, 0.25, 0.5, 0.7, 0.85, 1.0, 1.15)  # Of capacity.
_TAIL_ROUNDS = 7  # One pause of the machine can set a single round's p99.


class Point(NamedTuple):
    rate: float
    runs: int
    p50_ms: float
    p99_ms: float


def measure(servers: Servers, seconds: float, images: Path) -> None:
    curves: dict[str, tuple[float, list[Point]]] = {}
    for host in HOSTS:
        with engine(host, servers) as (driver, _):
            if host == "Kafka":
                driver.run("orders", 8 * seconds, lanes=20)  # For the JVM to warm up.
            capacity = driver.capacity("orders", seconds, LANES)
            curves[host] = capacity, [_offer(driver, s * capacity, seconds) for s in _SHARES]
            if host == "Kafka":
                tails = [_tail(driver, capacity, seconds) for _ in range(_TAIL_ROUNDS)]
    print(
        f"Runs of orders, five calls each, arrive at random for {seconds:g} s at each rate, and "
        f"are timed from when they were due. 100% is what a closed loop of {LANES} reached."
    )
    table(
        ("host", "of capacity", "runs a second", "runs", "p50, ms", "p99, ms"),
        (
            (host, f"{share:.0%}", f"{rate:,.0f}", f"{runs:,}", f"{p50:,.1f}", f"{p99:,.1f}")
            for host, (_, points) in curves.items()
            for share, (rate, runs, p50, p99) in zip(_SHARES, points, strict=True)
        ),
    )
    print(f"On Kafka, p99 at half of capacity over p50 at a tenth: {spread(tails)}; target 5.\n")
    _draw(curves, images / "latency.svg")


def _tail(driver: Driver, capacity: float, seconds: float) -> float:
    tenth, half = (_offer(driver, share * capacity, seconds) for share in (0.1, 0.5))
    return half.p99_ms / tenth.p50_ms


def _offer(driver: Driver, rate: float, seconds: float) -> Point:
    result = driver.run("orders", seconds, rate=rate, patience=60)
    if result["open"] or result["refused"]:
        sys.exit(f"{result['open']} runs never ended; {result['refused']} were refused")
    cuts = statistics.quantiles(result["latencies"], n=100, method="inclusive")
    return Point(rate, result["offered"], 1000 * cuts[49], 1000 * cuts[98])


def _draw(curves: dict[str, tuple[float, list[Point]]], path: Path) -> None:
    with plot(path, len(curves), sharey=True) as panels:
        for panel, (host, (capacity, points)) in zip(panels, curves.items(), strict=True):
            rates, _, p50, p99 = zip(*points, strict=True)
            panel.plot(rates, p99, "s-", color="C1", markersize=4, label="p99")
            panel.plot(rates, p50, "o-", color="C0", markersize=4, label="p50")
            panel.axvline(capacity, color="0.4", linestyle=":", label="closed-loop capacity")
            panel.set(title=host, xlabel="offered runs a second (five calls each)", yscale="log")
            panel.set_xlim(left=0)
            panel.yaxis.set_major_formatter("{x:,g}")
        panels[0].set_ylabel("ms from submit to answer")
        panels[0].legend()
