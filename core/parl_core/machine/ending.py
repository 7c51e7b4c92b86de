"""How a run ends: with its answer or, after a failure, by taking back what it started."""

from parl_core.machine import (
    agent_turns,
    agents,
    answers,
    calls,
    events,
    graph,
    planner,
    programs,
    reuse,
    undo,
    usage,
    verdict,
)
from parl_core.machine.failed_writes import failed_writes
from parl_core.machine.kinds import kind_of
from parl_core.machine.state import Phase, Run
from parl_core.machine.transition import Transition
from parl_core.machine.values import BadExpression, Missing, Scope
from parl_schemas.messages import Call
from parl_schemas.outcomes import ErrorCode, Status


def advance(tx: Transition) -> None:
    run, decided = tx.run, tx.run.verdict
    if decided.status is None:
        if run.phase is not Phase.RUNNING or run.graph.open_steps or run.calls.running_writes:
            return
        if run.agent is None:
            _conclude(tx)
        elif run.agent.program is None:
            agents.conclude(tx)
        else:
            programs.conclude(tx, run.agent, run.agent.program)
        if decided.status is None:
            return
    is_answering = run.phase is Phase.JOINING and run.planner.stream.silent_at is not None
    if decided.needs_explanation and is_answering:
        return
    if run.phase is not Phase.CLOSING:
        _close(tx)
    elif run.calls.awaiting_person and decided.is_cancelled:
        _stop_calls(tx, "the run was cancelled")
    if run.calls.running_writes:
        return
    if decided.status is not Status.SUCCESS and not decided.answer_missing and undo.advance(tx):
        return
    if decided.needs_explanation:
        planner.ask_for_answer(tx)
        return
    if decided.draft_answer is not None and decided.answer is None:
        verdict.fall_back_on_draft(run)
    if run.agent is not None:
        agents.end(tx, run.agent)
    if usage.is_over_limit(tx):
        _drop_large_reads(tx)
    tx.set_phase(Phase.DONE)
    events.add(run, "end", decided.status.value)


def _conclude(tx: Transition) -> None:
    """Every step of the plan has ended."""
    run, steps, question = tx.run, tx.run.graph.steps, tx.run.request.question
    end = run.plan.end
    value = end and end.value
    if value is None and question:
        _ask_for_answer(tx)
        return
    if value is None and not steps:
        error = "the plan has no steps; write one such as: 1. tool(name=value)"
        verdict.fail(run, ErrorCode.BAD_PLAN, error)
        return
    try:
        answer = Scope(tx, skipped_is_null=True).build(value or ["ref", next(reversed(steps)), []])
    except (Missing, BadExpression) as error:
        if question and run.verdict.status is None:
            _ask_for_answer(tx)
        elif isinstance(error, Missing):
            verdict.fail_for_step(run, steps[error.source.root_failure or error.source.plan.id])
        else:
            verdict.fail(run, ErrorCode.BAD_PLAN, f"line {end and end.line}: finish: {error}")
        return
    if question and failed_writes(tx):  # Only now, since `finish` may have taken a default.
        _ask_for_answer(tx)
        return
    for step in () if question else steps.values():
        if step.status is Status.FAILED and not step.tolerated:
            verdict.fail_for_step(run, step)
            return
    schema = run.request.output_schema
    if schema is None or not (problems := answers.problems(answer, schema)):
        verdict.answer(run, answer)
        if value is not None:
            events.add_answer(run)
    elif question:
        planner.ask_for_answer(tx)
    else:
        verdict.fail(run, ErrorCode.BAD_ANSWER, problems[0])


def _ask_for_answer(tx: Transition) -> None:
    """While the model may replan, it could yet make a failed write good."""
    if tx.run.calls.undoable and not planner.may_replan(tx) and (failed := failed_writes(tx)):
        verdict.fail_for_write(tx.run, failed[0])
    else:
        planner.ask_for_answer(tx)


def _close(tx: Transition) -> None:
    """Stops all that the run has started."""
    run = tx.run
    if run.verdict.status is Status.FAILED and _waited_only_for_model(run):
        _judge_by_steps(tx)
    planner.stop(tx)
    tx.set_phase(Phase.CLOSING)
    if run.agent is not None:
        agent_turns.stop(tx, run.agent)
    reason = "the run was cancelled" if run.verdict.status is Status.CANCELLED else "the run ended"
    graph.cancel_unstarted(tx, reason)
    _stop_calls(tx, reason)


def _stop_calls(tx: Transition, reason: str) -> None:
    """A look-up goes on, as the run must know whether to undo its write."""
    for call in calls.running(tx.run) if tx.run.calls.running else ():
        if call.verifies is None:
            kind_of(tx.catalog, call.tool).stop(tx, call, reason)
    if usage.is_over_limit(tx):  # The reads that were about to go would fill an executor.
        tx.commands = [c for c in tx.commands if type(c) is not Call or c.ledgered or c.is_look_up]
    graph.advance(tx)


def _waited_only_for_model(run: Run) -> bool:
    """A plan has been run to its end, and neither a further plan nor an undo has begun."""
    if run.rules < 2 or not run.request.question or not run.graph.steps:
        return False
    if any(call.undoes for call in run.calls.by_id.values()):
        return False
    if run.plan.programs and (run.phase is Phase.RUNNING or _has_unmatched_write(run)):
        return False  # A program was stopped part way.
    return run.plan.earlier_size > 0 if run.phase is Phase.PLANNING else not run.graph.open_steps


def _has_unmatched_write(run: Run) -> bool:
    unmatched = map(run.calls.by_id.__getitem__, reuse.ids_in(run.reusable.unmatched_calls))
    return run.phase is Phase.PLANNING and any(call.ledgered for call in unmatched)


def _judge_by_steps(tx: Transition) -> None:
    """The run has failed while it waited for the model. It is undone only if a write failed."""
    run = tx.run
    if failed := failed_writes(tx):
        verdict.blame_first(run, failed[0])
    elif not any(call.status is Status.UNKNOWN for call in run.calls.by_id.values()):
        if run.phase is Phase.PLANNING:  # A rerun is given only the plans that were run.
            planner.discard_stream(tx, "the run ended")
        verdict.let_work_stand(run)


def _drop_large_reads(tx: Transition) -> None:
    """Keeps the outcome of a run that grew too large from being as large."""
    run, room = tx.run, tx.limits.max_run_bytes // 16
    for call in run.calls.by_id.values():
        is_read = call.output_bytes and not calls.is_ledgered(tx, call)
        if is_read and (room := room - call.output_bytes) < 0:
            call.output, call.error = None, "its result is not kept (max_run_bytes)"
            if call.step_id is not None:
                step = run.graph.steps[call.step_id]
                step.loop_output, step.error = None, call.error
