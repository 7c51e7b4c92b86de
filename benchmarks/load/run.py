"""Measures PARL under load, and checks every answer. The tables are Markdown."""

import argparse
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from benchmarks.load import brokers, cost, failover, latency, orchestrators, overload
from benchmarks.load.rig import Servers, one_broker, three_brokers
from benchmarks.load.showing import IMAGES
from benchmarks.support import OptimizedKafka, forget_settings

PARTS: dict[str, tuple[Callable[[], AbstractContextManager[Servers]], Callable[..., None]]] = {
    "latency": (partial(one_broker, kind=OptimizedKafka), latency.measure),
    "overload": (one_broker, overload.measure),
    "cost": (one_broker, cost.measure),
    "orchestrators": (one_broker, orchestrators.measure),
    "failover": (partial(one_broker, failover.KAFKA_DEFAULTS), failover.measure),
    "brokers": (three_brokers, brokers.measure),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--seconds", type=float, default=5, help="of the shortest measurements")
    parser.add_argument("--images", type=Path, default=IMAGES, help="where the plots go")
    options = parser.parse_args()
    if not options.seconds >= 1:
        parser.error("--seconds is at least 1")
    forget_settings()
    began = time.monotonic()
    for name in options.only or PARTS:
        start, measure = PARTS[name]
        print(f"## {name.capitalize()}\n", flush=True)
        with start() as servers:
            measure(servers, options.seconds, options.images)
    print(f"Every answer was right. It took {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main()
