"""Counts this process's failed Redis commands, for the metrics."""

from collections import Counter
from typing import Literal

from parl_infra.telemetry.metrics import Family, single

Access = Literal["read", "write"]  # A read-then-write, as in the ledger, counts as a read.

COUNTS: Counter[Access] = Counter()


def families() -> list[Family]:
    reads = "Reads of Redis that failed, timed out, or found a large value gone."
    writes = "Writes to Redis that failed or timed out."
    return [
        single("counter", "parl_redis_state_read_error", reads, COUNTS["read"]),
        single("counter", "parl_redis_state_write_error", writes, COUNTS["write"]),
    ]
