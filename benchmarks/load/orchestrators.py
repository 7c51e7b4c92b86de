"""How evenly the work spreads over 1, 2 and 4 orchestrators."""

import sys
import time
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path

from benchmarks.load.rig import APP, LANES, Driver, Servers, cpu_seconds, cpu_since, start_all
from benchmarks.load.showing import evenness, shares, table
from benchmarks.support import service
from parl.stack.ports import HOST, free_port

_COUNTS = (1, 2, 4)
_SETTLE_S = 60


def measure(servers: Servers, seconds: float, images: Path) -> None:
    settings, rows = servers.fleet(), []
    pids: dict[str, int] = {}
    ports: list[int] = []
    with ExitStack() as stack:
        start_all(stack, [service("executor-python", app=APP, **settings)])
        driver = stack.enter_context(Driver(**settings))
        for count in _COUNTS:
            new = [free_port() for _ in range(count - len(ports))]
            joining = [service("orchestrator", metrics_port=port, **settings) for port in new]
            start_all(stack, joining)
            ports += new
            pids |= {str(one.pid): one.pid for one in joining}
            _settle(driver, ports)
            before = cpu_seconds(pids)
            rate, ended = _load(driver, ports, seconds)
            cpu = list(cpu_since(before, pids).values())
            rows.append((count, f"{rate:,.0f}", shares(ended), shares(cpu), evenness(ended)))
    print(
        "Orchestrators join one fleet of four partitions, and each counts the runs of orders that "
        "it ends. They share this machine's cores, so more of them are no faster here."
    )
    table(("orchestrators", "runs a second", "shares of runs", "of their CPU", "target"), rows)


def _settle(driver: Driver, ports: list[int]) -> None:
    """Until the rebalance has given each of them work."""
    give_up = time.monotonic() + _SETTLE_S
    while not all(_load(driver, ports, 1)[1]):
        if time.monotonic() > give_up:
            sys.exit(f"an orchestrator had no work after {_SETTLE_S} s")


def _load(driver: Driver, ports: list[int], seconds: float) -> tuple[float, list[float]]:
    before = [_ended(port) for port in ports]
    result = driver.run("orders", seconds, lanes=LANES)
    ended = [_ended(port) - earlier for port, earlier in zip(ports, before, strict=True)]
    return result["ended"] / result["seconds"], ended


def _ended(port: int) -> float:
    connection = HTTPConnection(HOST, port, timeout=30)
    connection.request("GET", "/metrics")
    lines = connection.getresponse().read().decode().splitlines()
    connection.close()
    counts = (line for line in lines if line.startswith("parl_orchestrator_runs_total"))
    return sum(float(line.split()[-1]) for line in counts)
