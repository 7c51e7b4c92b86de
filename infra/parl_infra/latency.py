"""The heatmap's histograms of run durations. Each run is counted when it ends.

A run is counted by its start, its depth and its rounded duration, in a short slot of time and in a
long one. So a heatmap reads a bounded number of counts, however many runs there were.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from math import ceil
from typing import NamedTuple

from parl_schemas.stats import Cell

SLOTS_PER_PERIOD = 24
SHORT_MS = 30_000
LONG_MS = SHORT_MS * SLOTS_PER_PERIOD


class Count(NamedTuple):
    at: int  # The start of the slot.
    depth: int
    took_ms: int
    runs: int


def rounded(ms: int) -> int:
    """Rounds by at most a sixteenth, to the middle of the range with the same four leading bits."""
    dropped = max(ms.bit_length() - 4, 0)
    return (ms >> dropped << dropped) + (1 << dropped >> 1) if ms > 0 else 0


def percentile(took: Counter[int], percent: int) -> int | None:
    rank = ceil(took.total() * percent / 100)
    for ms in sorted(took):
        if (rank := rank - took[ms]) <= 0:
            return ms
    return None


def cells(counts: Iterable[Count], column_ms: int) -> list[Cell]:
    took: dict[tuple[int, int], Counter[int]] = defaultdict(Counter)
    for at, depth, took_ms, runs in counts:
        took[at - at % column_ms, depth][took_ms] += runs
    return [
        Cell(at, depth, ms.total(), percentile(ms, 50) or 0, percentile(ms, 95) or 0)
        for (at, depth), ms in sorted(took.items())
    ]
