"""The calls that no executor serves. A sleep is a timer. An agent, or a question for the model,
is a child run, whose name comes from the call: however often it is submitted, it runs once."""

from typing import Any

from pydantic_core import to_json

from parl_core.machine import calls, masking
from parl_core.machine.commands import StartChild
from parl_core.machine.state import CallState
from parl_core.machine.transition import Transition
from parl_schemas.catalog import AGENT, ASK, PLAN, SLEEP
from parl_schemas.outcomes import Parent, Status
from parl_schemas.records import Cancel, ChildEnded, RequestOptions, Submit
from parl_schemas.values import digest

_FIRST_REMINDER_MS = 10_000
_LAST_REMINDER_MS = 3_600_000


def start(tx: Transition, call: CallState) -> None:
    run = tx.run
    call.status, call.changes = Status.RUNNING, run.changes
    call.attempt, call.dispatched_at = 1, run.now
    run.open_calls += 1
    run.open_writes += calls.is_ledgered(tx, call)
    if call.tool == SLEEP:
        run.open_sleeps += 1
        tx.pause()
        tx.set_timer(call.args["ms"], "sleep", call.id)
    elif _depth(tx) > (limit := tx.limits.max_agent_depth):
        error = f"runs are inside one another more than {limit} deep (max_agent_depth)"
        calls.end(tx, call, Status.FAILED, error)
    else:
        call.child = f"{run.request_id[:40]}.{digest([run.key, run.created_at, call.id])}"
        run.open_children += 1
        _remind(tx, call)


def stop(tx: Transition, call: CallState, reason: str) -> None:
    """Any running call. A child that may write ends only when it has settled its writes."""
    if call.tool not in tx.catalog.machine_tools:
        calls.stop(tx, call, reason)
        return
    if call.child is not None and call.revoking is None:
        call.revoking = reason
        tx.commands.append(_child(tx, call))
    if not calls.is_ledgered(tx, call):
        _end(tx, call, Status.CANCELLED, reason)


def on_slept(tx: Transition, id: str) -> None:
    if (call := tx.run.calls[id]).status is Status.RUNNING:
        _end(tx, call, Status.SUCCESS, None)


def on_reminder_due(tx: Transition, id: str) -> None:
    if (call := tx.run.calls[id]).status is Status.RUNNING:
        _remind(tx, call)


def remind_all(tx: Transition) -> None:
    """The children died with this run's process, and go on only if somebody asks for them."""
    for call in tx.run.calls.values() if tx.run.open_children else ():
        if call.child is not None and call.status is Status.RUNNING:
            tx.commands.append(_child(tx, call))


def _remind(tx: Transition, call: CallState) -> None:
    """Ever more seldom, as a child may sleep, or wait for approval, for days."""
    tx.commands.append(_child(tx, call))
    delay = min(_FIRST_REMINDER_MS << min(call.reminders, 20), _LAST_REMINDER_MS)
    tx.set_timer(delay, "child", call.id)
    call.reminders += 1


def on_child_ended(tx: Transition, ended: ChildEnded) -> None:
    run, handover = tx.run, ended.handover
    call = run.calls.get(ended.call)
    if call is None or call.status is not Status.RUNNING or call.child != ended.child:
        return
    run.model_calls += ended.usage.model_calls
    run.prompt_tokens += ended.usage.prompt_tokens
    run.completion_tokens += ended.usage.completion_tokens
    masking.keep(run, handover.secrets or ())
    tx.spend(len(to_json([ended.answer, *(old.output for old in handover.undoable)])))
    run.changes += handover.changes
    call.standing = handover.changes
    tx.extend(handover.paused_ms)
    for index, old in enumerate(handover.undoable):
        made = CallState(f"{call.id}.made.{index}", old.tool, old.args, call.number)
        masking.learn(tx, made)
        made.status, made.output, made.within = Status.SUCCESS, old.output, call.id
        run.calls[made.id] = made
        run.undoable.append(made.id)

    if handover.in_doubt:
        _end(tx, call, Status.UNKNOWN, f"see run {ended.child}: {ended.error}")
    elif ended.status is Status.SUCCESS:
        call.output = ended.answer
        _end(tx, call, Status.SUCCESS, None)
    else:
        call.applied = handover.changes > 0  # So neither a replan nor a rerun repeats them.
        if call.revoking is not None and ended.status is Status.CANCELLED and not call.applied:
            _end(tx, call, Status.CANCELLED, call.revoking)
        else:
            _end(tx, call, Status.FAILED, ended.error)


def _end(tx: Transition, call: CallState, status: Status, error: str | None) -> None:
    if call.child is None:
        tx.run.open_sleeps -= 1
        tx.unpause()
    else:
        tx.run.open_children -= 1
    calls.end(tx, call, status, error)


def _depth(tx: Transition) -> int:
    return tx.run.parent.depth + 1 if tx.run.parent else 1


def _child(tx: Transition, call: CallState) -> StartChild:
    run = tx.run
    assert call.child is not None
    submit = Submit(
        request_id=call.child,
        tenant=run.tenant,
        parent=Parent(request_id=run.request_id, call=call.id, depth=_depth(tx)),
        context=run.context,
        secrets=list(run.secrets) or None,
        traceparent=run.traceparent,
        pin=run.catalog,
        limits=_limits(tx, call),
        **_request(call),
    )
    return StartChild(
        submit, Cancel(request_id=call.child, tenant=run.tenant) if call.revoking else None
    )


def _request(call: CallState) -> dict[str, Any]:
    args = call.args
    if call.tool == AGENT:
        return {"agent": args["name"], "intent": args["intent"]}
    if call.tool not in (ASK, PLAN):
        return {"agent": call.tool, "intent": args}
    brief = RequestOptions(
        instructions=args.get("instructions"),
        tools=args.get("tools", []),
        output_schema=args.get("schema"),
    )
    # With a plan already given, the model only answers.
    return {"question": args["question"], "plan": "" if call.tool == ASK else None, "brief": brief}


def _limits(tx: Transition, call: CallState) -> dict[str, int]:
    """The parent's, with the time that it has left."""
    run, limits = tx.run, tx.limits
    left = run.deadline - (run.paused_at or run.now)
    chosen = run.limits | {"business_timeout_ms": max(left, 1)}
    if limits.deadline_ms is not None:
        chosen["deadline_ms"] = max(limits.deadline_ms - limits.business_timeout_ms + left, 1)
    if call.tool == ASK:
        chosen["max_replans"] = 0
    return chosen
