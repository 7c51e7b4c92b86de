"""How a run ends: its answer or, after a failure, taking back and undoing what it started."""

from parl_core.machine import (
    agents,
    answers,
    calls,
    graph,
    inner,
    masking,
    model_requests,
    rollback,
)
from parl_core.machine.state import CallState, Phase, Step
from parl_core.machine.transition import Transition
from parl_core.machine.values import BadExpression, Missing, Scope, pick
from parl_schemas.messages import Call
from parl_schemas.outcomes import Status


def advance(tx: Transition) -> None:
    run = tx.run
    if run.verdict is None:
        if run.phase is not Phase.RUNNING or run.open_steps or run.open_writes:
            return
        (_conclude if run.agent is None else agents.conclude)(tx)
        if run.verdict is None:
            return
    if run.explains and run.phase is Phase.JOINING and run.stream.silent_at is not None:
        return
    if run.phase is not Phase.CLOSING:
        _close(tx)
    if run.open_writes:
        return
    if run.verdict is not Status.SUCCESS and not run.answer_missing and _undo_next(tx):
        return
    if run.explains:
        model_requests.ask_joiner(tx)
        return
    if run.draft_answer is not None and run.answer is None:
        _fall_back_on_draft(tx)
    masking.release_log(tx)
    if run.spent_bytes > tx.limits.max_run_bytes:
        _drop_large_reads(tx)
    run.phase = Phase.DONE
    tx.note("end", run.verdict.value)


def _conclude(tx: Transition) -> None:
    """Every step has ended."""
    run = tx.run
    value = run.end and run.end.value
    if value is None and run.question:
        _ask_for_answer(tx)
        return
    if value is None and not run.steps:
        tx.fail("the plan has no steps; write one such as: 1. tool(name=value)")
        return
    scope = Scope(tx, skipped_is_null=True)
    try:
        answer = scope.build(value or ["ref", next(reversed(run.steps)), []])
    except (Missing, BadExpression) as error:
        if run.question and run.verdict is None:
            _ask_for_answer(tx)
        elif isinstance(error, Missing):
            _blame(tx, run.steps[error.source.cause or error.source.plan.id])
        else:
            tx.fail(f"line {run.end and run.end.line}: finish: {error}")
        return
    if run.question and rollback.failed_changes(tx):  # Only now: `finish` may take a default.
        _ask_for_answer(tx)
        return
    if not run.question:
        for step in run.steps.values():
            if step.status is Status.FAILED and not step.tolerated:
                _blame(tx, step)
                return
    schema = run.output_schema
    if schema is not None and (problems := answers.problems(answer, schema)):
        if run.question:
            model_requests.ask_joiner(tx)
        else:
            tx.fail(problems[0])
        return
    run.answer = answer
    if value is not None:
        masking.note_answer(tx)
    tx.decide(Status.SUCCESS)


def _ask_for_answer(tx: Transition) -> None:
    """While the model may replan, it could yet make a failed change good."""
    if (
        tx.run.undoable
        and not model_requests.may_replan(tx)
        and (failed := rollback.failed_changes(tx))
    ):
        rollback.fail(tx, failed[0])
    else:
        model_requests.ask_joiner(tx)


def _blame(tx: Transition, step: Step) -> None:
    tx.fail(rollback.blame(step))


def _fall_back_on_draft(tx: Transition) -> None:
    """The model wrote it knowing what would be undone, so it holds if all of that was."""
    run = tx.run
    undos = (call for call in run.calls.values() if call.undoes is not None)
    if all(undo.status is Status.SUCCESS or undo.applied for undo in undos):
        if run.answer_text:
            tx.note("restart", ["the model's answer broke off", []])
        run.answer = run.draft_answer
        masking.note_answer(tx)


def _judge_failure(tx: Transition) -> None:
    """The run has failed while only the model was left to be heard."""
    run = tx.run
    if failed := rollback.failed_changes(tx):
        if not (run.error or "").startswith(cause := rollback.blame(failed[0])):
            run.error = f"{cause}; {run.error}"
    elif not any(call.status is Status.UNKNOWN for call in run.calls.values()):
        run.answer_missing = True
        if run.phase is Phase.PLANNING:  # A rerun is given the plans that were run.
            model_requests.forget(tx, "the run ended")
        if run.changes:
            run.error = (
                f"{run.error}; the work stands, and only the answer is missing; a rerun asks again"
            )


