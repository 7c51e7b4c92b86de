"""A run's requests to the model: for a plan, a repair, the answer, or a further plan."""

from typing import Literal

from parl_core.machine import graph, reuse, rollback
from parl_core.machine.report import report_steps
from parl_core.machine.state import Phase, Stream
from parl_core.machine.transition import Transition
from parl_core.plan import render
from parl_schemas.messages import PlanRequest, Rejected


def ask(tx: Transition, attempt: int = 1) -> None:
    """For what the run's phase needs. A planner drops the run's earlier request."""
    run, silence = tx.run, tx.limits.plan_silence_ms
    kind: Literal["plan", "repair", "join", "replan"]
    if run.phase is Phase.JOINING:
        kind = "join"
    else:
        kind = "repair" if run.rejected else "replan" if run.replans else "plan"
    run.stream = Stream(run.stream.round + 1, attempt, silent_at=run.now + silence)
    run.stream.joining = kind == "join"
    undo: Literal["next", "done"] | None = "done" if run.explains else None
    if kind == "join" and run.undoable and rollback.failed_changes(tx):
        undo, run.stream.draft = "next", True
    tx.commands.append(
        PlanRequest(
            request_id=run.request_id,
            tenant=run.tenant,
            round=run.stream.round,
            kind=kind,
            question=run.question or "",
            brief=run.brief,
            catalog=run.catalog,
            steps=report_steps(run, tx.catalog),
            may_replan=may_replan(tx),
            undo=undo,
            shares_values=run.shares_values,
            reason=run.reason,
            rejected=run.rejected,
            traceparent=run.traceparent,
            heartbeat_ms=max(silence // 4, 1),
        )
    )


def may_replan(tx: Transition) -> bool:
    run = tx.run
    return run.replans < tx.limits.max_replans and not run.shed and run.verdict is None


def ask_joiner(tx: Transition) -> None:
    run = tx.run
    run.phase, run.repairs, run.reason = Phase.JOINING, 0, None
    ask(tx)


def stop(tx: Transition) -> None:
    """The run is over, so the model's tokens would only cost money."""
    run, stream = tx.run, tx.run.stream
    if stream.silent_at is not None:
        stream.silent_at = None
        tx.commands.append(
            PlanRequest(
                request_id=run.request_id,
                tenant=run.tenant,
                round=stream.round + 1,
                kind="stop",
                catalog=run.catalog,
            )
        )


def reject(tx: Transition, text: str, problems: list[str]) -> None:
    """Give the model its plan or its answer back to correct, or else fail the run."""
    run = tx.run
    if not run.question or run.repairs >= tx.limits.max_repairs:
        tries = f" (after {run.repairs} repairs)" if run.repairs else ""
        tx.fail(problems[0] + tries)
        return
    run.repairs += 1
    run.rejected = Rejected(text=text, problems=problems)
    forget(tx, problems[0])
    tx.add_note(f"sent back to the model: {problems[0]}", keep=True)
    ask(tx)


def replan(tx: Transition, reason: str | None) -> None:
    """The joiner wants more calls. The rest of its stream is a plan that follows this one."""
    run, limit = tx.run, tx.limits.max_replans
    if run.replans >= limit or run.verdict is not None:
        why = f": {reason}" if reason else ""
        tx.fail(f"the model still wanted more calls after {limit} replans (max_replans){why}")
        return
    assert run.parser is not None
    if run.answer_text:
        forget(tx, "the model went on to make more calls")
    run.replans += 1
    run.phase, run.reason, run.rejected, run.repairs = Phase.PLANNING, reason, None, 0
    run.parser = run.parser.continued(run.rules)
    run.earlier_plan = render(step.plan for step in run.steps.values())
    run.plan, run.end = [], None
    run.first_id, run.earlier_size, run.kept_notes = run.parser.next_id, run.size, len(run.notes)
    run.plan_starts.append(run.first_id)
    reuse.offer_earlier(tx)
    tx.note("replan", reason)


def forget(tx: Transition, cause: str) -> None:
    """Whatever the present stream has said."""
    run = tx.run
    run.answer_text = []
    if run.phase is Phase.JOINING:
        run.errors = []
        tx.note("restart", [cause, []])
        return
    assert run.parser is not None
    run.parser, run.plan = run.parser.restarted(run.rules), []
    withdraw_steps(tx, cause)


def withdraw_steps(tx: Transition, cause: str) -> None:
    run = tx.run
    tx.note("restart", [cause, graph.discard(tx)])
    run.end, run.errors = None, []
    del run.notes[run.kept_notes :]
    if run.replans:
        reuse.offer_earlier(tx)
