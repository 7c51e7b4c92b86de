"""A Service is ready when it says so, and none of its processes is left behind."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from parl.stack import Service
from parl_schemas.errors import ParlError
from tests.client.stack.watching import descendants, running, wait_until


def shell(script: str, log: Path | None = None) -> Service:
    return Service("worker", ["sh", "-c", script], os.environ, log)


def test_output_goes_to_stderr_behind_the_name(capsys: pytest.CaptureFixture[str]) -> None:
    with shell("echo ready; sleep 600") as service:
        assert service.alive
    assert not service.alive
    assert capsys.readouterr().err == "worker | ready\n"


def test_each_start_waits_for_its_own_ready_line(tmp_path: Path) -> None:
    log = tmp_path / "logs" / "worker.log"
    with shell("echo worker ready; sleep 600", log) as service:
        service.kill()
        service.start()
        assert log.read_text() == "worker ready\n" * 2


@pytest.mark.parametrize("line", ["already", "node 1 is not ready", "ready soon", "a | b ready"])
def test_an_early_exit_is_reported_with_the_output(line: str) -> None:
    with pytest.raises(ParlError, match="worker exited with code 3 before it was") as caught:
        shell(f"echo '{line}'; exit 3").start()
    assert line in str(caught.value)


def test_a_missing_command_is_named(tmp_path: Path) -> None:
    with pytest.raises(ParlError, match=r"cannot start worker.*absent"):
        Service("worker", [str(tmp_path / "absent")], {}).start()


def test_a_service_that_is_never_ready_is_killed() -> None:
    service = shell("sleep 600")
    service.start_timeout = 0.1
    with pytest.raises(ParlError, match="not ready within"):
        service.start()
    assert not service.alive


def test_a_service_that_ignores_sigterm_is_killed_with_its_children() -> None:
    with shell("trap '' TERM; sleep 600 & echo ready; wait") as service:
        service.stop_timeout = 0.1
        family = descendants(service.pid) | {service.pid}
    assert len(family) == 2
    wait_until(lambda: not running(family))


def test_a_service_outlives_the_thread_that_started_it() -> None:
    service = shell("echo ready; sleep 600")
    with ThreadPoolExecutor() as pool:
        pool.submit(service.start).result()
    assert service.alive
    service.kill()


def test_nothing_outlives_a_killed_parent() -> None:
    script = """if True:
        import os, signal
        from parl.stack import Service
        service = Service("w", ["sh", "-c", "sleep 600 & echo ready; wait"], os.environ)
        service.start()
        print(flush=True)
        signal.pause()
    """
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        assert parent.stdout
        parent.stdout.readline()
        family = descendants(parent.pid)
        parent.send_signal(signal.SIGKILL)
    assert len(family) == 3  # The guard, the shell and its sleep.
    wait_until(lambda: not running(family))
