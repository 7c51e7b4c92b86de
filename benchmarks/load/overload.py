"""Three times capacity: whether throughput holds, and memory stays bounded."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from benchmarks.load.rig import HOSTS, LANES, Memory, Servers, engine, watch_memory
from benchmarks.load.showing import plot, table, verdict
from benchmarks.load.tools import NARROW_PLACES, NARROW_S

_TIMES = 3
_HOLDS = 0.8  # Of capacity. Making and refusing the excess takes from the same cores.
_BOUNDED = 0.1  # How far the last quarter's peak may be above the third's.
_MAX_RUNS = 1000

# The kind of run, the lanes that find its capacity, and the settings. An engine that waits for a
# tool is not behind, so there it is the tenant's quota that bounds the runs.
_CASES: dict[str, tuple[str, int, dict[str, str]]] = {
    "orders": ("orders", LANES, {}),
    "a narrow tool": ("narrow", 100, {"tenants": json.dumps({"*": {"max_runs": _MAX_RUNS}})}),
}


@dataclass(frozen=True)
class Flood:
    capacity: float
    offered: int
    refused: int
    ended: list[int]  # In each second.
    memory: Memory


def measure(servers: Servers, seconds: float, images: Path) -> None:
    length = round(5 * seconds)
    floods = {
        f"{host}, {case}": _flood(servers, host, case, seconds, length)
        for case in _CASES
        for host in HOSTS
    }
    print(
        f"Runs arrive at random, at {_TIMES} times capacity, for {length} s. Throughput is that of "
        f"the second half. Orders are held back by the processor, with every default in place. The "
        f"narrow tool takes {NARROW_PLACES} calls of {NARROW_S:g} s at once, and its tenant has "
        f"`max_runs = {_MAX_RUNS}`."
    )
    table(
        ("case", "capacity, runs a second", "under overload", "of capacity", "refused", "target"),
        ((name, *_throughput(flood)) for name, flood in floods.items()),
    )
    table(
        ("case", "process", "MB before", "third quarter's peak", "last quarter's", "target"),
        (
            (name, process, *_growth(flood.memory, process, length))
            for name, flood in floods.items()
            for process in flood.memory.megabytes
        ),
    )
    _draw(floods, images / "overload.svg")


def _flood(servers: Servers, host: str, case: str, seconds: float, length: int) -> Flood:
    kind, lanes, settings = _CASES[case]
    servers.empty_redis()
    with engine(host, servers, planner=False, **settings) as (driver, pids):
        capacity = driver.capacity(kind, seconds, lanes)
        driver.start(kind, length, rate=_TIMES * capacity, patience=0)
        memory = watch_memory(pids, [driver], 0.2)
        result = driver.finish()
    counts = Counter(map(int, result["ends"]))
    ended = [counts[second] for second in range(length)]
    return Flood(capacity, result["offered"], result["refused"], ended, memory)


def _throughput(flood: Flood) -> tuple[str, ...]:
    late = flood.ended[len(flood.ended) // 2 :]
    rate = sum(late) / len(late)
    return (
        *(f"{flood.capacity:,.0f}", f"{rate:,.0f}", f"{rate / flood.capacity:.0%}"),
        f"{flood.refused / flood.offered:.0%}",
        verdict(f"{_HOLDS:.0%} or more", rate >= _HOLDS * flood.capacity),
    )


def _growth(memory: Memory, process: str, length: int) -> tuple[str, ...]:
    third, last = (
        max(memory.between(process, start * length, (start + 0.25) * length)[1])
        for start in (0.5, 0.75)
    )
    sizes = (f"{size:.0f}" for size in (memory.megabytes[process][0], third, last))
    return *sizes, verdict(f"grows under {_BOUNDED:.0%}", last < (1 + _BOUNDED) * third)


def _draw(floods: dict[str, Flood], path: Path) -> None:
    with plot(path, len(floods), 2, sharex=True) as panels:
        for column, (name, flood) in enumerate(floods.items()):
            rates, sizes = panels[column], panels[len(floods) + column]
            rates.axhline(_TIMES * flood.capacity, color="C3", linestyle="--", label="offered")
            rates.axhline(flood.capacity, color="0.4", linestyle=":", label="capacity")
            rates.stairs(flood.ended, baseline=None, label="ended")
            rates.set(title=name.replace(", ", ",\n"), ylim=(0, 1.1 * _TIMES * flood.capacity))
            for process, megabytes in flood.memory.megabytes.items():
                sizes.plot(flood.memory.seconds, megabytes, label=process)
            sizes.set(xlabel="seconds", xlim=(0, len(flood.ended)))
            sizes.set_ylim(0, 1.1 * sizes.get_ylim()[1])
            sizes.legend(loc="lower right")
        panels[0].set_ylabel("runs a second")
        panels[0].legend(loc="center right")
        panels[len(floods)].set_ylabel("resident MB")
