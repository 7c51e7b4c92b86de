"""The cost of a call with ten times the tools in the catalog, or the runs in flight."""

from collections.abc import Iterator

from benchmarks.growth.hosts import HOSTS, Host, started
from benchmarks.growth.ratios import Figures, compared
from benchmarks.growth.tools import TOOLS
from benchmarks.load.rig import one_broker
from benchmarks.load.showing import table

_FEW, _MANY, _MOST = 100, 1000, 1.3
_SECONDS = 1.5


def cost(host: Host, in_flight: int = _FEW) -> Figures:
    """Processor time is that of every process, the broker and Redis included."""
    before = host.cpu_seconds()
    calls, seconds = host.client.do("orders", in_flight, _SECONDS)
    cpu = host.cpu_seconds() - before
    return {"µs a call": 1e6 * seconds / calls, "CPU µs a call": 1e6 * cpu / calls}


def _rows(kind: type[Host], rounds: int) -> Iterator[tuple[str, ...]]:
    """Each catalog has its own broker, or the small one would pay for the other's topics."""
    with (
        one_broker() as ours,
        one_broker() as theirs,
        started(kind, ours) as small,
        started(kind, theirs, "large") as large,
    ):
        figures = [(cost(large), cost(small), cost(small, _MANY)) for _ in range(rounds)]
    for row in compared([(base, tools) for tools, base, _ in figures], _MOST):
        yield kind.name, f"tools, {TOOLS['small']} to {TOOLS['large']}", *row
    for row in compared([(base, runs) for _, base, runs in figures], _MOST):
        yield kind.name, f"runs in flight, {_FEW} to {_MANY:,}", *row


def run(rounds: int) -> None:
    rows = [row for kind in HOSTS for row in _rows(kind, rounds)]
    table(("host", "ten times the", "cost", "with few", "with many", "ratio", "target"), rows)
