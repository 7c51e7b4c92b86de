"""Reads the header Retry-After."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

LONGEST_WAIT_MS = 86_400_000


def retry_after_ms(headers: Mapping[str, str]) -> int | None:
    value = headers.get("Retry-After", "")
    try:
        seconds = float(value)
    except ValueError:
        if (until := _date(value)) is None:
            return None
        # By the server's own clock, which need not agree with ours.
        seconds = (until - (_date(headers.get("Date", "")) or datetime.now(UTC))).total_seconds()
    if math.isnan(seconds):
        return None
    return math.ceil(min(max(seconds, 0) * 1000, LONGEST_WAIT_MS))


def _date(value: str) -> datetime | None:
    try:
        date = parsedate_to_datetime(value)
    except (ValueError, OverflowError):
        return None
    return date if date.tzinfo else date.replace(tzinfo=UTC)
