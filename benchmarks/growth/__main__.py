"""Measures how PARL's costs grow, and what it costs to start and to idle."""

import argparse

from benchmarks.growth import PARTS, run

parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--only", choices=PARTS)
options = parser.parse_args()
if options.rounds < 1:
    parser.error("--rounds is at least 1")
run(options.rounds, [options.only] if options.only else PARTS)
