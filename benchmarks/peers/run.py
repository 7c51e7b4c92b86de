"""Times PARL and its peers in turn, round after round, on one machine."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from benchmarks.peers.report import Round, report
from benchmarks.peers.servers import LOOPBACK_ONLY, Postgres, Temporal, peers_python, restate_server
from benchmarks.support import OptimizedKafka, fleet, forget_settings
from benchmarks.workloads import CONCURRENCY
from parl_infra.programs.child import say

Contestant = Callable[[], dict[str, float]]

_FLUSHED = {"log.flush.interval.messages": "1"}


def _figures(*command: str | Path) -> dict[str, float]:
    output = subprocess.check_output(command, text=True)
    return dict(json.loads(output.splitlines()[-1]))


def _play(module: str, address: str = "", *python: str | Path) -> dict[str, float]:
    command = python or [sys.executable]
    return _figures(*command, "-m", "benchmarks.peers.contestant", module, address)


@contextmanager
def contestants() -> Iterator[dict[str, Contestant]]:
    """A peer's server runs only in its turn, on an empty database. A fleet stays up, idle."""
    with TemporaryDirectory(prefix="parl-bench-") as scratch, ExitStack() as stack:

        @cache
        def broker(flushed: bool) -> str:
            services = ("orchestrator", "executor-python")
            settings = {"app": "benchmarks.workloads:app", "global_concurrency_limit": CONCURRENCY}
            properties = _FLUSHED if flushed else {}
            started = fleet(*services, broker=properties, kind=OptimizedKafka, **settings)
            kafka, _ = stack.enter_context(started)
            for _ in range(3):  # For the JVM to warm up.
                _play("on_parl", json.dumps({"kafka": kafka}))
            return kafka

        def parl(**settings: object) -> dict[str, float]:
            return _play("on_parl", json.dumps(settings))

        def peer(module: str, kind: type[Postgres | Temporal]) -> dict[str, float]:
            with kind(Path(mkdtemp(dir=scratch))) as server:
                return _play(module, server.address, peers_python())

        yield {
            "asyncio": lambda: _play("on_asyncio"),
            "echo": lambda: _figures(sys.executable, "-m", "benchmarks.echo", broker(False)),
            "Kafka": lambda: parl(kafka=broker(False)),
            "embedded": lambda: parl(data_dir=mkdtemp(dir=scratch)),
            "embedded, gc": lambda: parl(data_dir=mkdtemp(dir=scratch), gc_threshold=50_000),
            "Kafka, params": lambda: parl(kafka=broker(False), params=True),
            "embedded, params": lambda: parl(data_dir=mkdtemp(dir=scratch), params=True),
            "Kafka, agent": lambda: parl(kafka=broker(False), agent=True),
            "embedded, agent": lambda: parl(data_dir=mkdtemp(dir=scratch), agent=True),
            "Restate": lambda: _play(
                "on_restate", str(restate_server()), *LOOPBACK_ONLY, peers_python()
            ),
            "DBOS": lambda: peer("on_dbos", Postgres),
            "LangGraph, Postgres": lambda: peer("on_langgraph", Postgres),
            "LangGraph, in memory": lambda: _play("on_langgraph", "", peers_python()),
            "Kafka, flushed": lambda: parl(kafka=broker(True)),
            "Temporal": lambda: peer("on_temporal", Temporal),
        }


def compare(only: list[str] | None, rounds: int) -> None:
    measured: list[Round] = []
    with contestants() as known:
        if unknown := set(only or ()) - set(known):
            sys.exit(f"there is no engine {unknown.pop()!r}; there are: {'; '.join(known)}")
        for number in range(1, rounds + 1):
            measured.append({})
            for name in only or known:
                figures = measured[-1][name] = known[name]()
                say(f"round {number}, {name}: {' '.join(f'{f:.5g}' for f in figures.values())}")
    report(measured)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", metavar="ENGINE", help="as the table names them")
    options = parser.parse_args()
    forget_settings()
    compare(options.only, options.rounds)


if __name__ == "__main__":
    main()
