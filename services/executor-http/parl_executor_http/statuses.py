"""What a status other than 2xx says of a call: whether it was applied, and whether to retry."""

from collections.abc import Mapping

from parl_infra.retry_after import retry_after_ms
from parl_schemas.errors import NotApplied, PermanentError, Refused, ToolError
from parl_schemas.messages import Call

_NOT_NOW = (408, 421, 425, 429)
_NOT_HERE = (307, 308, 501, 505)


def failure(
    status: int, headers: Mapping[str, str], message: str, call: Call, not_applied: tuple[int, ...]
) -> Exception:
    wait = retry_after_ms(headers)
    if status in not_applied or status in _NOT_NOW:
        return NotApplied(message, retry_after_ms=wait)
    # A server may well answer a write that it has carried out with 301, 302 or 303.
    refused = 400 <= status < 500 or status in _NOT_HERE or (status < 400 and not call.ledgered)
    if not refused:  # 503 too: a proxy says that when its upstream dies in mid-request.
        return ToolError(message, retry_after_ms=wait)
    if headers.get("Idempotent-Replayed", "").lower() == "true":
        # The answer to an earlier attempt, so it settles that one's doubt, as Refused does not.
        return PermanentError(message)
    if wait is not None:  # Some APIs spell their rate limit as 403.
        return NotApplied(message, retry_after_ms=wait)
    return Refused(message)
