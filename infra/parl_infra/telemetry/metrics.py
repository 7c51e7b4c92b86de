"""What a process measures. Counting is plain arithmetic, and the rest waits for a scrape.

Only `exposition` imports Prometheus's library, so a script that nobody scrapes never loads it.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_BOUNDS_MS = [round(seconds * 1000) for seconds in SECONDS]


class Durations:
    """A histogram. `counts` has a bucket for each of `SECONDS`, and one for anything longer."""

    __slots__ = ("counts", "total_ms")

    def __init__(self) -> None:
        self.counts = [0] * (len(SECONDS) + 1)
        self.total_ms = 0

    def add(self, ms: int) -> None:
        self.counts[bisect_left(_BOUNDS_MS, ms)] += 1
        self.total_ms += ms


class Family(NamedTuple):
    """A metric's present values. A counter's samples get `_total` after its name."""

    kind: Literal["counter", "gauge", "histogram"]
    name: str
    help: str
    values: Mapping[Any, float | Durations]  # By a tuple of the values of its labels.
    labels: Sequence[str] = ()


Source = Callable[[], Iterable[Family]]

SOURCES: dict[Source, None] = {}


def expose(source: Source) -> None:
    """Has each scrape call `source`, on the event loop. Exposing it twice changes nothing."""
    SOURCES[source] = None


def single(kind: Literal["counter", "gauge"], name: str, help: str, value: float) -> Family:
    return Family(kind, name, help, {(): value})
