"""A call of an agent, or a question for the model, made as a run of its own.

The child's name comes from the call, so it runs once however often it is submitted.
"""

from typing import Any

from pydantic_core import to_json

from parl_core.machine import calls, deadlines, doubt, masking, threads, usage
from parl_core.machine.call_state import CallState
from parl_core.machine.commands import StartChild
from parl_core.machine.kinds.built_in import BuiltInKind
from parl_core.machine.state import Run
from parl_core.machine.transition import Transition
from parl_schemas.built_ins import AGENT, ASK, PLAN
from parl_schemas.outcomes import ErrorCode, Parent, Status, StepOutcome
from parl_schemas.records import Cancel, ChildEnded, RequestOptions, Submit, TokensUsed
from parl_schemas.values import digest

_FIRST_REMINDER_MS = 10_000
_LAST_REMINDER_MS = 3_600_000


class ChildRun(BuiltInKind):
    name = "child"
    is_child_run = True

    def make(self, tx: Transition, call: CallState, args: dict[str, Any]) -> None:
        run = tx.run
        if _depth(run) > (limit := tx.limits.max_agent_depth):
            error = f"runs are inside one another more than {limit} deep (max_agent_depth)"
            self.end(tx, call, Status.FAILED, error)
        else:
            call.child_id = f"{run.request_id[:40]}.{digest([run.key, run.created_at, call.id])}"
            self.on_timer(tx, call)

    def on_timer(self, tx: Transition, call: CallState) -> None:
        """Submits the child again, in case a message was lost. The intervals grow, as a child
        may sleep, or wait for approval, for days."""
        _submit(tx, call)
        delay_ms = min(_FIRST_REMINDER_MS << min(call.reminders, 20), _LAST_REMINDER_MS)
        self.set_timer(tx, call, delay_ms)
        call.reminders += 1

    def stop(self, tx: Transition, call: CallState, reason: str) -> None:
        """A child that may write ends only when it has settled its writes."""
        if call.revoke_reason is None:
            call.revoke_reason = reason
            _submit(tx, call)
        if not calls.is_ledgered(tx, call):
            self.end(tx, call, Status.CANCELLED, reason)

    def restore(self, tx: Transition, call: CallState) -> None:
        _submit(tx, call)

    def describe(self, call: CallState, shown: StepOutcome) -> None:
        shown.run = call.child_id


CHILD_RUN = ChildRun()


def cancel_again(tx: Transition) -> None:
    """The run had failed, and is now cancelled too, which ends its children's waits."""
    for call in calls.running(tx.run) if tx.run.calls.running_children else ():
        if call.child_id is not None and call.revoke_reason is not None:
            _submit(tx, call)


def on_child_ended(tx: Transition, ended: ChildEnded) -> None:
    call, handover = tx.run.calls.by_id.get(ended.call), ended.handover
    if call is None or call.child_id != ended.child:
        return
    if not call.is_child_counted:  # Even if the run has given up on it.
        usage.count_child(tx, call, ended.usage)
    if call.status is not Status.RUNNING:
        return
    _take_over(tx, call, ended)
    if ended.status is Status.CANCELLED and call.revoke_reason is None:
        threads.on_child_cancelled(tx.run)
    if ended.error_code == ErrorCode.OUT_OF_TOKENS:
        usage.fail_for_tokens(tx.run)
    if handover.in_doubt:
        CHILD_RUN.end(tx, call, Status.UNKNOWN, f"see run {ended.child}: {ended.error}")
    elif ended.status is Status.SUCCESS:
        call.output = ended.answer
        CHILD_RUN.end(tx, call, Status.SUCCESS)
    else:
        call.applied = handover.changes > 0  # So neither a replan nor a rerun repeats its writes.
        if call.revoke_reason is not None and ended.status is Status.CANCELLED and not call.applied:
            CHILD_RUN.end(tx, call, Status.CANCELLED, call.revoke_reason)
        else:
            CHILD_RUN.end(tx, call, Status.FAILED, ended.error)


def on_tokens_used(tx: Transition, used: TokensUsed) -> None:
    run, call = tx.run, tx.run.calls.by_id.get(used.call)
    if call is None or call.is_child_counted or call.child_id != used.child:
        return
    usage.count_child_tokens(run, call, max(used.tokens, call.child_tokens))
    usage.report_tokens(tx)
    if run.usage.tokens > (run.request.max_tokens or 0):
        usage.fail_for_tokens(run)


def _take_over(tx: Transition, call: CallState, ended: ChildEnded) -> None:
    """The child's secrets, pauses and writes. The parent may have to undo some of those."""
    run, handover = tx.run, ended.handover
    masking.add_secrets(run, handover.secrets or ())
    writes = [*handover.undoable, *(handover.other_writes or ())]
    usage.spend(tx, len(to_json([ended.answer, *(old.output for old in writes)])))
    deadlines.add_pause(run, handover.paused_ms)
    ids = [f"{call.id}.made.{index}" for index in range(len(writes))]
    for id, old in zip(ids, writes, strict=True):
        made = CallState(id, old.tool, old.args, call.step_number, status=Status.SUCCESS)
        made.output, made.made_for = old.output, call.id
        masking.learn_from_call(tx, calls.add(run, made))
    calls.count_writes(run, handover.changes, ids[: len(handover.undoable)])
    call.child_writes_standing = handover.changes


def _depth(run: Run) -> int:
    return run.request.parent.depth + 1 if run.request.parent else 1


def _submit(tx: Transition, call: CallState) -> None:
    run = tx.run
    assert call.child_id is not None
    submit = Submit(
        request_id=call.child_id,
        tenant=run.tenant,
        parent=Parent(request_id=run.request_id, call=call.id, depth=_depth(run), turn=run.turn),
        thread=run.request.thread,
        context=run.request.context,
        secrets=list(run.secrets.values) or None,
        traceparent=run.request.traceparent,
        pin=run.catalog,
        limits=_limits(tx, call),
        **_request(run, call),
    )
    cancel = Cancel(request_id=call.child_id, tenant=run.tenant) if call.revoke_reason else None
    if cancel is not None and not doubt.is_unwanted(run, call):
        cancel.parent_failed = True
    tx.commands.append(StartChild(submit, cancel))


def _request(run: Run, call: CallState) -> dict[str, Any]:
    """The child has the parent's model, and what is left of its tokens."""
    args, own = call.args, run.request.options or RequestOptions()
    options = RequestOptions(model=own.model, max_tokens=usage.tokens_left(run))
    if call.tool not in (ASK, PLAN):
        name, intent = (args["name"], args["intent"]) if call.tool == AGENT else (call.tool, args)
        brief = None if options == RequestOptions() else options
        return {"agent": name, "intent": intent, "brief": brief}
    options.instructions, options.output_schema = args.get("instructions"), args.get("schema")
    options.tools = args.get("tools", [])
    plan = "" if call.tool == ASK else None  # With a plan already given, the model only answers.
    return {"question": args["question"], "plan": plan, "brief": options}


def _limits(tx: Transition, call: CallState) -> dict[str, int]:
    """The parent's limits, with the time that the parent has left."""
    limits, left = tx.limits, deadlines.time_left(tx.run)
    chosen = (tx.run.request.limits or {}) | {"business_timeout_ms": max(left, 1)}
    if limits.deadline_ms is not None:
        chosen["deadline_ms"] = max(limits.deadline_ms - limits.business_timeout_ms + left, 1)
    if call.tool == ASK:
        chosen["max_replans"] = 0
    return chosen
