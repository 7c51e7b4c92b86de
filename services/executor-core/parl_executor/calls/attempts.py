"""One request to a tool, for one call or a batch, and the `Result` that each call gets."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from math import ceil
from typing import Any

from parl_executor.calls.telemetry import AttemptTelemetry, needs_telemetry
from parl_executor.calls.timeouts import Raised, run_with_timeout
from parl_executor.tool import BadArguments, Tool
from parl_infra.retry_after import LONGEST_WAIT_MS
from parl_infra.tasks import now_ms
from parl_infra.telemetry import logs
from parl_schemas.errors import (
    BadOutput,
    NotApplied,
    PermanentError,
    Refused,
    ToolError,
    describe_error,
)
from parl_schemas.masking import context_scrubber
from parl_schemas.messages import Call
from parl_schemas.records import Failure, Result
from parl_schemas.values import BadValue, plain, printable

log = logging.getLogger("parl")

OUTAGE_FAILURES = frozenset({Failure.ERROR, Failure.TIMEOUT, Failure.NOT_APPLIED})


async def attempt_one(tool: Tool, call: Call) -> Result:
    """`attempt` for one call, without the cost of a batch's bookkeeping."""
    if needs_telemetry(call):
        return (await attempt(tool, [call], lambda: None))[0][0]
    try:
        invoke = tool.bind(call)
    except BadArguments as error:
        return _bad_arguments(call, error)
    started_at = now_ms()
    return result_of(call, await run_with_timeout(invoke, call.timeout_ms, call.tool), started_at)


async def attempt(
    tool: Tool, calls: list[Call], on_start: Callable[[], None]
) -> tuple[list[Result], bool | None]:
    """A result for each call, and whether the tool seemed down (None if it was never called)."""
    if not any(map(needs_telemetry, calls)):
        return await _attempt(tool, calls, on_start)
    with AttemptTelemetry(calls) as telemetry:
        results, down = await _attempt(tool, calls, on_start)
        telemetry.ended(results)
    return results, down


async def _attempt(
    tool: Tool, calls: list[Call], on_start: Callable[[], None]
) -> tuple[list[Result], bool | None]:
    results: dict[int, Result] = {}
    bound = {}
    for index, call in enumerate(calls):
        try:
            bound[index] = tool.bind(call)
        except BadArguments as error:
            results[index] = _bad_arguments(call, error)
    if not bound:
        return list(results.values()), None

    on_start()
    started_at = now_ms()
    if len(bound) == 1:
        ((index, invoke),) = bound.items()
        call = calls[index]
        returned = await run_with_timeout(invoke, call.timeout_ms, call.tool)
        result = results[index] = result_of(call, returned, started_at)
        down = result.failure in OUTAGE_FAILURES
    else:
        ran, down = await _batch(tool, [calls[index] for index in bound], started_at)
        results.update(zip(bound, ran, strict=True))
    return [results[index] for index in range(len(calls))], down


def _bad_arguments(call: Call, error: BadArguments) -> Result:
    cause = context_scrubber([call.context]).text(printable(f"wrong arguments: {error}"))
    return call.failed(Failure.ARGUMENTS, cause)


def failure_of(returned: Raised, timeout_ms: int) -> tuple[Failure, str]:
    error = returned.error
    if returned.timed_out:
        return Failure.TIMEOUT, f"timed out after {timeout_ms} ms"
    cause = printable(describe_error(error))
    if isinstance(error, PermanentError):
        return Failure.PERMANENT, cause
    if isinstance(error, NotApplied):
        return Failure.NOT_APPLIED, cause
    return Failure.OUTPUT if isinstance(error, BadOutput) else Failure.ERROR, cause


def result_of(call: Call, returned: object, started_at: int, batch: Sequence[Call] = ()) -> Result:
    """`batch` is every call in the request, since an error may quote any of their contexts."""
    if type(returned) is Result:  # From a framework agent's step, which builds its own result.
        return returned
    if type(returned) is not Raised:
        try:
            output, size = plain(returned, call.max_result_bytes)
        except BaseException as bad:  # Serializing runs the user's serializers and generators.
            what = str(bad) if type(bad) is BadValue else f"raised {describe_error(bad)}"
            failed = Failure.OUTPUT, printable(f"the result of {call.tool} {what}")
            return _failed(call, *failed, bad, started_at, batch)
        return call.result(output=output, size=size, started_at=started_at, ended_at=now_ms())
    return _failed(call, *failure_of(returned, call.timeout_ms), returned.error, started_at, batch)


def _failed(
    call: Call,
    failure: Failure,
    cause: str,
    error: BaseException,
    started_at: int,
    batch: Sequence[Call],
) -> Result:
    wait, scrubber = None, context_scrubber(one.context for one in (call, *batch))
    if isinstance(error, ToolError):
        wait = _wait_ms(error.retry_after_ms)
    elif failure is Failure.ERROR and log.isEnabledFor(logging.INFO):
        with logs.scrubbing(scrubber):
            log.info("%s raised in run %s", call.tool, call.request_id, exc_info=error)
    if call.in_doubt and isinstance(error, Refused):
        # A permanent failure would clear the earlier attempt's doubt, which this does not settle.
        failure = Failure.NOT_APPLIED
    cause = scrubber.text(cause)
    return call.result(
        failure=failure, error=cause, retry_after_ms=wait, started_at=started_at, ended_at=now_ms()
    )


def _wait_ms(given: Any) -> int | None:
    """The value comes from the tool's own code, so it may be of any type."""
    is_valid = isinstance(given, int | float) and given > 0
    return ceil(min(given, LONGEST_WAIT_MS)) if is_valid else None


async def _batch(tool: Tool, calls: list[Call], started_at: int) -> tuple[list[Result], bool]:
    assert tool.bulk is not None
    timeout_ms = max(call.timeout_ms for call in calls)
    returned = await run_with_timeout(partial(tool.bulk, calls), timeout_ms, tool.spec.name)
    if isinstance(returned, list | tuple) and len(returned) == len(calls):
        items = [Raised(item) if isinstance(item, BaseException) else item for item in returned]
        results = [result_of(*pair, started_at, calls) for pair in zip(calls, items, strict=True)]
        return results, all(result.failure in OUTAGE_FAILURES for result in results)
    if not isinstance(returned, Raised):
        cause = f"the bulk form of {tool.spec.name} must give a list of {len(calls)} results"
        log.warning("%s", cause)
        returned = Raised(BadOutput(cause))

    whole = result_of(calls[0], returned, started_at, calls)
    failure = whole.failure
    if failure is not Failure.NOT_APPLIED:
        # Any one item may be at fault, and those before it may have been applied.
        if not any(call.acts_as_write for call in calls) or isinstance(returned.error, NotApplied):
            failure = Failure.BATCH
        elif failure is not Failure.TIMEOUT:
            failure = Failure.ERROR
    fields = whole.model_dump(include={"error", "retry_after_ms", "started_at", "ended_at"})
    results = [call.result(failure=failure, **fields) for call in calls]
    return results, whole.failure in OUTAGE_FAILURES
