"""A call's life: dispatch, results, retries with back-off, and being taken back."""

from zlib import crc32

from parl_orchestrator.machine.commands import Probe, Revoke
from parl_orchestrator.machine.state import CallState
from parl_orchestrator.machine.turn import Turn
from parl_schemas.messages import Call
from parl_schemas.outcomes import Status
from parl_schemas.records import AMBIGUOUS, Failure, Result, may_retry

MAX_BACKOFF_MS = 300_000


def is_ledgered(turn: Turn, call: CallState) -> bool:
    return call.undoes is not None or turn.catalog.tools[call.tool].profile.ledgered


def start(turn: Turn, call: CallState) -> None:
    run = turn.run
    call.status, call.changes = Status.RUNNING, run.changes
    run.open_calls += 1
    run.open_writes += is_ledgered(turn, call)
    if run.check_at is None:
        run.check_at = run.now + turn.limits.unserved_timeout_ms // 2
    _attempt(turn, call)


def _attempt(turn: Turn, call: CallState) -> None:
    call.attempt += 1
    call.dispatched_at = turn.run.now
    call.backing_off = False
    turn.commands.append(message(turn, call))


def message(turn: Turn, call: CallState) -> Call:
    run, spec = turn.run, turn.catalog.tools[call.tool]
    return Call(
        request_id=run.request_id,
        tenant=run.tenant,
        call=call.id,
        step=call.number,
        attempt=call.attempt,
        app=turn.catalog.apps[call.tool],
        tool=call.tool,
        args=call.args,
        timeout_ms=spec.profile.timeout_ms or turn.limits.tool_timeout_ms,
        max_result_bytes=turn.limits.max_result_bytes,
        created_at=run.created_at,
        dispatched_at=call.dispatched_at,
        ledgered=call.undoes is not None or spec.profile.ledgered,
        repeatable=spec.repeatable,
        context=run.context,
    )


def in_flight(turn: Turn) -> list[CallState]:
    return [c for c in turn.run.calls.values() if c.status is Status.RUNNING and not c.backing_off]


def on_result(turn: Turn, result: Result) -> None:
    run = turn.run
    call = run.calls.get(result.call)
    if (
        call is None
        or call.status is not Status.RUNNING
        or call.backing_off
        or call.attempt != result.attempt
    ):
        return  # A duplicate, or late, or for an attempt that another has superseded.
    spec, failure = turn.catalog.tools[call.tool], result.failure
    call.started_at = call.started_at or result.started_at
    call.ended_at = result.ended_at
    if spec.profile.has_effects and call.undoes is None and failure in (None, Failure.OUTPUT):
        run.changes += 1
        if spec.profile.undo:
            run.undoable.append(call.id)
    if failure is None:
        call.output = result.output
        run.result_bytes += result.size
        _end(turn, call, Status.SUCCESS, None)
        return

    error, call.applied = result.error or failure.value, failure is Failure.OUTPUT
    if failure in (Failure.PERMANENT, Failure.OUTPUT):
        call.in_doubt = False  # The tool has given its last word on this key.
    elif failure in AMBIGUOUS or failure is Failure.FORGOTTEN:
        call.in_doubt = is_ledgered(turn, call)
    if failure is Failure.REVOKED:
        _give_up(turn, call, call.revoking or error)
    elif not may_retry(failure, spec.repeatable) or call.attempt > spec.profile.retries:
        _end(turn, call, Status.UNKNOWN if call.in_doubt else Status.FAILED, error)
    elif call.revoking is not None:
        _give_up(turn, call, error)
    else:
        call.backing_off, call.error = True, error
        turn.set_timer(_backoff(run.key, call, spec.profile.backoff_ms), "retry", call.id)


def _backoff(run_key: str, call: CallState, base_ms: int) -> int:
    """Doubles each time, plus up to a half in jitter, which a hash keeps the same on replay."""
    delay = min(base_ms << min(call.attempt - 1, 30), max(base_ms, MAX_BACKOFF_MS))
    return delay + delay * (crc32(f"{run_key}/{call.id}/{call.attempt}".encode()) % 500) // 1000


def on_retry_due(turn: Turn, id: str) -> None:
    call = turn.run.calls[id]
    if call.status is Status.RUNNING and call.backing_off:
        _attempt(turn, call)
        if call.step is not None and (step := turn.run.steps[call.step]).plan.loop is None:
            turn.mark(step, Status.RUNNING, call.attempt, call.error)


def on_check_due(turn: Turn) -> None:
    """Calls have been open for a while: see that somebody is there to run them."""
    run = turn.run
    patience = turn.limits.unserved_timeout_ms // 2
    run.check_at = run.now + max(patience, 1) if run.open_calls else None
    repeat_revokes(turn)
    for tool in dict.fromkeys(call.tool for call in in_flight(turn) if call.revoking is None):
        turn.commands.append(
            Probe(run.tenant, run.request_id, turn.catalog.apps[tool], tool, patience)
        )


def repeat_revokes(turn: Turn) -> None:
    """A revoke is the host's own work, and dies with it."""
    turn.commands.extend(Revoke(message(turn, c)) for c in in_flight(turn) if c.revoking)


def on_unserved(turn: Turn, tool: str) -> None:
    for call in in_flight(turn):
        if call.tool == tool:
            app = turn.catalog.apps[tool]
            stop(turn, call, f"no executor serves {tool}; start one for the app {app}")


def stop(turn: Turn, call: CallState, reason: str) -> None:
    """A read is abandoned. A write in flight ends only when the ledger says how."""
    if call.backing_off or not is_ledgered(turn, call):
        _give_up(turn, call, reason)
    elif call.revoking is None:
        call.revoking = reason
        turn.commands.append(Revoke(message(turn, call)))


def _give_up(turn: Turn, call: CallState, reason: str) -> None:
    if call.in_doubt:
        _end(turn, call, Status.UNKNOWN, call.error or reason)
    else:
        closing = turn.run.verdict is not None and call.undoes is None
        _end(turn, call, Status.CANCELLED if closing else Status.FAILED, reason)


def _end(turn: Turn, call: CallState, status: Status, error: str | None) -> None:
    run = turn.run
    call.status, call.error, call.backing_off = status, error, False
    call.ended_at = call.ended_at or run.now
    run.open_calls -= 1
    run.open_writes -= is_ledgered(turn, call)
    turn.ended.append(call)
    if status is Status.UNKNOWN:
        turn.fail(f"step {call.number} ({call.tool}) may or may not have happened: {error}")
