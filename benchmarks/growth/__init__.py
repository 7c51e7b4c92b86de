"""How costs grow with the size of a run, of the catalog and of the load, and what idling costs."""

from collections.abc import Sequence
from importlib import import_module

# Each is imported in its turn, as the measured processes import this package too.
PARTS = ("steps", "calls", "parked", "idle", "starting")


def run(rounds: int, parts: Sequence[str] = PARTS) -> None:
    from benchmarks.support import forget_settings

    forget_settings()
    for name in parts:
        print(f"### {name}", flush=True)
        import_module(f"{__name__}.{name}").run(rounds)