def _close(tx: Transition) -> None:
    run = tx.run
    is_first = not any(call.undoes for call in run.calls.values()) if run.question else False
    if is_first and run.verdict is Status.FAILED and rollback.waits_for_model(tx):
        _judge_failure(tx)
    run.phase = Phase.CLOSING
    model_requests.stop(tx)
    agents.dismiss(tx)
    reason = "the run was cancelled" if run.verdict is Status.CANCELLED else "the run ended"
    for id in (*run.waiting.values(), *run.held):
        graph.refuse(tx, run.steps[id], reason, Status.CANCELLED)
    run.held = []
    if run.open_calls:
        for call in run.calls.values():
            if call.status is Status.RUNNING:
                inner.stop(tx, call, reason)
    if run.spent_bytes > tx.limits.max_run_bytes:  # They are what would fill an executor.
        tx.commands = [c for c in tx.commands if type(c) is not Call or c.ledgered]
    graph.advance(tx)


def _drop_large_reads(tx: Transition) -> None:
    """The outcome of a run that grew too large is not to be as large."""
    run, room = tx.run, tx.limits.max_run_bytes // 16
    for call in run.calls.values():
        if call.size and not calls.is_ledgered(tx, call) and (room := room - call.size) < 0:
            call.output, call.error = None, "its result is not kept (max_run_bytes)"
            if call.step is not None:
                run.steps[call.step].items, run.steps[call.step].error = None, call.error


def _undo_next(tx: Transition) -> bool:
    """Undo one call at a time, the last to complete first. True while one is under way."""
    run = tx.run
    while run.undoable:
        done = run.calls[run.undoable[-1]]
        undo = run.calls.get(f"{done.id}.undo")
        if undo is None:
            profile = tx.catalog.tools[done.server].profile
            assert profile.undo is not None
            args = {"args": done.args, "output": done.output}
            undo = CallState(f"{done.id}.undo", profile.undo, args, done.number, undoes=done.id)
            run.calls[undo.id] = undo
            try:
                if profile.undo_args is not None:
                    undo.args = {name: pick(args, path) for name, path in profile.undo_args.items()}
            except BadExpression as error:
                undo.status, undo.error = Status.FAILED, f"undo_args: {error}"
            else:
                calls.start(tx, undo)
                return True
        run.undoable.pop()
        _record_undo(tx, done, undo)
    return False


def _record_undo(tx: Transition, done: CallState, undo: CallState) -> None:
    run = tx.run
    if undo.status is Status.SUCCESS or undo.applied:  # Nothing needs an undo's output.
        done.status = Status.UNDONE
    else:
        in_doubt = undo.status is Status.UNKNOWN
        what = "may or may not have been undone" if in_doubt else "could not be undone"
        done.error = f"it {what}: {undo.tool}: {undo.error}"
        if in_doubt:
            done.status = Status.UNKNOWN
    _show_undo(tx, done)
    if done.within is not None and done.status is Status.UNDONE:
        tx.remark(f"step {done.number}: its call to {done.tool} was undone")
        done = run.calls[done.within]
        done.standing -= 1
        # Until then its answer is no longer true, and yet a rerun must not make its calls again.
        done.applied = done.standing > 0
        if not done.standing:
            done.status = Status.UNDONE
            _show_undo(tx, done)
    if done.status is Status.UNDONE:
        for copy in filter(None, map(run.calls.get, done.copies)):
            copy.status = Status.UNDONE
            _show_undo(tx, copy)


def _show_undo(tx: Transition, done: CallState) -> None:
    if done.step is None:
        return
    step = tx.run.steps[done.step]
    if done.status is not Status.UNDONE:
        step.error = done.error
        status = Status.UNKNOWN if done.status is Status.UNKNOWN else step.status
        tx.mark(step, status, done.tries, done.error)
        return
    step.undone += 1
    if step.undone == len(step.calls):
        tx.mark(step, Status.UNDONE, done.tries)
