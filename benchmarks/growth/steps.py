"""A run of ten times the steps, in time and in bytes written."""

import time

from benchmarks.growth.hosts import HOSTS, Host, started
from benchmarks.growth.ratios import Figures, compared
from benchmarks.load.rig import one_broker
from benchmarks.load.showing import table

_FEW, _MANY, _MOST = 1000, 10_000, 12
_SETTLE_S = 0.4  # For the checkpoint and the views that follow a run's end.


def _cost(host: Host, shape: str, steps: int, runs: int) -> Figures:
    """The mean of so many runs, one after another."""
    before, began = host.written(), time.perf_counter()
    for _ in range(runs):
        host.client.do(shape, steps)
    seconds = time.perf_counter() - began
    time.sleep(_SETTLE_S)
    written = {f"kB in {place}": size - before[place] for place, size in host.written().items()}
    return {"ms": 1000 * seconds / runs} | {k: size / 1000 / runs for k, size in written.items()}


def run(rounds: int) -> None:
    rows = []
    with one_broker() as servers:
        for kind in HOSTS:
            with started(kind, servers) as host:
                for shape in ("wide", "loop"):
                    _cost(host, shape, _FEW, 1)
                    pairs = [
                        (_cost(host, shape, _FEW, 5), _cost(host, shape, _MANY, 1))
                        for _ in range(rounds)
                    ]
                    rows += [(host.name, shape, *row) for row in compared(pairs, _MOST)]
    table(("host", "run", "cost", f"{_FEW:,} steps", f"{_MANY:,} steps", "ratio", "target"), rows)
