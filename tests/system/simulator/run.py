"""Runs many seeds and sums them up: python -m tests.system.simulator.run --seeds N"""

import argparse
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from pprint import pformat

import pytest

from tests.system.simulator.plants import PLANTS
from tests.system.simulator.simulation import Simulation, runs_an_agent


@dataclass
class Totals:
    faults: Counter = field(default_factory=Counter)
    outcomes: Counter = field(default_factory=Counter)
    failures: dict = field(default_factory=dict)  # The checker that each bad seed failed.
    compared: int = 0
    agents_compared: int = 0

    def add(self, other):
        self.faults += other.faults
        self.outcomes += other.outcomes
        self.failures |= other.failures
        self.compared += other.compared
        self.agents_compared += other.agents_compared


def simulate(seed, plant=None):
    with pytest.MonkeyPatch.context() as patch:
        if plant:
            PLANTS[plant].install(patch)
        try:
            return Simulation(seed, PLANTS[plant].common if plant else ()).run()
        except Exception as error:
            error.add_note(f"in seed {seed}")
            raise


def sweep(seeds, plant=None):
    totals = Totals()
    for seed in seeds:
        sim = simulate(seed, plant)
        totals.faults.update(sim.world.faults)
        if sim.violation:
            totals.failures[seed] = sim.violation.checker
        else:
            whose = "agent" if sim.agent else "plan"
            totals.outcomes[f"{whose}: {sim.outcome.status}, {sim.cause or 'compared'}"] += 1
            totals.compared += sim.cause is None
            totals.agents_compared += sim.cause is None and sim.agent is not None
    return totals


def explain(seed, plant=None, lines=60):
    sim = simulate(seed, plant)
    if sim.agent:
        plans = [f"program:\n{pformat(sim.agent.program.chain, width=120, sort_dicts=False)}"]
    else:
        plans = [f"plan:\n{text}" for text in sim.streams.told]
    return "\n".join([*plans, *sim.trace()[-lines:], f"seed {seed}: {sim.violation}"])


def _table(title, counts):
    print(title)
    for name, number in sorted(counts.items()):
        print(f"{number:>10,}  {name}")


def main(argv=None):
    parser = argparse.ArgumentParser(description="Simulate random runs under faults.")
    parser.add_argument("--seeds", type=int, default=1000, help="how many seeds to run")
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--agents", action="store_true", help="only the seeds that run an agent")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes to use")
    parser.add_argument("--plant", choices=PLANTS, help="a fault to plant in the real code")
    parser.add_argument("--lines", type=int, default=60, help="how much of a trace to show")
    options = parser.parse_args(argv)
    if min(options.seeds, options.jobs, options.lines) < 1:
        parser.error("--seeds, --jobs and --lines must be at least 1")

    seeds, began = range(options.start, options.start + options.seeds), time.monotonic()
    if options.agents:
        seeds = list(islice(filter(runs_an_agent, count(options.start)), options.seeds))
    if options.jobs == 1:
        totals = sweep(seeds, options.plant)
    else:
        totals, shares = Totals(), [seeds[job :: options.jobs] for job in range(options.jobs)]
        with ProcessPoolExecutor(options.jobs) as pool:
            for share in pool.map(partial(sweep, plant=options.plant), shares):
                totals.add(share)
    each_ms = (time.monotonic() - began) * 1000 / len(seeds)

    _table("Faults injected (and, in brackets, other events)", totals.faults)
    _table("Outcomes", totals.outcomes)
    print(
        f"{len(seeds):,} seeds, {each_ms:.1f} ms each; {totals.compared / len(seeds):.1%} compared "
        f"with a sequential evaluation; {len(totals.failures):,} failed"
    )
    if agents := sum(map(runs_an_agent, seeds)):
        print(f"{agents:,} of them ran an agent; {totals.agents_compared / agents:.1%} compared")
    if not totals.failures:
        return 0
    failed = sorted(totals.failures.items())
    for checker, number in Counter(checker for _, checker in failed).items():
        first = [seed for seed, name in failed if name == checker][:8]
        print(f"{number:>10,}  {checker}: seeds {', '.join(map(str, first))}")
    print(f"\n{explain(failed[0][0], options.plant, options.lines)}")
    print(f"To repeat it, use --seeds 1 --start {failed[0][0]}")
    return 1


if __name__ == "__main__":
    sys.exit(main())
