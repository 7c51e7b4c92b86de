"""Logs and counts records that Kafka dropped before a reader had read them."""

import logging
from collections import Counter

from parl_infra.telemetry.metrics import Family
from parl_schemas.fleet import Loss

log = logging.getLogger("parl")

_LOST: Counter[tuple[str]] = Counter()


def report(loss: Loss) -> None:
    log.error("%s, which had not been read; check its retention and its replicas", loss.text)
    _LOST[loss.topic,] += abs(loss.found - loss.wanted)


def families() -> list[Family]:
    help = "Records that Kafka had lost when this process came to read them."
    return [Family("counter", "parl_kafka_lost_records", help, _LOST, ["topic"])]
