"""Runs the benchmarks. docs/performance.md has their methods and their latest figures."""

import argparse
from importlib import import_module

from benchmarks.support import forget_settings

# Each is imported in its turn, so that the engine's figures don't pay for the model SDK's heap.
PARTS = ("engine", "gates", "agents", "programs", "wasm", "parsing", "metrics")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=PARTS)
    options = parser.parse_args()
    forget_settings()
    for name in [options.only] if options.only else PARTS:
        print(f"\n## {name}\n", flush=True)
        import_module(f"benchmarks.{name}").run(options.rounds)


if __name__ == "__main__":
    main()
