"""A call that an executor makes: dispatch, results, retries, fallbacks, and being taken back."""

from zlib import crc32

from parl_core.machine import agent_turns, calls, deadlines, doubt, events, masking, reuse, usage
from parl_core.machine.call_state import CallState
from parl_core.machine.calls import is_ledgered
from parl_core.machine.commands import CheckServed, RevokeWrite, WithdrawCall
from parl_core.machine.transition import Transition
from parl_schemas.agents import AppTurn
from parl_schemas.base import unchecked
from parl_schemas.limits import DEFAULT_RUN_BYTES
from parl_schemas.messages import Call
from parl_schemas.outcomes import Attempt, Status, StepOutcome
from parl_schemas.records import AMBIGUOUS, Failure, Result, may_retry
from parl_schemas.tools import Safeguards, fallback_problem

MAX_BACKOFF_MS = 300_000
_MAX_HISTORY = 20
_MAX_SENT_BACK = 100
_call = unchecked(Call)


class ToolCall(calls.CallKind):
    name = "retry"  # Its only timers are back-offs.

    def start(self, tx: Transition, call: CallState) -> None:
        deadlines.schedule_served_check(tx)
        _dispatch(tx, call)

    def stop(self, tx: Transition, call: CallState, reason: str) -> None:
        """A read is abandoned. A write in flight ends only when the ledger says how."""
        if call.doubt is not None and call.doubt.is_open:
            call.revoke_reason = call.revoke_reason or reason
            if call.waits_for is not None and not doubt.may_wait(tx, call):
                end_unknown(tx, call)
        elif call.backing_off or not is_ledgered(tx, call):
            _withdraw(tx, call)
            _give_up(tx, call, reason)
        elif call.revoke_reason is None:
            call.revoke_reason = reason
            tx.commands.append(RevokeWrite(message(tx, call)))
            _withdraw(tx, call)

    def restore(self, tx: Transition, call: CallState) -> None:
        if call.is_out:
            sent = message(tx, call)
            tx.commands.append(RevokeWrite(sent) if call.revoke_reason else sent)

    def describe(self, call: CallState, shown: StepOutcome) -> None:
        shown.cached = call.cached
        if call.fallbacks:
            shown.fallback = call.current_tool
        if call.history:
            shown.history = list(call.history)
        if call.doubt is not None:
            shown.settled = call.doubt.note

    def on_timer(self, tx: Transition, call: CallState) -> None:
        if call.backing_off:
            _dispatch_again(tx, call)


TOOL = ToolCall()


def _dispatch(tx: Transition, call: CallState) -> None:
    call.attempt += 1
    call.dispatched_at, call.ended_at = tx.run.now, None
    call.backing_off, call.dispatch_offset = False, tx.run.offset if call.ledgered else None
    tx.commands.append(message(tx, call))


def message(tx: Transition, call: CallState) -> Call:
    """The call's current attempt, as an executor gets it."""
    run, catalog, tool = tx.run, tx.catalog, call.current_tool
    spec = catalog.tools[tool]
    fields = {
        "request_id": run.request_id,
        "tenant": run.tenant,
        "call": call.id,
        "step": call.step_number,
        "attempt": call.attempt,
        "app": catalog.apps[tool],
        "tool": tool,
        "args": call.args,
        "timeout_ms": spec.profile.timeout_ms or tx.limits.tool_timeout_ms,
        "max_result_bytes": tx.limits.max_result_bytes,
        "created_at": run.created_at,
        "dispatched_at": call.dispatched_at,
        "ledgered": is_ledgered(tx, call),
        "repeatable": spec.repeatable,
        "context": run.request.context,
        "care": Safeguards() if call.lacks_safeguard else spec.safeguards,
        "offset": call.dispatch_offset,
        "traceparent": run.request.traceparent,
    }
    # The other fields are rare, and cost nothing if they are left out.
    if call.decided is not None and call.decided.approved and not call.lacks_safeguard:
        fields["care"] = (spec.safeguards or Safeguards()).model_copy(update={"approval": True})
    if call.history or call.attempt > 1:
        fields["cleared"] = (call.doubt and call.doubt.cleared) or None
        fields["in_doubt"], fields["alone"] = call.in_doubt or None, call.unbatched or None
        fields["returns"] = call.sent_back or None
    if call.needs_fresh_result or call.writes_applied_at_start:
        fields["fresh"] = True
    if spec.agent is not None:
        fields["agent"] = spec.agent
    if spec.profile.coalesce:
        fields["shared"] = True
    if catalog.tools_with_secrets:
        fields["secrets"] = masking.secrets_of(tx, call) or None
    if run.usage.repeated_bytes:
        fields["shares_values"] = run.usage.shares_values
    if tx.limits.max_run_bytes != DEFAULT_RUN_BYTES:
        fields["max_run_bytes"] = tx.limits.max_run_bytes
    return _call(fields)


