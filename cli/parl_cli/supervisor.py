"""The body of `parl up`: start the servers and services, keep them running, stop them in order."""

import fcntl
import json
import os
import signal
import sys
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from parl.stack.kafka import KafkaServer
from parl.stack.ports import HOST, PortBusy, free_port, is_free
from parl.stack.process import Process
from parl.stack.redis import RedisServer
from parl.stack.server import Server
from parl.stack.service import Listener, Service
from parl_infra import permissions
from parl_infra.programs.child import say
from parl_schemas.errors import ParlError
from parl_schemas.settings import Settings

KAFKA_PORT = 9092
REDIS_PORT = 6379
MAX_RESTARTS = 5
RESTART_WINDOW_S = 60


def up(directory: Path, services: Sequence[str], env: Mapping[str, str], settings: Settings) -> int:
    """Run the stack until a signal (0) or a failure (1, explained on stderr).

    Call it from the main thread, which alone can take signals.
    `settings` give the gateway's preferred port, and the time that it may take to drain.
    """
    stack = _Stack(directory)
    try:
        with _lock_directory(directory), _StopSignals() as signals:
            try:
                signals.arm()
                stack.start(services, env, settings)
                stack.watch()
            finally:
                signals.disarm()
                stack.stop()
    except _Stop:
        pass
    except ParlError as error:
        say(f"error: {error}")
        return 1
    return 0


class _Stack:
    def __init__(self, directory: Path) -> None:
        self._kafka = KafkaServer(directory / "kafka", KAFKA_PORT if is_free(KAFKA_PORT) else None)
        self._redis = RedisServer(directory / "redis", REDIS_PORT if is_free(REDIS_PORT) else None)
        # Redis comes first: it launches at once, while Kafka may have to be fetched and formatted.
        self._servers: list[Server] = [self._redis, self._kafka]
        self._services: list[Listener] = []
        self._gateway: Listener | None = None
        self._directory = directory
        self._targets = directory / "targets.json"
        self._written_targets = ""

    def start(self, names: Sequence[str], env: Mapping[str, str], settings: Settings) -> None:
        say(f"Starting Kafka and Redis in {self._directory}; Ctrl-C stops everything")
        for server in self._servers:
            server.start(wait=False)
        for server in self._servers:
            try:
                server.wait_ready()
            except PortBusy:  # Another stack, starting at the same moment, got there first.
                server.port = free_port()
                server.start()

        addresses = {"PARL_KAFKA": self._kafka.address, "PARL_REDIS": self._redis.address}
        env = {**os.environ, **env, **addresses}
        for name in names:
            command = [sys.executable, "-m", "parl", "serve", name]
            if name == "gateway":
                self._gateway = Listener(name, command, env, "gateway", settings.gateway_port)
                # Killed any sooner, it would hang up on callers instead of answering 503.
                self._gateway.stop_timeout += settings.drain_timeout_ms / 1000
                self._services.append(self._gateway)
            else:
                self._services.append(Listener(name, command, env, "metrics"))
            self._services[-1].start(wait=False)
        self._wait_for(self._services)
        if self._services:
            say(f"Prometheus's targets are in {self._targets}")

        # One write, so that no service's line lands among these.
        lines = "".join(f"{variable}={address}\n" for variable, address in addresses.items())
        where = f" on http://{HOST}:{self._gateway.port}" if self._gateway else ""
        print(f"{lines}PARL{where} is ready\n", end="", flush=True)

    def watch(self) -> None:
        """Restart services that die. Raises when the stack can't go on."""
        restarts = {service: deque[float](maxlen=MAX_RESTARTS) for service in self._services}
        while True:
            time.sleep(0.2)
            self._check_servers()
            for service, times in restarts.items():
                if service.alive:
                    continue
                if len(times) == MAX_RESTARTS and time.monotonic() - times[0] < RESTART_WINDOW_S:
                    raise ParlError(
                        f"gave up after {MAX_RESTARTS} restarts in {RESTART_WINDOW_S} s: "
                        f"{service.failure()}"
                    )
                times.append(time.monotonic())
                say(f"Restarting: {service.failure()}")
                service.start(wait=False)
                self._wait_for([service])

    def stop(self) -> None:
        say("Stopping")
        self._targets.unlink(missing_ok=True)
        # The gateway needs the other services to finish its requests, and those services need the
        # servers to save their state.
        groups: list[Sequence[Process]] = [
            [self._gateway] if self._gateway else [],
            [service for service in self._services if service is not self._gateway],
            self._servers,
        ]
        with ThreadPoolExecutor() as pool:
            for group in groups:
                list(pool.map(lambda process: process.stop(), group))

    def _wait_for(self, starting: Sequence[Service]) -> None:
        # Polled in turn, so that a service that hangs can't hide another service's death.
        while starting := [service for service in starting if not service.poll_ready()]:
            self._check_servers()
            self._write_targets()
            time.sleep(0.02)
        self._write_targets()

    def _write_targets(self) -> None:
        """Replaces the file atomically: Prometheus's `file_sd_configs` may read it at any time."""
        groups = [
            {"targets": [f"{HOST}:{service.port}"], "labels": {"service": service.name}}
            for service in self._services
        ]
        if (text := json.dumps(groups, indent=2)) != self._written_targets:
            draft = self._targets.with_suffix(".tmp")
            draft.write_text(text + "\n")
            draft.replace(self._targets)
            self._written_targets = text

    def _check_servers(self) -> None:
        for server in self._servers:
            if not server.alive:
                raise server.failure()


class _Stop(BaseException):
    """Raised in the main thread by a signal, so that it cuts short any wait or download."""


class _StopSignals:
    """While armed, the first Ctrl-C, SIGTERM or SIGHUP raises `_Stop`. Later signals do nothing."""

    def __enter__(self) -> "_StopSignals":
        self._armed = self._received = False
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
            numbers.append(signal.SIGHUP)
        self._previous = {number: signal.signal(number, self._handle) for number in numbers}
        return self

    def __exit__(self, *exc_info: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def arm(self) -> None:
        self._armed = True
        if self._received:
            self._handle()

    def disarm(self) -> None:
        self._armed = False

    def _handle(self, *_: object) -> None:
        self._received = True
        if self._armed:
            self._armed = False
            raise _Stop


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Hold the directory with a lock that the kernel releases however this process ends."""
    try:
        permissions.make_data_folder(directory.parent)
        permissions.make_folder(directory)
        lock = (directory / "up.lock").open("a+")
    except OSError as error:
        raise ParlError(f"cannot write to {directory} ({error}); set PARL_DATA_DIR") from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.seek(0)
            raise ParlError(
                f"another `parl up` (pid {lock.read()}) is using {directory}; "
                "stop it, or set PARL_DATA_DIR to another folder"
            ) from None
        lock.truncate(0)
        lock.write(str(os.getpid()))
        lock.flush()
        yield
