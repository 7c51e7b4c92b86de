"""Counts failed Redis commands, and records that Kafka dropped before they were read."""

import logging
from collections import Counter
from typing import Literal

from parl_infra.telemetry.metrics import Family, single
from parl_schemas.fleet import Loss

log = logging.getLogger("parl")

Access = Literal["read", "write"]  # A read-then-write, as in the ledger, counts as a read.
REDIS_ERRORS: Counter[Access] = Counter()
LOST_RECORDS: Counter[tuple[str]] = Counter()


def report_kafka_loss(loss: Loss) -> None:
    log.error("%s, which had not been read; check its retention and its replicas", loss.text)
    LOST_RECORDS[loss.topic,] += abs(loss.found - loss.wanted)


def families() -> list[Family]:
    reads = "Reads of Redis that failed, timed out, or found a large value gone."
    writes = "Writes to Redis that failed or timed out."
    lost = "Records that Kafka had lost when this process came to read them."
    return [
        single("counter", "parl_redis_state_read_error", reads, REDIS_ERRORS["read"]),
        single("counter", "parl_redis_state_write_error", writes, REDIS_ERRORS["write"]),
        Family("counter", "parl_kafka_lost_records", lost, LOST_RECORDS, ["topic"]),
    ]