def in_flight(tx: Transition) -> list[CallState]:
    """The calls that an executor has."""
    others = tx.catalog.machine_tools
    return [c for c in calls.running(tx.run) if c.is_out and c.tool not in others]


def on_result(tx: Transition, result: Result) -> None:
    run = tx.run
    call = run.calls.by_id.get(result.call)
    if (
        call is None
        or call.status is not Status.RUNNING
        or not call.is_out
        or call.attempt != result.attempt
    ):
        return  # A duplicate, or late, or for an attempt that another has superseded.
    spec, failure = tx.catalog.tools[call.current_tool], result.failure
    if result.entry is not None:
        if result.needs_approval:
            call.needs_approval = call.lacks_safeguard = True
        _on_sent_back(tx, call, result.error or "it was sent back")
        return
    if spec.agent is not None:
        if result.needs_turns:
            _send_with_turns(tx, call, spec.agent)
            return
        call.details = result.details
        if result.usage is not None:
            usage.count_model(run, result.usage.model_calls, result.usage)
            usage.report_tokens(tx)
    usage.spend(tx, result.size + len(result.error or ""))
    call.started_at = call.started_at or result.started_at
    call.ended_at = result.ended_at
    if failure is not None or call.history:
        _add_to_history(tx, call, result)
    if spec.profile.has_effects and failure in (None, Failure.OUTPUT):
        count_write(tx, call)
    if failure is None:
        call.output, call.output_bytes, call.cached = result.output, result.size, result.cached
        usage.count_result(run, result.size)
        TOOL.end(tx, call, Status.SUCCESS)
        return

    error, call.applied = result.error or failure.value, failure is Failure.OUTPUT
    if failure in (Failure.PERMANENT, Failure.OUTPUT):
        call.in_doubt = False  # The tool has given its last word on this key.
    elif failure in AMBIGUOUS or failure is Failure.FORGOTTEN:
        call.in_doubt = is_ledgered(tx, call) and calls.acts_as_write(tx, call)
        if call.in_doubt:
            doubt.note_attempt(tx, call, result)
    if failure is Failure.REVOKED:
        _give_up(tx, call, call.revoke_reason or error)
    elif not may_retry(failure, spec.repeatable):
        _fail(tx, call, error)
    else:
        retry(tx, call, failure, error, result.retry_after_ms or 0)


def count_write(tx: Transition, call: CallState) -> None:
    profile = tx.catalog.tools[call.current_tool].profile
    if profile.has_effects and call.undoes is None:
        calls.count_writes(tx.run, 1, [call.id] if profile.undo else [])


def _on_sent_back(tx: Transition, call: CallState, error: str) -> None:
    """By an executor of another version, which `versions` has added to the run's catalog."""
    tools = tx.catalog.tools
    call.free_attempts += 1
    call.sent_back += 1
    if call.revoke_reason is not None:
        _give_up(tx, call, call.revoke_reason)
    elif call.fallbacks and (why := fallback_problem(tools[call.tool], tools[call.current_tool])):
        _fail(tx, call, f"{error}, and can't stand in for {call.tool}: {why}")
    elif call.undoes is None and lacks_undo(tx, call.current_tool):
        _fail(tx, call, f"{error}, and its undo is not in the run's catalog")
    elif call.sent_back > _MAX_SENT_BACK:
        _fail(tx, call, error)
    else:
        _dispatch_again(tx, call)


