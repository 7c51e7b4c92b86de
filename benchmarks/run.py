"""Runs the benchmarks. docs/performance.md has their methods and their latest figures."""

import argparse
import os

from benchmarks import agents, engine, parsing

PARTS = {"engine": engine.run, "agents": agents.run, "parsing": parsing.run}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=PARTS)
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("PARL_")]:
        del os.environ[name]
    for name in [options.only] if options.only else PARTS:
        print(f"\n## {name}\n", flush=True)
        PARTS[name](options.rounds)


if __name__ == "__main__":
    main()
