"""What a status other than 2xx says of a call: whether it was applied, and whether to retry."""

from collections.abc import Mapping

from parl_executor.declaring.http_statuses import NOT_NOW, REJECTED
from parl_infra.retry_after import retry_after_ms
from parl_schemas.errors import NotApplied, PermanentError, Refused, ToolError
from parl_schemas.messages import Call


def failure(
    status: int, headers: Mapping[str, str], message: str, call: Call, not_applied: tuple[int, ...]
) -> Exception:
    wait = retry_after_ms(headers)
    if status in not_applied or status in NOT_NOW:
        return NotApplied(message, retry_after_ms=wait)
    # A read has nothing to be in doubt about, so only the use of another attempt matters.
    is_final = (status < 500 and status != 408) or status == 501
    if status not in REJECTED and (call.acts_as_write or not is_final):
        return ToolError(message, retry_after_ms=wait)
    if headers.get("Idempotent-Replayed", "").lower() == "true":
        # The answer to an earlier attempt, so it settles that one's doubt, as Refused does not.
        return PermanentError(message)
    if wait is not None:  # Some APIs spell their rate limit as 403.
        return NotApplied(message, retry_after_ms=wait)
    return Refused(message)