def _send_with_turns(tx: Transition, call: CallState, owner: str) -> None:
    """The executor replays the turns, to come to the point where the agent asked for this call."""
    agent, sent = tx.run.agent, len(tx.commands)
    if agent is None or agent.name != owner or call.undoes is not None:
        _fail(tx, call, f"only the agent {owner} can call {call.current_tool}")
        return
    _on_sent_back(tx, call, f"no executor can replay the agent {owner}")
    for command in tx.commands[sent:]:
        if type(command) is Call and type(turn := agent_turns.message(tx, agent, 0)) is AppTurn:
            command.turn = turn


def _add_to_history(tx: Transition, call: CallState, result: Result) -> None:
    error = result.failure and (result.error or result.failure.value)
    ended_at = result.ended_at or tx.run.now
    attempt = Attempt(call.tries, call.dispatched_at, result.started_at, ended_at, error)
    attempt.failure = result.failure and result.failure.value
    attempt.tool = call.current_tool if call.fallbacks else None
    attempt.last_failed_in = result.last_failed_in
    call.history = (*call.history[: _MAX_HISTORY - 1], attempt)


def retry(
    tx: Transition, call: CallState, failure: Failure | None, error: str, wait: int = 0
) -> None:
    """With no `failure`, the attempt was in doubt, and has been found not to be applied."""
    run, profile = tx.run, tx.catalog.tools[call.current_tool].profile
    call.free_attempts += failure is Failure.BATCH
    call.unbatched |= failure is Failure.BATCH or failure in AMBIGUOUS
    exhausted = call.attempt - call.free_attempts > profile.retries
    if call.revoke_reason is not None:
        (_fail if exhausted else _give_up)(tx, call, error)
        return
    if wait and call.undoes is None and wait >= deadlines.time_left(run):
        exhausted, error = True, f"{error}; the run would time out in the {wait:,} ms it must wait"
    call.error = error
    if (exhausted or failure is Failure.UNAVAILABLE) and _fall_back(tx, call):
        return
    if exhausted:
        _fail(tx, call, error)
    elif failure is Failure.BATCH and not wait:
        _dispatch_again(tx, call)
    else:
        call.backing_off, call.ended_at = True, None
        TOOL.set_timer(tx, call, max(wait, _backoff(run.key, call, profile.backoff_ms)))


def _fall_back(tx: Transition, call: CallState) -> bool:
    """Never for a write in doubt: both tools could then have applied it."""
    tools = tx.catalog.tools
    name = tools[call.current_tool].profile.fallback
    if name is None or call.in_doubt or name in (call.tool, *call.fallbacks):
        return False
    # Executors check this when they start, but another app's tool may have changed since.
    if (
        name not in tx.catalog.apps
        or fallback_problem(tools[call.current_tool], tools[name])
        or lacks_undo(tx, name)
    ):
        return False
    call.fallbacks += (name,)
    call.free_attempts, call.unbatched = call.attempt, False
    _dispatch_again(tx, call)
    return True


def note_substitute(tx: Transition, call: CallState) -> None:
    """Tells the user when a result came from a fallback, or from an expired cache entry."""
    step, tool = f"step {call.step_number}", call.current_tool
    if call.fallbacks:
        events.add_note_once(tx.run, f"{step}: {call.tool} failed, so the call went to {tool}")
    if call.cached == "stale":
        events.add_note_once(tx.run, f"{step}: {tool} is down, so its result is stale")


def lacks_undo(tx: Transition, tool: str) -> bool:
    """Whether the tool names an undo that no executor had announced when the run began."""
    undo = tx.catalog.tools[tool].profile.undo
    return undo is not None and undo not in tx.catalog.apps


