"""Each host as fresh processes that take jobs, and what those have used."""

import json
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from typing import Any

import psutil
import redis

from benchmarks.apart import Apart
from benchmarks.load.rig import Servers, cpu_seconds, start_all
from benchmarks.support import service
from parl_infra.sqlite.database import FILE

_WARM_UP_S = 2


class Client(Apart):
    def __init__(self, app: str, settings: dict[str, str]) -> None:
        super().__init__("benchmarks.growth.jobs", app, json.dumps(settings))

    def do(self, *job: object) -> Any:
        self.ask(job)
        return self.answer()


class Embedded:
    name = "embedded"

    def __init__(self, stack: ExitStack, servers: Servers, app: str) -> None:
        self._app, self._directory = app, servers.directory / token_hex(4)
        self.client = Client(app, {"data_dir": str(self._directory)})
        stack.callback(lambda: self.client.kill())

    def cpu_seconds(self) -> float:
        return cpu_seconds({"all": self.client.pid})["all"]

    def memory(self) -> int:
        return int(psutil.Process(self.client.pid).memory_info().rss)

    def written(self) -> dict[str, int]:
        with closing(sqlite3.connect(self._directory / FILE)) as db:
            query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            return {"the journal": db.execute(query).fetchone()[0]}

    def kill_and_restore(self, runs: int) -> None:
        self.client.kill()
        self.client = Client(self._app, {"data_dir": str(self._directory)})
        # There may be one more: the last live run, if the kill came before its outcome's commit.
        if (resumed := self.client.do("resume")) < runs:
            sys.exit(f"{resumed} of {runs} runs were resumed")


class OnKafka:
    name = "Kafka"

    def __init__(self, stack: ExitStack, servers: Servers, app: str) -> None:
        self._servers, self._settings = servers, servers.fleet()
        self._sizes: dict[Path, int] = {}
        self._orchestrator = service("orchestrator", **self._settings)
        self._executor = service(
            "executor-python", app=f"benchmarks.growth.tools:{app}", **self._settings
        )
        start_all(stack, [self._orchestrator, self._executor])
        self.client = stack.enter_context(Client(app, self._settings))

    def cpu_seconds(self) -> float:
        ours = (self.client, self._orchestrator, self._executor)
        processes = (*ours, self._servers.redis, *self._servers.brokers)
        return sum(cpu_seconds({str(one.pid): one.pid for one in processes}).values())

    def memory(self) -> int:
        return int(psutil.Process(self._orchestrator.pid).memory_info().rss)

    def written(self) -> dict[str, int]:
        """A record over 512 kB goes to Redis, so the topics alone would flatter a large run."""
        data = self._servers.brokers[0].directory / "data"
        for segment in data.glob(f"{self._settings['topic_prefix']}.*/*.log"):
            with suppress(FileNotFoundError):  # Compaction shrinks and deletes them.
                self._sizes[segment] = max(segment.stat().st_size, self._sizes.get(segment, 0))
        with redis.Redis.from_url(self._settings["redis"]) as store:
            stats: Any = store.info("stats")
        topics = sum(self._sizes.values())
        return {"all topics": topics, "topics and Redis": topics + stats["total_net_input_bytes"]}

    def kill_and_restore(self, runs: int) -> None:
        """An orchestrator says that it is ready once it has restored all its partitions."""
        self._orchestrator.kill()
        self._orchestrator.start()


Host = Embedded | OnKafka
HOSTS: tuple[type[Host], ...] = (Embedded, OnKafka)


@contextmanager
def started(kind: type[Host], servers: Servers, app: str = "small") -> Iterator[Host]:
    with ExitStack() as stack:
        host = kind(stack, servers, app)
        host.client.do("orders", 100, _WARM_UP_S)
        yield host
