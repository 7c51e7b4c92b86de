"""Runs parked on approval: their memory, what they cost live runs, and their restore."""

import statistics
import time
from collections.abc import Iterator

from benchmarks.growth.calls import cost
from benchmarks.growth.hosts import HOSTS, Host, started
from benchmarks.growth.ratios import Figures
from benchmarks.load.rig import one_broker
from benchmarks.load.showing import table, verdict

_SAMPLE = 200
_MOST_KB = 10
_NOISE = 1.1  # A slowdown under this can't be told from none.
_SETTLE_S = 3  # By then every parked run has a snapshot.


def _live(host: Host) -> Figures:
    tries = [cost(host) | {"µs a hop, alone": 1e6 * host.client.do("hop")} for _ in range(3)]
    return {name: statistics.median(one[name] for one in tries) for name in tries[0]}


def _rows(host: Host, runs: int) -> Iterator[tuple[str, str, str]]:
    def memory(when: str) -> tuple[str, str, str]:
        each = (host.memory() - empty) / runs / 1000
        return f"kB a run, {when}", f"{each:.1f}", verdict(f"under {_MOST_KB}", each < _MOST_KB)

    empty = host.memory()
    before = _live(host)
    sample = host.client.do("park", runs, _SAMPLE)
    time.sleep(_SETTLE_S)
    yield memory("parked")
    for name, after in _live(host).items():
        ratio = after / before[name]
        target = verdict(f"no slowdown (at most {_NOISE}x)", ratio <= _NOISE)
        yield f"live runs, {name}", f"{before[name]:,.0f} to {after:,.0f} ({ratio:.2f}x)", target
    began = time.perf_counter()
    host.kill_and_restore(runs)
    yield "s from a kill until all are restored", f"{time.perf_counter() - began:.1f}", ""
    host.client.do("approve", sample)
    ended = f"{time.perf_counter() - began:.1f}"
    yield f"s until {len(sample)} of them are approved and have ended right", ended, ""
    time.sleep(_SETTLE_S)
    yield memory("restored")


def run(rounds: int, runs: int = 100_000) -> None:
    """Once, whatever the rounds."""
    rows = []
    with one_broker() as servers:
        for kind in HOSTS:
            with started(kind, servers) as host:
                rows += [(host.name, *row) for row in _rows(host, runs)]
    table(("host", f"with {runs:,} runs parked", "figure", "target"), rows)
