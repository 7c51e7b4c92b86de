"""Runs parked on approval: their memory, and how long they hold up new runs after a kill."""

import time
from collections.abc import Iterator

from benchmarks.growth.hosts import HOSTS, Host, started
from benchmarks.load.rig import one_broker
from benchmarks.load.showing import table, verdict

_SAMPLE = 200
_MOST_KB, _MOST_S = 1, 3
_SETTLE_S = 5  # By then every parked run is dormant, or has been copied into the new epoch.


def _rows(host: Host, runs: int) -> Iterator[tuple[str, str, str]]:
    def memory(when: str) -> tuple[str, str, str]:
        time.sleep(_SETTLE_S)
        each = (host.memory() - empty) / runs / 1000
        return f"kB a run, {when}", f"{each:.2f}", verdict(f"at most {_MOST_KB}", each <= _MOST_KB)

    empty = host.memory()
    sample = host.client.do("park", runs, min(_SAMPLE, runs))
    yield memory("parked")
    began = time.perf_counter()
    host.kill_and_restore(runs)
    host.client.do("fresh")
    took = time.perf_counter() - began
    target = verdict(f"at most {_MOST_S}", took <= _MOST_S)
    yield "s from a kill until new runs have ended", f"{took:.1f}", target
    host.client.do("approve", sample)  # It checks that they end right.
    yield memory("restored")


def run(rounds: int, runs: int = 100_000) -> None:
    """There is only ever one round, as parking the runs takes minutes."""
    rows = []
    with one_broker() as servers:
        for kind in HOSTS:
            with started(kind, servers) as host:
                rows += [(host.name, *row) for row in _rows(host, runs)]
    table(("host", f"with {runs:,} runs parked", "figure", "target"), rows)
