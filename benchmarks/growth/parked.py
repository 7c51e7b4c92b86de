"""Runs parked on approval: their memory, what they cost live runs, and their restore."""

import time
from collections.abc import Iterator

from benchmarks.growth.calls import cost
from benchmarks.growth.hosts import HOSTS, Host, started
from benchmarks.growth.ratios import Figures, compared
from benchmarks.load.rig import one_broker
from benchmarks.load.showing import table, verdict

_SAMPLE = 200
_MOST_KB = 10
_NOISE = 1.1  # A slowdown under this can't be told from none.
_SETTLE_S = 3  # By then every parked run has a snapshot.


def _live(host: Host) -> Figures:
    return cost(host) | {"µs a hop, alone": 1e6 * host.client.do("hop")}


def _rows(host: Host, beside: Host, runs: int, rounds: int) -> Iterator[tuple[str, str, str]]:
    def memory(when: str) -> tuple[str, str, str]:
        each = (host.memory() - empty) / runs / 1000
        return f"kB a run, {when}", f"{each:.1f}", verdict(f"under {_MOST_KB}", each < _MOST_KB)

    empty = host.memory()
    sample = host.client.do("park", runs, _SAMPLE)
    time.sleep(_SETTLE_S)
    yield memory("parked")
    pairs = [(_live(beside), _live(host)) for _ in range(rounds)]
    for name, _, _, ratio, target in compared(pairs, _NOISE):
        yield f"live runs' {name}, over that with none parked", ratio, target
    began = time.perf_counter()
    host.kill_and_restore(runs)
    yield "s from a kill until all are restored", f"{time.perf_counter() - began:.1f}", ""
    host.client.do("approve", sample)
    ended = f"{time.perf_counter() - began:.1f}"
    yield f"s until {len(sample)} of them are approved and have ended right", ended, ""
    time.sleep(_SETTLE_S)
    yield memory("restored")


def run(rounds: int, runs: int = 100_000) -> None:
    """The rounds are of the live runs, which take turns with those of a host that has no others."""
    rows = []
    with one_broker() as servers:
        for kind in HOSTS:
            with started(kind, servers) as host, started(kind, servers) as beside:
                rows += [(host.name, *row) for row in _rows(host, beside, runs, rounds)]
    table(("host", f"with {runs:,} runs parked", "figure", "target"), rows)
