"""What a call costs each process, and from that the size of a fleet for a million a second."""

import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from redis import Redis

from benchmarks.graphs import GRAPHS
from benchmarks.load.rig import LANES, Servers, cpu_seconds, cpu_since, engine
from benchmarks.load.showing import table

_KINDS = {"orders": "orders", "writes": "orders, the last call a write"}
_CALLS_A_SECOND = 1_000_000
_BUSY = 0.7  # How much of each core the estimate fills.
_COPIES = 3
_REDIS_BYTES_TARGET = 150
_RECORDED_S = 0.5  # By then the last runs' outcomes are in Redis.


@dataclass(frozen=True)
class Cost:
    """Of one call."""

    cpu_s: dict[str, float]
    log_bytes: float
    redis_bytes: float


def measure(servers: Servers, seconds: float, images: Path) -> None:
    fleet = {kind: _cost(servers, "Kafka", kind, 2 * seconds) for kind in _KINDS}
    embedded = {kind: _cost(servers, "embedded", kind, seconds) for kind in _KINDS}
    print(
        f"Microseconds of processor time a call, user and system, in a closed loop of {LANES} "
        "runs. The broker is one node, and its JVM has no optimising compiler."
    )
    rows = {name: [cost.cpu_s[name] for cost in fleet.values()] for name in fleet["orders"].cpu_s}
    rows["all on Kafka"] = [sum(cost.cpu_s.values()) for cost in fleet.values()]
    rows["embedded"] = [cost.cpu_s["embedded"] for cost in embedded.values()]
    table(
        ("process", *_KINDS.values()),
        ((name, *(f"{1e6 * cpu_s:.1f}" for cpu_s in row)) for name, row in rows.items()),
    )
    kept, with_write = (round(cost.redis_bytes) for cost in fleet.values())
    verdict = "" if kept <= _REDIS_BYTES_TARGET else ": **missed**"
    print(
        f"Redis keeps {kept} bytes for each call of a finished run, by its `used_memory`; the "
        f"target is {_REDIS_BYTES_TARGET}{verdict}. With a write's ledger entry, {with_write}.\n"
    )
    _estimate(fleet)


def _cost(servers: Servers, host: str, kind: str, seconds: float) -> Cost:
    servers.empty_redis()
    with engine(host, servers) as (driver, pids):
        if host == "Kafka":
            pids = {**pids, "Redis": servers.redis.pid, "broker": servers.brokers[0].pid}
        driver.run(kind, seconds / 3, lanes=LANES)
        stored, logged, before = _stored(servers), _logged(servers), cpu_seconds(pids)
        calls = driver.run(kind, seconds, lanes=LANES)["ended"] * len(GRAPHS[kind])
        cpu = {name: spent / calls for name, spent in cpu_since(before, pids).items()}
        return Cost(cpu, (_logged(servers) - logged) / calls, (_stored(servers) - stored) / calls)


def _logged(servers: Servers) -> int:
    """Not the changelog, which compaction shrinks meanwhile."""
    logs = (servers.brokers[0].directory / "data").glob("t*/*.log")
    return sum(log.stat().st_size for log in logs if ".changelog-" not in log.parent.name)


def _stored(servers: Servers) -> int:
    time.sleep(_RECORDED_S)
    with Redis.from_url(servers.redis.address) as redis:
        memory: Any = redis.info("memory")
    return int(memory["used_memory"] - memory["mem_not_counted_for_evict"])


def _estimate(fleet: dict[str, Cost]) -> None:
    def row(name: str, figures: list[float]) -> tuple[str, ...]:
        return name, *(f"{math.ceil(figure):,}" for figure in figures)

    def cores(name: str, times: int = 1) -> list[float]:
        return [times * _CALLS_A_SECOND * cost.cpu_s[name] / _BUSY for cost in costs]

    costs = list(fleet.values())
    ceilings = [1 / cost.cpu_s["Redis"] for cost in costs]
    print(
        f"**An estimate, not a measurement:** {_CALLS_A_SECOND:,} calls a second, if those costs "
        f"hold and each core is {_BUSY:.0%} busy. The tools' own work is extra. The broker's cost "
        f"is taken {_COPIES} times, once for each replica."
    )
    table(
        ("needs", *_KINDS.values()),
        (
            row("client cores", cores("client")),
            row("orchestrators, a core and at least a partition each", cores("orchestrator")),
            row("executors, a core each", cores("executor")),
            row("broker cores", cores("broker", _COPIES)),
            row("Redis cores", cores("Redis")),
            row(
                "MB a second into the log, before replication and without the changelog",
                [_CALLS_A_SECOND * cost.log_bytes / 1e6 for cost in costs],
            ),
            row(
                "GB in Redis for each hour of `retention_ms`",
                [_CALLS_A_SECOND * cost.redis_bytes * 3600 / 1e9 for cost in costs],
            ),
        ),
    )
    print(
        "The first bottleneck is Redis. The rest grows with partitions and processes, but one "
        f"Redis works on one core, which is full at about {ceilings[0]:,.0f} calls a second, or "
        f"{ceilings[1]:,.0f} with writes. And it keeps every outcome in memory.\n"
    )