def _backoff(run_key: str, call: CallState, base_ms: int) -> int:
    """Doubles each time, plus up to a half in jitter, which a hash keeps the same on replay."""
    doublings = min(max(call.attempt - call.free_attempts - 1, 0), 30)
    delay = min(base_ms << doublings, max(base_ms, MAX_BACKOFF_MS))
    return delay + delay * (crc32(f"{run_key}/{call.id}/{call.attempt}".encode()) % 500) // 1000


def _dispatch_again(tx: Transition, call: CallState) -> None:
    """By the tool's profile as it is now, which a deploy may have made more careful."""
    spec = tx.catalog.tools[call.current_tool]
    if call.in_doubt and (call.lacks_safeguard or not spec.repeatable):
        _fail(tx, call, call.error or "its tool has changed")
    elif call.lacks_safeguard:
        _put_back(tx, call)
    else:
        calls.make_ledgered(tx, call, spec.profile.ledgered)
        _dispatch(tx, call)
        step = None if call.step_id is None else tx.run.graph.steps[call.step_id]
        if step is not None and step.plan.loop is None:
            events.mark_step(tx, step, Status.RUNNING, call.tries, call.error)


def _put_back(tx: Transition, call: CallState) -> None:
    """As if the call had not been dispatched. Its step then waits as a new step would."""
    if call.step_id is None:
        reuse.remove_unmatched(tx, {call.id})
    TOOL.end(tx, call, Status.CANCELLED if call.step_id is None else Status.NOT_STARTED)
    call.lacks_safeguard, call.ended_at = False, None


def check_served(tx: Transition) -> None:
    """Calls have been out for a while, so the host is to see that their tools have executors."""
    run, patience_ms = tx.run, tx.limits.unserved_timeout_ms // 2
    if run.calls.with_executors:
        deadlines.schedule_served_check(tx)
    repeat_revokes(tx)
    for tool in dict.fromkeys(c.current_tool for c in in_flight(tx) if c.revoke_reason is None):
        app = tx.catalog.apps[tool]
        tx.commands.append(CheckServed(run.tenant, run.request_id, app, tool, patience_ms))


def repeat_revokes(tx: Transition) -> None:
    """A revoke is the host's own work, and dies with the host."""
    tx.commands.extend(RevokeWrite(message(tx, c)) for c in in_flight(tx) if c.revoke_reason)


def on_unserved(tx: Transition, tool: str) -> None:
    for call in in_flight(tx):
        if call.current_tool == tool:
            cause = f"no executor serves {tool}; start one for the app {tx.catalog.apps[tool]}"
            if is_ledgered(tx, call) or not _fall_back(tx, call):
                TOOL.stop(tx, call, cause)


def skip(tx: Transition, call: CallState, reason: str) -> None:
    """Abandons a read, which is no failure."""
    if call.status is Status.RUNNING:
        _withdraw(tx, call)
        TOOL.end(tx, call, Status.SKIPPED, reason)


def _withdraw(tx: Transition, call: CallState) -> None:
    if not call.backing_off:
        tx.commands.append(WithdrawCall(message(tx, call)))


def _fail(tx: Transition, call: CallState, error: str) -> None:
    if not (call.in_doubt and doubt.begin(tx, call, error)):
        TOOL.end(tx, call, Status.UNKNOWN if call.in_doubt else Status.FAILED, error)


def end_unknown(tx: Transition, call: CallState) -> None:
    doubt.close(tx, call)
    TOOL.end(tx, call, Status.UNKNOWN, call.error)


def _give_up(tx: Transition, call: CallState, reason: str) -> None:
    run = tx.run
    if call.in_doubt:
        call.revoke_reason = call.revoke_reason or reason
        _fail(tx, call, call.error or reason)
    else:
        unwanted = run.verdict.status is not None and call.undoes is None
        unwanted |= call.step_id is not None and run.graph.steps[call.step_id].cancelled_by_agent
        TOOL.end(tx, call, Status.CANCELLED if unwanted else Status.FAILED, reason)
