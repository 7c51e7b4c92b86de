"""Tables and plots."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

IMAGES = Path(__file__).parents[2] / "docs" / "images"

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # Text stays text, and the file small.
    "svg.hashsalt": "parl",
    "font.size": 9,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print()
    for cells in (heads, ["---"] * len(heads), *rows):
        print(f"| {' | '.join(map(str, cells))} |")
    print(flush=True)


def verdict(target: str, met: bool) -> str:
    return target if met else f"{target}: **missed**"


def shares(amounts: Sequence[float]) -> str:
    return ", ".join(f"{amount / sum(amounts):.1%}" for amount in amounts)


def evenness(amounts: Sequence[float]) -> str:
    off = max(abs(amount * len(amounts) / sum(amounts) - 1) for amount in amounts)
    return verdict("each within a tenth of an even share", off <= 0.1)


@contextmanager
def plot(path: Path, columns: int, rows: int = 1, **sharing: Any) -> Iterator[Any]:
    """Gives the panels, row by row."""
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(9, 0.6 + 2.8 * rows), layout="constrained")
        yield figure.subplots(rows, columns, squeeze=False, **sharing).flatten()
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, metadata={"Date": None})
    print(f"The plot is {path.name}.\n", flush=True)
