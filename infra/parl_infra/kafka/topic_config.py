"""The settings that PARL gives its topics, and what is wrong with a topic made by someone else."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from aiokafka import codec

from parl_infra.kafka.producer import MAX_BATCH_BYTES
from parl_schemas.catalog import MAX_ENTRY_BYTES
from parl_schemas.settings import Settings
from parl_schemas.topics import Topics

_MAX_CATALOG_BYTES = MAX_ENTRY_BYTES + (1 << 20)  # With room for the envelope.
_DAY_MS = 86_400_000  # So that a quiet fleet, too, drops the snapshots of ended runs.
_CODECS = {"snappy": codec.has_snappy, "lz4": codec.has_lz4, "zstd": codec.has_zstd}


class Topic(NamedTuple):
    name: str
    partitions: int
    replicas: int
    config: Mapping[str, str]


class Problem(NamedTuple):
    text: str
    fatal: bool = True
    """A problem that is not fatal is only a risk."""


def desired(settings: Settings, name: str, partitions: int, replicas: int) -> Topic:
    """The topic as PARL would create it, with only the settings that runs depend on."""
    topics = Topics(settings.topic_prefix)
    config: dict[str, object] = {"min.insync.replicas": min(replicas, 2)}
    if name == topics.catalog:
        partitions = 1
        config["cleanup.policy"] = "compact"
    elif name == topics.changelog:
        lag = settings.compaction_lag_ms
        config |= {"cleanup.policy": "compact", "min.compaction.lag.ms": lag}
        config["delete.retention.ms"] = lag
    else:
        keep_ms = settings.turn_keep_ms if name == topics.threads else settings.keep_ms
        config |= {"cleanup.policy": "delete", "retention.ms": keep_ms}
    config["message.timestamp.type"] = "LogAppendTime"
    return Topic(name, partitions, replicas, {key: str(value) for key, value in config.items()})


def tunings(settings: Settings, name: str) -> list[dict[str, str]]:
    """Optional settings for speed, the best choice first. A hosted broker may refuse them:
    Confluent Cloud's segments are at least 50 MiB, and its records at most 8 MiB."""
    topics = Topics(settings.topic_prefix)
    if name == topics.catalog:
        return [{"max.message.bytes": str(size)} for size in (_MAX_CATALOG_BYTES, 8 << 20)]
    if name == topics.changelog:
        # A restore reads all that is not compacted yet, and only closed segments ever are.
        often = {"segment.ms": str(settings.compaction_lag_ms), "min.cleanable.dirty.ratio": "0.1"}
        often["max.compaction.lag.ms"] = str(max(settings.compaction_lag_ms, _DAY_MS))
        return [{"segment.bytes": str(8 << 20), **often}, {"segment.bytes": str(50 << 20)}]
    return []


def problems(settings: Settings, topic: Topic, run_partitions: int) -> Iterator[Problem]:
    """What is wrong with a topic. `run_partitions` is the count that the fleet routes by. The
    topic's `config` is empty if the user may not read it."""
    topics, name = Topics(settings.topic_prefix), topic.name
    ideal = desired(settings, name, run_partitions, topic.replicas)
    has = f"the topic {name} has {topic.partitions} partitions"
    if name == topics.catalog and topic.partitions != 1:
        yield Problem(f"{has}, and needs 1")
    elif (
        name in (topics.runs, topics.changelog, topics.outcomes)
        and topic.partitions < run_partitions
    ):
        yield Problem(f"{has}, and needs {run_partitions}, as the fleet routes by that many")
    elif topic.partitions > run_partitions:
        yield Problem(f"{has}, and the fleet routes by {run_partitions}; see `parl grow`", False)
    if not topic.config:
        yield Problem(
            f"the settings of the topic {name} can't be read; allow DescribeConfigs", False
        )
        return
    for key, value, why, fatal in _wrong_settings(topics, topic, ideal.config):
        found = f"the topic {name} has {key}={topic.config[key]}"
        yield Problem(f"{found}, so {why}; set {key}={value}", fatal)


def _wrong_settings(
    topics: Topics, topic: Topic, ideal: Mapping[str, str]
) -> Iterator[tuple[str, object, str, bool]]:
    """Yields (key, right value, effect of the present value, whether that is fatal)."""
    config = topic.config

    def is_below(key: str, least: object) -> bool:
        return 0 <= int(config.get(key, -1)) < int(str(least))  # -1 is no limit.

    if config.get(key := "cleanup.policy", ideal[key]) != ideal[key]:
        yield key, ideal[key], "Kafka would drop records that runs need", True
    key = "message.timestamp.type"
    if topic.name == topics.runs and config.get(key, ideal[key]) != ideal[key]:
        yield key, ideal[key], "a run's time would come from many clocks", True
    for key in ("min.compaction.lag.ms", "delete.retention.ms"):
        if is_below(key, ideal.get(key, 0)):
            yield key, ideal[key], "a restore within compaction_lag_ms could miss records", True
    if is_below(key := "max.message.bytes", MAX_BATCH_BYTES):
        yield key, 1 << 20, "it would refuse a full batch", True
    if not _CODECS.get(config.get(key := "compression.type", ""), lambda: True)():
        yield key, "producer", "it can't be read without the package cramjam", True
    key = "min.insync.replicas"
    if is_below(key, 2) and topic.replicas > 2:
        yield key, 2, "losing one broker can lose runs", False
    if config.get(key := "unclean.leader.election.enable") == "true":
        yield key, "false", "losing one broker can lose runs", False
    if "retention.ms" in ideal:
        setting = "thread_retention_ms" if topic.name == topics.threads else "retention_ms"
        if is_below(key := "retention.ms", ideal[key]):
            yield key, ideal[key], f"records go before {setting} is over", False
        if int(config.get(key := "retention.bytes", -1)) >= 0:
            yield key, -1, f"records may go before {setting} is over", False
