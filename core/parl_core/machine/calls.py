"""A call's life: dispatch, results, retries with back-off, fallbacks, and being taken back."""

from zlib import crc32

from parl_core.machine import masking, reuse
from parl_core.machine.commands import CheckServed, RevokeWrite, WithdrawCall
from parl_core.machine.state import CallState
from parl_core.machine.transition import Transition
from parl_schemas.base import unchecked
from parl_schemas.limits import DEFAULT_RUN_BYTES
from parl_schemas.messages import Call
from parl_schemas.outcomes import Attempt, Status
from parl_schemas.records import AMBIGUOUS, Failure, Result, may_retry
from parl_schemas.tools import Safeguards, fallback_problem

MAX_BACKOFF_MS = 300_000
_MAX_HISTORY = 20
_MAX_RETURNS = 100
_call = unchecked(Call)


def is_ledgered(tx: Transition, call: CallState) -> bool:
    """Its present attempt. Under format 1, only those that act as writes were."""
    return _acts_as_write(tx, call) if call.ledgered is None else call.ledgered


def _acts_as_write(tx: Transition, call: CallState) -> bool:
    return call.undoes is not None or tx.catalog.tools[call.tool].profile.acts_as_write


def start(tx: Transition, call: CallState) -> None:
    run = tx.run
    call.status, call.changes = Status.RUNNING, run.changes
    call.ledgered = call.undoes is not None or tx.catalog.tools[call.tool].profile.ledgered
    run.open_calls += 1
    run.open_writes += call.ledgered
    if run.check_at is None:
        set_check(tx)
    _attempt(tx, call)


