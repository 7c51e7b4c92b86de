"""The processor time of `parl up`, and of an embedded engine, that have had work and have none."""

import os
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.growth.hosts import Client
from benchmarks.load.rig import cpu_seconds, cpu_since
from benchmarks.load.showing import table, verdict
from parl.stack import Service

_SETTLE_S, _SECONDS = 30, 25  # Each takes in a long fetch.
_MOST = 0.05
_SERVERS = {"java": "the broker", "redis-server": "Redis"}


def _name(process: psutil.Process) -> str:
    return _SERVERS.get(process.name()) or str(process.cmdline()[-1])


def run(rounds: int) -> None:
    """Once, whatever the rounds."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="parl-bench-")))
        command = [sys.executable, "-m", "parl", "up", "--app", "benchmarks.growth.tools:small"]
        env = os.environ | {"PARL_DATA_DIR": str(folder)}
        up = stack.enter_context(Service("up", command, env, folder / "up.log"))
        said = (folder / "up.log").read_text().splitlines()
        kafka = next(line for line in said if line.startswith("PARL_KAFKA=")).partition("=")[2]
        remote = stack.enter_context(Client("small", {"kafka": kafka}))
        local = stack.enter_context(Client("small", {"data_dir": str(folder / "embedded")}))
        for client in (remote, local):
            client.do("orders", 10, 1)
        remote.kill()
        time.sleep(_SETTLE_S)
        children = psutil.Process(up.pid).children()  # Each has a watchdog, a sleeping shell.
        pids = {_name(child): child.pid for child in children if child.name() != "sh"}
        pids |= {"supervisor": up.pid, "embedded": local.pid}
        before = cpu_seconds(pids)
        time.sleep(_SECONDS)
        shares = {name: used / _SECONDS for name, used in cpu_since(before, pids).items()}
    embedded = shares.pop("embedded")
    totals = {
        "**the services of `parl up`**": sum(
            share for name, share in shares.items() if name not in _SERVERS.values()
        ),
        "**with the broker and Redis**": sum(shares.values()),
        "**an embedded engine**": embedded,
    }
    rows = [(name, f"{share:.1%}", "") for name, share in shares.items()]
    for name, share in totals.items():
        rows.append((name, f"{share:.1%}", verdict(f"under {_MOST:.0%}", share < _MOST)))
    table(("idle", "of a core", "target"), rows)
