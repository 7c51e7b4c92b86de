"""`up` starts the stack, keeps it running, and leaves no process behind."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from redis import Redis

from parl.stack.ports import free_port
from tests.client.stack.watching import descendants, running, wait_until

# `python -m parl` finds this in the working directory before the real package.
SERVICE = """
import os, signal, socket, sys
from pathlib import Path

name = sys.argv[2]
if name == "broken":
    sys.exit("no such app")

def stop(*_):
    socket.create_connection(("127.0.0.1", os.environ["PARL_REDIS"].split(":")[-1])).close()
    Path(f"{name}.stopped").write_text(os.environ["PARL_APP"])
    sys.exit()

signal.signal(signal.SIGTERM, stop)
with open(f"{name}.pids", "a") as pids:
    print(os.getpid(), file=pids)
if name != "slow":
    print(name, "ready")
if name != "flaky":
    signal.pause()
"""

# Kafka takes seconds to start, so tests of supervision alone put a second Redis in its place.
QUICK = "supervisor.KafkaServer = supervisor.RedisServer"


class Up:
    """`up` as a terminal's foreground job: a process group of its own."""

    def __init__(self, folder: Path, services: tuple[str, ...], setup: str) -> None:
        script = [
            "import pathlib, signal, sys",
            "signal.signal(signal.SIGHUP, signal.SIG_DFL)",  # The tests may be under nohup.
            "from parl_cli import supervisor",
            "from parl_schemas.settings import Settings",
            f"supervisor.KAFKA_PORT, supervisor.REDIS_PORT = {free_port()}, {free_port()}",
            setup,
            "env = {'PARL_APP': 'shop:app'}",
            "sys.exit(supervisor.up(pathlib.Path('data'), sys.argv[1:], env, Settings()))",
        ]
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", "\n".join(script), *services],
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.family: set[int] = set()

    def ready(self) -> dict[str, str]:
        assert self.process.stdout
        *lines, last = (self.process.stdout.readline().strip() for _ in range(3))
        assert last.endswith("ready"), self.process.communicate(timeout=60)
        self.family = descendants(self.process.pid)
        return dict(line.split("=") for line in lines)

    def signal(self, number: int) -> None:
        self.family |= descendants(self.process.pid)
        os.killpg(self.process.pid, number)

    def ends_with(self, code: int, while_starting: bool = False) -> str:
        _, errors = self.process.communicate(timeout=60)
        assert self.process.returncode == code, errors
        assert "Traceback" not in errors
        if while_starting:  # A child that `up` had no handle to yet is killed by its guard.
            wait_until(lambda: not running(self.family))
        assert not running(self.family)
        return errors


Start = Callable[..., Up]


@pytest.fixture
def start(tmp_path: Path) -> Iterator[Start]:
    (tmp_path / "parl.py").write_text(SERVICE)
    started: list[Up] = []

    def start(*services: str, setup: str = QUICK) -> Up:
        started.append(Up(tmp_path, services, setup))
        return started[-1]

    yield start
    for up in started:
        up.process.kill()
        up.process.communicate()


def test_real_servers_avoid_busy_ports_stop_on_signals_and_keep_data(start: Start) -> None:
    with socket.create_server(("127.0.0.1", 0)) as holder:
        busy = holder.getsockname()[1]
        first = start(setup=f"supervisor.KAFKA_PORT = supervisor.REDIS_PORT = {busy}")
        addresses = first.ready()
    assert list(addresses) == ["PARL_KAFKA", "PARL_REDIS"]
    assert not any(address.endswith(f":{busy}") for address in addresses.values())
    with Redis.from_url(addresses["PARL_REDIS"]) as client:
        client.set("key", "kept")
    first.signal(signal.SIGINT)
    first.ends_with(0)

    second = start(setup="")
    with Redis.from_url(second.ready()["PARL_REDIS"]) as client:
        assert client.get("key") == b"kept"
    second.signal(signal.SIGTERM)
    second.ends_with(0)


def test_a_signal_while_kafka_starts_stops_it(start: Start, tmp_path: Path) -> None:
    up = start(setup="")
    wait_until((tmp_path / "data/kafka/kafka.log").exists)
    up.signal(signal.SIGTERM)
    up.ends_with(0, while_starting=True)


def test_a_port_taken_after_it_was_chosen_is_replaced(start: Start) -> None:
    up = start(setup=f"{QUICK}; supervisor.KAFKA_PORT = supervisor.REDIS_PORT")
    assert len(set(up.ready().values())) == 2


def test_a_second_up_on_one_directory_is_refused(start: Start) -> None:
    first = start()
    first.ready()
    assert f"another `parl up` (pid {first.process.pid})" in start().ends_with(1)
    assert running(first.family) == first.family


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_services_stop_while_the_servers_run(start: Start, tmp_path: Path, number: int) -> None:
    up = start("one", "two")
    up.ready()
    up.signal(number)
    up.ends_with(0)
    assert [path.read_text() for path in tmp_path.glob("*.stopped")] == ["shop:app"] * 2


def test_a_signal_while_a_service_starts_stops_it(start: Start, tmp_path: Path) -> None:
    up = start("slow")
    wait_until((tmp_path / "slow.pids").exists)
    up.signal(signal.SIGINT)
    up.ends_with(0, while_starting=True)


def test_a_killed_service_is_restarted(start: Start, tmp_path: Path) -> None:
    up = start("one")
    up.ready()
    pids = tmp_path / "one.pids"
    os.kill(int(pids.read_text()), signal.SIGKILL)
    wait_until(lambda: len(pids.read_text().split()) == 2)
    up.signal(signal.SIGTERM)
    assert "Restarting: one was killed by signal 9" in up.ends_with(0, while_starting=True)


def test_restarts_are_bounded(start: Start) -> None:
    errors = start("flaky", setup=f"{QUICK}; supervisor.MAX_RESTARTS = 2").ends_with(1)
    assert errors.count("Restarting") == 2
    assert "gave up after 2 restarts" in errors


def test_a_service_that_cannot_start_stops_everything(start: Start) -> None:
    errors = start("slow", "broken").ends_with(1)
    assert "broken exited with code 1 before it was ready; last output: no such app" in errors


def test_a_dead_server_stops_everything(start: Start) -> None:
    up = start()
    with Redis.from_url(up.ready()["PARL_REDIS"]) as client:
        os.kill(client.info()["process_id"], signal.SIGKILL)
    assert "Redis was killed by signal 9" in up.ends_with(1)
