"""Kills real processes under load, and checks that no run is lost and no write happens twice.

The model is scripted. A pass that fails leaves its logs behind, and says where.
"""

import argparse
import logging
import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import uvloop

from parl.stack import KafkaServer, RedisServer
from tests.harness.fleet import Fleet
from tests.system.chaos import agents, embedded, on_kafka

PARTS = ["kafka", "embedded", "agents"]


async def agents_pass(directory, seed, rounds, rate):
    with (
        KafkaServer(directory / "kafka") as kafka,
        RedisServer(directory / "redis") as redis,
        Fleet(kafka.address, redis.address, directory) as fleet,
    ):
        return await agents.one_pass(fleet, seed, rounds, rate, drilled=25)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--passes", type=int, default=1)
    parser.add_argument("--runs", type=int, default=5000, help="At least so many a pass.")
    parser.add_argument("--kills", type=int, default=8, help="Rounds of kills a pass, on Kafka.")
    parser.add_argument("--rate", type=int, default=60, help="Runs a second; half, for agents.")
    parser.add_argument("--seed", type=int, default=1, help="Of the first pass's faults.")
    parser.add_argument("--verbose", action="store_true", help="Report each fault as it ends.")
    options = parser.parse_args()
    logging.basicConfig(
        format="%(asctime)s %(message)s", level="INFO" if options.verbose else "ERROR"
    )
    for name in [name for name in os.environ if name.startswith(("PARL_", "OPENAI_"))]:
        del os.environ[name]

    for host in [options.only] if options.only else PARTS:
        stalls = []
        for seed in range(options.seed, options.seed + options.passes):
            directory, began = Path(tempfile.mkdtemp(prefix="parl-chaos-")), time.monotonic()
            if host == "kafka":
                work = on_kafka.one_pass(directory, seed, options.runs, options.kills, options.rate)
            elif host == "agents":
                work = agents_pass(directory, seed, options.kills, options.rate // 2)
            else:
                work = embedded.one_pass(directory, seed, options.runs)
            verdict = uvloop.run(work)
            print(f"{host}, seed {seed}, {time.monotonic() - began:.0f} s: {verdict}", flush=True)
            if not verdict.passed:
                sys.exit(f"The logs are in {directory}")
            if verdict.recovery:
                print(verdict.recovery)
            shutil.rmtree(directory)
            stalls += verdict.stalls
        if stalls:
            print(
                f"After {len(stalls)} kills of an orchestrator, runs on every partition moved "
                f"again in {statistics.median(stalls):.2f} s (median); the worst took "
                f"{max(stalls):.2f} s."
            )


if __name__ == "__main__":
    main()
