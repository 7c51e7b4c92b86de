"""How long runs stall after kill -9 of an orchestrator or an executor, with default settings."""

import statistics
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.load.rig import APP, Driver, Servers, start_all
from benchmarks.load.showing import table, verdict
from benchmarks.support import service
from parl.stack import Service

KAFKA_DEFAULTS = {
    "group.min.session.timeout.ms": "6000",
    "group.initial.rebalance.delay.ms": "3000",
}

_VICTIMS = {"orchestrator": "an orchestrator", "executor-python": "an executor"}
_RATE = 100
_BEFORE_S, _AFTER_S = 0.5, 1.5  # How long runs arrive, on each side of a kill.
_PATIENCE_S = 60
_TARGET_S = 1.3


def measure(servers: Servers, seconds: float, images: Path) -> None:
    settings, kills, rows = servers.fleet(), round(seconds), []
    pairs = {name: [service(name, app=APP, **settings) for _ in range(2)] for name in _VICTIMS}
    with ExitStack() as stack:
        start_all(stack, [one for pair in pairs.values() for one in pair])
        driver = stack.enter_context(Driver(**settings))
        for name, pair in pairs.items():
            stalls = [_stall(driver, pair[number % 2]) for number in range(kills)]
            median, worst = statistics.median(stalls), max(stalls)
            target = verdict(f"at most {_TARGET_S}", worst <= _TARGET_S)
            rows.append((_VICTIMS[name], f"{median:.2f}", f"{worst:.2f}", target))
    print(
        f"{_RATE} runs of orders arrive a second, on a broker with Kafka's defaults for groups. "
        f"One of two copies gets kill -9, {kills} times. A stall is the time of the slowest run."
    )
    table(("killed", "median stall, s", "worst, s", "target"), rows)


def _stall(driver: Driver, victim: Service) -> float:
    driver.run("orders", 1, lanes=4)  # The last rebalance ends meanwhile.
    driver.start("orders", _BEFORE_S + _AFTER_S, rate=_RATE, patience=_PATIENCE_S)
    time.sleep(_BEFORE_S)
    victim.kill()
    result = driver.finish()
    if result["open"]:
        sys.exit(f"{result['open']} runs had not ended {_PATIENCE_S} s after a kill")
    victim.start()
    return float(max(result["latencies"]))