def set_check(tx: Transition) -> None:
    tx.run.check_at = tx.run.now + max(tx.limits.unserved_timeout_ms // 2, 1)


def _attempt(tx: Transition, call: CallState) -> None:
    call.attempt += 1
    call.dispatched_at = tx.run.now
    call.backing_off, call.offset = False, tx.run.offset if call.ledgered else None
    tx.commands.append(message(tx, call))


def message(tx: Transition, call: CallState) -> Call:
    run, tool = tx.run, call.server
    spec = tx.catalog.tools[tool]
    fields = {
        "request_id": run.request_id,
        "tenant": run.tenant,
        "call": call.id,
        "step": call.number,
        "attempt": call.attempt,
        "app": tx.catalog.apps[tool],
        "tool": tool,
        "args": call.args,
        "timeout_ms": spec.profile.timeout_ms or tx.limits.tool_timeout_ms,
        "max_result_bytes": tx.limits.max_result_bytes,
        "created_at": run.created_at,
        "dispatched_at": call.dispatched_at,
        "ledgered": is_ledgered(tx, call),
        "repeatable": spec.repeatable,
        "context": run.context,
        "in_doubt": call.in_doubt or None,
        "alone": call.alone or None,
        "fresh": call.fresh or call.changes > 0 or None,
        "shared": spec.profile.coalesce or None,
        "traceparent": run.traceparent,
        "secrets": masking.secrets_of(tx, call) or None if tx.catalog.tools_with_secrets else None,
        "care": Safeguards() if call.ungated else spec.safeguards,
        "offset": call.offset,
        "returns": call.returns or None,
        "shares_values": run.shares_values,
    }
    if tx.limits.max_run_bytes != DEFAULT_RUN_BYTES:
        fields["max_run_bytes"] = tx.limits.max_run_bytes
    return _call(fields)


def in_flight(tx: Transition) -> list[CallState]:
    """The calls that an executor has."""
    inner = tx.catalog.machine_tools
    return [
        call
        for call in tx.run.calls.values()
        if call.status is Status.RUNNING and not call.backing_off and call.tool not in inner
    ]


def on_result(tx: Transition, result: Result) -> None:
    run = tx.run
    call = run.calls.get(result.call)
    if (
        call is None
        or call.status is not Status.RUNNING
        or call.backing_off
        or call.attempt != result.attempt
    ):
        return  # A duplicate, or late, or for an attempt that another has superseded.
    spec, failure = tx.catalog.tools[call.server], result.failure
    if result.entry is not None:
        _on_returned(tx, call, result.error or "it was sent back")
        return
    tx.spend(result.size + len(result.error or ""))
    call.started_at = call.started_at or result.started_at
    call.ended_at = result.ended_at
    if failure is not None or call.history:
        _remember(tx, call, result)
    if spec.profile.has_effects and call.undoes is None and failure in (None, Failure.OUTPUT):
        run.changes += 1
        if spec.profile.undo:
            run.undoable.append(call.id)
    if failure is None:
        call.output, call.size = result.output, result.size
        run.result_bytes += result.size
        call.cached = result.cached
        end(tx, call, Status.SUCCESS, None)
        return

    error, call.applied = result.error or failure.value, failure is Failure.OUTPUT
    if failure in (Failure.PERMANENT, Failure.OUTPUT):
        call.in_doubt = False  # The tool has given its last word on this key.
    elif failure in AMBIGUOUS or failure is Failure.FORGOTTEN:
        call.in_doubt = is_ledgered(tx, call) and _acts_as_write(tx, call)
    if failure is Failure.REVOKED:
        _give_up(tx, call, call.revoking or error)
    elif not may_retry(failure, spec.repeatable):
        _fail(tx, call, error)
    else:
        _try_again(tx, call, result, error)


def _on_returned(tx: Transition, call: CallState, error: str) -> None:
    """By an executor of another version, which `versions` has added to the run's catalog."""
    tools = tx.catalog.tools
    call.spent += 1
    call.returns += 1
    if call.revoking is not None:
        _give_up(tx, call, call.revoking)
    elif call.fallbacks and (why := fallback_problem(tools[call.tool], tools[call.server])):
        _fail(tx, call, f"{error}, and can't stand in for {call.tool}: {why}")
    elif call.undoes is None and lacks_undo(tx, call.server):
        _fail(tx, call, f"{error}, and its undo is not in the run's catalog")
    elif call.returns > _MAX_RETURNS:
        _fail(tx, call, error)
    else:
        _again(tx, call)


def _remember(tx: Transition, call: CallState, result: Result) -> None:
    error = result.failure and (result.error or result.failure.value)
    ended_at = result.ended_at or tx.run.now
    attempt = Attempt(call.tries, call.dispatched_at, result.started_at, ended_at, error)
    call.history = (*call.history[: _MAX_HISTORY - 1], attempt)


def _try_again(tx: Transition, call: CallState, result: Result, error: str) -> None:
    run, profile, failure = tx.run, tx.catalog.tools[call.server].profile, result.failure
    call.spent += failure is Failure.BATCH
    call.alone |= failure is Failure.BATCH or failure in AMBIGUOUS
    wait = result.retry_after_ms or 0
    exhausted = call.attempt - call.spent > profile.retries
    if call.revoking is not None:
        (_fail if exhausted else _give_up)(tx, call, error)
        return
    if wait and call.undoes is None and (run.paused_at or run.now) + wait >= run.deadline:
        exhausted, error = True, f"{error}; the run would time out in the {wait:,} ms it must wait"
    call.error = error
    if (exhausted or failure is Failure.UNAVAILABLE) and _fall_back(tx, call):
        return
    if exhausted:
        _fail(tx, call, error)
    elif failure is Failure.BATCH and not wait:
        _again(tx, call)
    else:
        call.backing_off = True
        tx.set_timer(max(wait, _backoff(run.key, call, profile.backoff_ms)), "retry", call.id)


def _fall_back(tx: Transition, call: CallState) -> bool:
    """Never for a write in doubt: both tools could then have applied it."""
    tools = tx.catalog.tools
    name = tools[call.server].profile.fallback
    if name is None or call.in_doubt or name in (call.tool, *call.fallbacks):
        return False
    # Executors check this when they start, but another app's tool may have changed since.
    if (
        name not in tx.catalog.apps
        or fallback_problem(tools[call.server], tools[name])
        or lacks_undo(tx, name)
    ):
        return False
    call.fallbacks, call.spent, call.alone = (*call.fallbacks, name), call.attempt, False
    _again(tx, call)
    return True


def remark(tx: Transition, call: CallState) -> None:
    """Say so, if its result is not simply its own tool's."""
    if call.fallbacks:
        tx.remark(f"step {call.number}: {call.tool} failed, so the call went to {call.server}")
    if call.cached == "stale":
        tx.remark(f"step {call.number}: {call.server} is down, so its result is stale")


def lacks_undo(tx: Transition, tool: str) -> bool:
    """Its undo's executor had not announced it when the run began."""
    undo = tx.catalog.tools[tool].profile.undo
    return undo is not None and undo not in tx.catalog.apps


def _backoff(run_key: str, call: CallState, base_ms: int) -> int:
    """Doubles each time, plus up to a half in jitter, which a hash keeps the same on replay."""
    delay = min(
        base_ms << min(max(call.attempt - call.spent - 1, 0), 30), max(base_ms, MAX_BACKOFF_MS)
    )
    return delay + delay * (crc32(f"{run_key}/{call.id}/{call.attempt}".encode()) % 500) // 1000


def on_retry_due(tx: Transition, id: str) -> None:
    call = tx.run.calls[id]
    if call.status is Status.RUNNING and call.backing_off:
        _again(tx, call)


def _again(tx: Transition, call: CallState) -> None:
    """By its tool's profile as it is now, which a deploy may have made more careful."""
    run, spec = tx.run, tx.catalog.tools[call.server]
    if call.in_doubt and (call.ungated or not spec.repeatable):
        _fail(tx, call, call.error or "its tool has changed")
        return
    if call.ungated:
        _put_back(tx, call)
        return
    was_ledgered = is_ledgered(tx, call)
    call.ledgered = was_ledgered or spec.profile.ledgered
    run.open_writes += call.ledgered - was_ledgered
    _attempt(tx, call)
    if call.step is not None and (step := run.steps[call.step]).plan.loop is None:
        tx.mark(step, Status.RUNNING, call.tries, call.error)


def _put_back(tx: Transition, call: CallState) -> None:
    """As if it had not been dispatched. Its step then waits as a new one would."""
    if call.step is None:
        reuse.unspare(tx, call)
    end(tx, call, Status.CANCELLED if call.step is None else Status.NOT_STARTED, None)
    call.ungated, call.ended_at = False, None


def on_check_due(tx: Transition) -> None:
    """Calls have been open for a while: see that somebody is there to run them."""
    run = tx.run
    patience = tx.limits.unserved_timeout_ms // 2
    run.check_at = None
    if run.open_calls > run.open_sleeps + run.open_children:
        set_check(tx)
    repeat_revokes(tx)
    for tool in dict.fromkeys(call.server for call in in_flight(tx) if call.revoking is None):
        tx.commands.append(
            CheckServed(run.tenant, run.request_id, tx.catalog.apps[tool], tool, patience)
        )


def repeat_revokes(tx: Transition) -> None:
    """A revoke is the host's own work, and dies with it."""
    tx.commands.extend(RevokeWrite(message(tx, c)) for c in in_flight(tx) if c.revoking)


def on_unserved(tx: Transition, tool: str) -> None:
    for call in in_flight(tx):
        if call.server == tool:
            cause = f"no executor serves {tool}; start one for the app {tx.catalog.apps[tool]}"
            if is_ledgered(tx, call) or not _fall_back(tx, call):
                stop(tx, call, cause)


def stop(tx: Transition, call: CallState, reason: str) -> None:
    """A read is abandoned. A write in flight ends only when the ledger says how."""
    if call.backing_off or not is_ledgered(tx, call):
        _drop(tx, call)
        _give_up(tx, call, reason)
    elif call.revoking is None:
        call.revoking = reason
        tx.commands.append(RevokeWrite(message(tx, call)))
        _drop(tx, call)


def skip(tx: Transition, call: CallState, reason: str) -> None:
    """Abandon a read, which is no failure."""
    if call.status is Status.RUNNING:
        _drop(tx, call)
        end(tx, call, Status.SKIPPED, reason)


def _drop(tx: Transition, call: CallState) -> None:
    if not call.backing_off:
        tx.commands.append(WithdrawCall(message(tx, call)))


def _fail(tx: Transition, call: CallState, error: str) -> None:
    end(tx, call, Status.UNKNOWN if call.in_doubt else Status.FAILED, error)


def _give_up(tx: Transition, call: CallState, reason: str) -> None:
    if call.in_doubt:
        end(tx, call, Status.UNKNOWN, call.error or reason)
    else:
        closing = tx.run.verdict is not None and call.undoes is None
        closing |= call.step is not None and tx.run.steps[call.step].unwanted
        end(tx, call, Status.CANCELLED if closing else Status.FAILED, reason)


def end(tx: Transition, call: CallState, status: Status, error: str | None) -> None:
    run = tx.run
    call.status, call.error, call.backing_off = status, error, False
    call.ended_at = call.ended_at or run.now
    run.open_calls -= 1
    run.open_writes -= is_ledgered(tx, call)
    tx.ended.append(call)
    if status is Status.UNKNOWN:
        tx.fail(f"step {call.number} ({call.server}) may or may not have happened: {error}")
