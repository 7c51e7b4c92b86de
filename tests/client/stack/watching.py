"""Looking at processes and sockets from outside, as an operator would."""

import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


def wait_until(condition: Callable[[], object], timeout: float = 90) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


def _parents() -> dict[int, int]:
    """The parent of every process that is running, which a zombie is not."""
    if sys.platform != "linux":
        table = subprocess.check_output(["ps", "-Ao", "pid=,stat=,ppid="], text=True)
        rows = [line.split() for line in table.splitlines()]
    else:  # Small containers have no ps.
        rows = []
        for path in Path("/proc").glob("[0-9]*"):
            try:
                fields = (path / "stat").read_text().rpartition(")")[2].split()
            except OSError:
                continue
            rows.append([path.name, *fields[:2]])
    return {int(pid): int(parent) for pid, state, parent in rows if state[0] not in "ZX"}


def running(pids: set[int]) -> set[int]:
    return pids & _parents().keys()


def descendants(pid: int) -> set[int]:
    parents = _parents()
    found = {pid}
    while more := {child for child, parent in parents.items() if parent in found} - found:
        found |= more
    return found - {pid}


def listening_hosts(pid: int) -> list[str]:
    """The host of each TCP socket on which the process listens."""
    if sys.platform != "linux":
        command = ["lsof", "-nP", "-a", f"-p{pid}", "-iTCP", "-sTCP:LISTEN", "-Fn"]
        lines = subprocess.check_output(command, text=True).splitlines()
        return [line[1:].rpartition(":")[0] for line in lines if line.startswith("n")]
    owned, hosts = set(), {}
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):  # It has been closed meanwhile.
            owned.add(path.readlink().name)
    for table in Path("/proc/net").glob("tcp*"):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            if row[3] == "0A" and f"socket:[{row[9]}]" in owned:
                host = bytes.fromhex(row[1].partition(":")[0])
                # By inode, since a table that changes as it is read may repeat a row.
                hosts[row[9]] = socket.inet_ntoa(host[::-1]) if len(host) == 4 else host.hex()
    return list(hosts.values())
