"""What a status other than 2xx says of a call: whether it was applied, and whether to retry."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from parl_schemas.errors import NotApplied, Refused, ToolError
from parl_schemas.messages import Call

_NOT_NOW = (408, 421, 425, 429)
_NOT_HERE = (307, 308, 501, 505)
_LONGEST_WAIT_S = 86_400


def failure(
    status: int, headers: Mapping[str, str], message: str, call: Call, not_applied: tuple[int, ...]
) -> ToolError:
    wait = retry_after_ms(headers)
    # An earlier attempt may have been applied. Only a repeatable write is sent again after that.
    resent = call.ledgered and call.repeatable and call.attempt > 1
    if status in not_applied or status in _NOT_NOW:
        return NotApplied(message, retry_after_ms=wait)
    if status == 409 and resent:  # The first request with this key may still be running.
        return ToolError(message, retry_after_ms=wait)
    # A server may well answer a write that it has carried out with 301, 302 or 303.
    refused = 400 <= status < 500 or status in _NOT_HERE or (status < 400 and not call.ledgered)
    if not refused:  # 503 too: a proxy says that when its upstream dies in mid-request.
        return ToolError(message, retry_after_ms=wait)
    if wait is not None:  # Some APIs spell their rate limit as 403.
        return NotApplied(message, retry_after_ms=wait)
    if resent and headers.get("Idempotent-Replayed", "").lower() != "true":
        # This says nothing of the earlier attempt. NotApplied leaves a doubt as it stands, where
        # Refused would clear it.
        return NotApplied(message)
    return Refused(message)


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
    return math.ceil(min(max(seconds, 0), _LONGEST_WAIT_S) * 1000)


def _date(value: str) -> datetime | None:
    try:
        date = parsedate_to_datetime(value)
    except (ValueError, OverflowError):
        return None
    return date if date.tzinfo else date.replace(tzinfo=UTC)
