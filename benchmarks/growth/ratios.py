"""Two figures that were measured side by side, as cells of a table."""

import statistics
from collections.abc import Iterator

from benchmarks.load.showing import verdict
from benchmarks.support import spread

Figures = dict[str, float]


def compared(rounds: list[tuple[Figures, Figures]], most: float) -> Iterator[tuple[str, ...]]:
    """A row for each figure: its name, both sides, their ratio round by round, and the target."""
    for name in rounds[0][0]:
        first, second = ([pair[side][name] for pair in rounds] for side in (0, 1))
        ratios = [b / a for a, b in zip(first, second, strict=True)]
        target = verdict(f"at most {most:g}", statistics.median(ratios) <= most)
        yield name, spread(first), spread(second), spread(ratios), target
