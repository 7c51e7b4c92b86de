"""What the benchmarks share: a fleet of real processes, and how a figure is shown."""

import os
import statistics
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from parl.stack import KafkaServer, RedisServer, Service


class OptimizedKafka(KafkaServer):
    """With the JVM's optimising compiler, as in production. Warm it up for half a minute."""

    jvm_options = tuple(one for one in KafkaServer.jvm_options if "TieredStopAtLevel" not in one)


def forget_settings() -> None:
    """None of the developer's may change a figure, or send a run elsewhere."""
    for name in list(os.environ):
        if name.startswith(("PARL_", "OPENAI_", "LANGSMITH_", "DBOS_")):
            del os.environ[name]


@contextmanager
def servers(
    broker: Mapping[str, str] = {}, kind: type[KafkaServer] = KafkaServer
) -> Iterator[tuple[dict[str, str], Path]]:
    """Gives the settings that reach Kafka and Redis, and a scratch folder."""
    with TemporaryDirectory(prefix="parl-bench-") as folder, ExitStack() as stack:
        directory = Path(folder)
        kafka = stack.enter_context(kind(directory / "kafka", None, broker)).address
        redis = stack.enter_context(RedisServer(directory / "redis")).address
        yield {"kafka": kafka, "redis": redis}, directory


def service(name: str, **settings: object) -> Service:
    env = os.environ | {f"PARL_{key.upper()}": str(value) for key, value in settings.items()}
    return Service(name, [sys.executable, "-m", "parl", "serve", name], env)


@contextmanager
def fleet(
    *services: str,
    broker: Mapping[str, str] = {},
    kind: type[KafkaServer] = KafkaServer,
    **settings: object,
) -> Iterator[tuple[str, Path]]:
    """Gives Kafka's address and a scratch folder."""
    with servers(broker, kind) as (addresses, directory), ExitStack() as stack:
        for name in services:
            stack.enter_context(service(name, **settings, **addresses))
        yield addresses["kafka"], directory


def spread(values: list[float]) -> str:
    """The median, then the range."""

    def show(value: float) -> str:
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    return f"{show(statistics.median(values))} ({show(min(values))} to {show(max(values))})"
