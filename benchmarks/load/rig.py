"""The processes under load, and what the operating system says of them."""

import json
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory
from typing import Any

import psutil
from redis import Redis

from benchmarks.apart import Apart
from benchmarks.support import service
from parl.stack import KafkaServer, RedisServer
from parl.stack.process import Process

APP = "benchmarks.load.tools:app"
HOSTS = ("Kafka", "embedded")
LANES = 500  # Runs in flight, in a closed loop that is to keep the engine full.

Pids = Mapping[str, int]


class Driver(Apart):
    def __init__(self, **settings: object) -> None:
        super().__init__("benchmarks.load.driver", json.dumps(settings))

    def start(self, kind: str, seconds: float, **job: object) -> None:
        """With `rate` and `patience` the loop is open, and with `lanes` closed."""
        self.ask({"kind": kind, "seconds": seconds, **job})

    def finish(self) -> dict[str, Any]:
        result = dict(self.answer())
        if result.get("wrong"):
            sys.exit(f"{result['wrong']} runs gave a wrong answer")
        return result

    def run(self, kind: str, seconds: float, **job: object) -> dict[str, Any]:
        self.start(kind, seconds, **job)
        return self.finish()

    def capacity(self, kind: str, seconds: float, lanes: int) -> float:
        """Runs a second in a closed loop, after a warm-up."""
        self.run(kind, 1, lanes=10)
        result = self.run(kind, seconds, lanes=lanes)
        return float(result["ended"] / result["seconds"])


@dataclass(frozen=True)
class Servers:
    brokers: list[KafkaServer]
    redis: RedisServer
    directory: Path

    def fleet(self) -> dict[str, str]:
        """The settings of a new fleet, which shares no topic or key with an earlier one."""
        kafka = ",".join(broker.address for broker in self.brokers)
        return {"kafka": kafka, "redis": self.redis.address, "topic_prefix": f"t{token_hex(4)}"}

    def empty_redis(self) -> None:
        """Or rewriting what earlier fleets left there would be counted against the next."""
        with Redis.from_url(self.redis.address) as redis:
            redis.flushall()


@contextmanager
def one_broker(
    properties: Mapping[str, str] = {}, kind: type[KafkaServer] = KafkaServer
) -> Iterator[Servers]:
    with TemporaryDirectory(prefix="parl-bench-") as folder:
        directory = Path(folder)
        kafka = kind(directory / "kafka", None, properties)
        with kafka, RedisServer(directory / "redis") as redis:
            yield Servers([kafka], redis, directory)


@contextmanager
def three_brokers() -> Iterator[Servers]:
    with TemporaryDirectory(prefix="parl-bench-") as folder, ExitStack() as stack:
        directory = Path(folder)
        brokers = KafkaServer.cluster(directory / "kafka", 3)
        redis = RedisServer(directory / "redis")
        start_all(stack, [*brokers, redis])
        yield Servers(brokers, redis, directory)


def start_all(stack: ExitStack, services: Sequence[Process]) -> None:
    """Side by side. They end by a kill, since a backlog is not worth draining."""
    for one in services:
        stack.callback(one.kill)
        one.start(wait=False)
    for one in services:
        one.wait_ready()


@contextmanager
def engine(
    host: str, servers: Servers, *, planner: bool = False, **settings: object
) -> Iterator[tuple[Driver, Pids]]:
    """Fresh processes, since one that has grown does not give its memory back."""
    if host == "embedded":
        with Driver(data_dir=str(servers.directory / token_hex(4)), **settings) as driver:
            yield driver, {"embedded": driver.pid}
        return
    settings = servers.fleet() | settings
    names = ["orchestrator", "executor-python", *["planner"] * planner]
    services = [service(name, app=APP, **settings) for name in names]
    with ExitStack() as stack:
        start_all(stack, services)
        driver = stack.enter_context(Driver(**settings))
        yield driver, {"client": driver.pid} | {s.name.split("-")[0]: s.pid for s in services}


def cpu_seconds(pids: Pids) -> dict[str, float]:
    """User and system time, with that of children that have ended, such as Redis's rewrites."""
    return {name: sum(psutil.Process(pid).cpu_times()[:4]) for name, pid in pids.items()}


def cpu_since(before: Mapping[str, float], pids: Pids) -> dict[str, float]:
    return {name: seconds - before[name] for name, seconds in cpu_seconds(pids).items()}


@dataclass(frozen=True)
class Memory:
    """Each process's resident megabytes, less mapped files, at these seconds."""

    seconds: list[float]
    megabytes: dict[str, list[float]]

    def between(self, name: str, start: float, end: float) -> tuple[list[float], list[float]]:
        kept = [i for i, at in enumerate(self.seconds) if start <= at <= end]
        return [self.seconds[i] for i in kept], [self.megabytes[name][i] for i in kept]


def watch_memory(pids: Pids, drivers: list[Driver], every_s: float) -> Memory:
    """Until the drivers have done their jobs."""
    memory, began = Memory([], {name: [] for name in pids}), time.monotonic()
    processes = {name: psutil.Process(pid) for name, pid in pids.items()}
    while not any(driver.done for driver in drivers):
        memory.seconds.append(time.monotonic() - began)
        for name, process in processes.items():
            used = process.memory_info()  # Mapped files come and go, which would hide a leak.
            memory.megabytes[name].append((used.rss - getattr(used, "shared", 0)) / 1e6)
        time.sleep(every_s)
    return memory
