"""A run's exchange with the planner: its requests, and the streams of tokens that answer them.

A stream is a plan, which goes to `planning`, or the answer. A plan that a client streams arrives in
the same way, but nobody can ask a client to repair it or to begin again.
"""

from collections.abc import Container, Sequence
from typing import Literal

from parl_core.machine import answers, events, planning, reuse, usage, verdict
from parl_core.machine.failed_writes import failed_writes
from parl_core.machine.report import report_steps, report_unmatched
from parl_core.machine.state import Phase, Run, Stream
from parl_core.machine.transition import Transition
from parl_schemas.messages import PlanRequest, ProgramResult, Rejected
from parl_schemas.outcomes import ErrorCode, Usage
from parl_schemas.records import Submit, Tokens
from parl_schemas.streams import tokens_in

_GAP = "a piece of the stream is missing"
_CUT = "the plan was cut off at the model's token limit; shorten it, or raise model_max_tokens"


def begin(tx: Transition, submit: Submit) -> None:
    if submit.code is not None:
        planning.begin_program(tx)
    if submit.plan is not None and submit.params and not submit.question:
        planning.read_with_params(tx, submit.plan)
        _end_plan(tx)
    elif (text := submit.plan if submit.code is None else submit.code) is not None:
        if _read_plan(tx, text):
            _end_plan(tx)
    elif not submit.streamed:
        _ask(tx)


def ask_for_answer(tx: Transition) -> None:
    tx.set_phase(Phase.JOINING)
    tx.run.planner.repairs, tx.run.planner.replan_reason = 0, None
    _ask(tx)


def _ask(tx: Transition, attempt: int = 1) -> None:
    """For what the run's phase needs. A planner drops the run's earlier request."""
    run, planner, silence_ms = tx.run, tx.run.planner, tx.limits.plan_silence_ms
    kind: Literal["plan", "repair", "join", "replan"]
    if run.phase is Phase.JOINING:
        kind = "join"
    else:
        kind = "repair" if planner.rejected else "replan" if planner.replans else "plan"
    stream = planner.stream = Stream(planner.stream.round + 1, attempt)
    stream.silent_at, stream.asked_for_answer = run.now + silence_ms, kind == "join"
    undo: Literal["next", "done"] | None = "done" if run.verdict.needs_explanation else None
    if kind == "join" and run.calls.undoable and failed_writes(tx):
        undo, stream.is_draft = "next", True
    tx.commands.append(
        PlanRequest(
            request_id=run.request_id,
            tenant=run.tenant,
            round=stream.round,
            kind=kind,
            question=run.request.question or "",
            brief=run.request.options,
            catalog=run.catalog,
            steps=report_steps(run, tx.catalog),
            may_replan=may_replan(tx),
            undo=undo,
            shares_values=run.usage.shares_values,
            reason=planner.replan_reason,
            rejected=planner.rejected,
            made=report_unmatched(run, tx.catalog)
            if run.plan.programs and kind != "join"
            else None,
            program=_program_result(run),
            traceparent=run.request.traceparent,
            thread=run.request.thread,
            turn=run.turn,
            tokens_left=usage.tokens_left(run),
            heartbeat_ms=max(silence_ms // 4, 1),
        )
    )


def _program_result(run: Run) -> ProgramResult | None:
    if run.agent is None or run.agent.program is None:
        return None
    printed, value = run.agent.program.printed, run.agent.output
    if not printed and value is None:
        return None
    return ProgramResult(printed=run.plan.earlier_output + printed, value=value)


def may_replan(tx: Transition) -> bool:
    run = tx.run
    has_time = not run.deadlines.skipped_for_deadline and run.verdict.status is None
    return has_time and run.planner.replans < tx.limits.max_replans


def stop(tx: Transition) -> None:
    """The run is over, so the model's tokens would only cost money."""
    run, stream = tx.run, tx.run.planner.stream
    if stream.silent_at is not None:
        stream.silent_at = None
        if run.request.max_tokens is not None:  # The planner has counted only the prompt so far.
            pieces = run.planner.answer_pieces if run.phase is Phase.JOINING else run.plan.pieces
            usage.count_model(run, tokens=Usage(0, 0, tokens_in(len("".join(pieces).encode()))))
        tx.commands.append(
            PlanRequest(
                request_id=run.request_id,
                tenant=run.tenant,
                round=stream.round + 1,
                kind="stop",
                catalog=run.catalog,
            )
        )


def restore(tx: Transition) -> None:
    """The stream died with its process, which does not count as the model's failure."""
    if _is_reading(tx.run) and tx.run.planner.stream.round:
        discard_stream(tx, "the run was resumed")
        _ask(tx, tx.run.planner.stream.attempt)


def _is_reading(run: Run) -> bool:
    is_open = run.verdict.status is None or run.verdict.needs_explanation
    return is_open and run.phase in (Phase.PLANNING, Phase.JOINING)


def on_tokens(tx: Transition, tokens: Tokens) -> None:
    run, stream = tx.run, tx.run.planner.stream
    if not _is_next(tx, tokens):
        return
    stream.next_seq += 1
    if stream.round:
        stream.silent_at = run.now + tx.limits.plan_silence_ms
    if tokens.usage is not None:
        usage.count_model(run, tokens=tokens.usage)
        usage.report_tokens(tx)
    if tokens.switch is not None:
        _switch(tx, tokens)
    if tokens.note is not None:
        events.add_note_once(run, tokens.note, keep=True)
    if not _is_reading(run):
        return
    is_program = tokens.language and run.phase is Phase.PLANNING and not run.plan.pieces
    if is_program and run.agent is None and (tokens.text or tokens.end):
        planning.begin_program(tx)
    if run.phase is Phase.JOINING:
        if not _read_answer(tx, tokens):
            return
    elif tokens.text and not _read_plan(tx, tokens.text):
        return
    elif tokens.fault:
        planning.add_error(run, tokens.fault)
    if tokens.end is not None:
        _end_stream(tx, tokens)


def _is_next(tx: Transition, tokens: Tokens) -> bool:
    """Whether these tokens continue the current stream. Of two that answer one request, the
    first to be logged is the current one."""
    run, stream = tx.run, tx.run.planner.stream
    if not _is_reading(run) or tokens.round != stream.round:
        return False
    if stream.id is None:
        stream.id = tokens.stream
        was_never_asked = tokens.out_of_tokens and tokens.usage is None
        usage.count_model(run, calls=int(stream.round > 0 and not was_never_asked))
    elif stream.id != tokens.stream:
        if stream.round or tokens.stream in stream.earlier_ids:
            return False
        if tokens.seq:
            _on_broken(tx, _GAP)
            return False
        discard_stream(tx, "the client began the plan again")  # By submitting again.
        stream.earlier_ids += (stream.id,)
        stream.id, stream.next_seq = tokens.stream, 0
    if tokens.seq > stream.next_seq:
        _on_broken(tx, _GAP)
    return tokens.seq == stream.next_seq


def _switch(tx: Transition, tokens: Tokens) -> None:
    run, planner, plan = tx.run, tx.run.planner, tx.run.plan
    if run.phase is Phase.JOINING:
        if tokens.switch == "plan":
            _replan(tx, tokens.reason)
        elif planner.answer_pieces:
            discard_stream(tx, "the text so far was the model's reasoning")
    elif tokens.switch == "answer" and run.request.question and not (plan.pieces or plan.errors):
        tx.set_phase(Phase.JOINING)
        planner.repairs, planner.rejected = 0, None


def _replan(tx: Transition, reason: str | None) -> None:
    """The model wants more calls. The rest of its stream is a plan that follows the last."""
    run, planner, limit = tx.run, tx.run.planner, tx.limits.max_replans
    if planner.replans >= limit or run.verdict.status is not None:
        error = f"the model still wanted more calls after {limit} replans (max_replans)"
        verdict.fail(run, ErrorCode.TOO_MANY_REPLANS, f"{error}: {reason}" if reason else error)
        return
    if planner.answer_pieces:
        discard_stream(tx, "the model went on to make more calls")
    planner.replans += 1
    planner.replan_reason, planner.rejected, planner.repairs = reason, None, 0
    planning.begin_replan(tx)
    events.add(run, "replan", reason)


def _end_stream(tx: Transition, tokens: Tokens) -> None:
    run = tx.run
    run.planner.stream.silent_at = None
    most = run.request.max_tokens
    is_past_budget = most is not None and run.usage.tokens > most and run.phase is Phase.PLANNING
    if tokens.out_of_tokens or is_past_budget:  # An answer that is whole has been paid for.
        usage.fail_for_tokens(run)
    elif tokens.end == "broken":
        _on_broken(tx, tokens.error or "the stream broke")
    elif tokens.end == "error":
        _give_up(run, tokens.error or "the planner failed")
    elif run.phase is Phase.JOINING:
        _end_answer(tx, cut=tokens.end == "length")
    elif tokens.end == "length" and (run.plan.end is None or run.rules > 1):
        # The last line is left unread: it may look whole, and lack its `after`. Even a plan with
        # an ending may be a draft, in reasoning whose end was still to come.
        reject(tx, "".join(run.plan.pieces), [*run.plan.errors, _CUT])
    else:
        _end_plan(tx)


def on_silence(tx: Transition) -> None:
    if not _is_reading(tx.run):
        return
    if tx.run.planner.stream.id is None:
        _on_broken(tx, "no planner answered; start one with `parl serve planner`")
    else:
        _on_broken(tx, "the planner went silent")


def _on_broken(tx: Transition, cause: str) -> None:
    stream = tx.run.planner.stream
    if not stream.round:
        verdict.fail(tx.run, ErrorCode.STREAM_BROKEN, f"the plan's stream broke: {cause}")
    elif stream.attempt >= tx.limits.plan_attempts:
        _give_up(tx.run, f"{cause} (after {stream.attempt} attempts)")
    else:
        discard_stream(tx, cause)
        _ask(tx, stream.attempt + 1)


def _give_up(run: Run, cause: str) -> None:
    if (rejected := run.planner.rejected) is not None:
        cause = f"{rejected.problems[0]}; it could not be repaired: {cause}"
    verdict.fail(run, ErrorCode.MODEL_FAILED, cause)


def may_repair(tx: Transition) -> bool:
    return bool(tx.run.request.question) and tx.run.planner.repairs < tx.limits.max_repairs


def reject(tx: Transition, text: str, problems: Sequence[str], redo: Container[str] = ()) -> None:
    """Gives the model its plan or its answer back to correct, or else fails the run. The calls with
    the ids in `redo` are not kept for the next plan."""
    run, planner = tx.run, tx.run.planner
    if not may_repair(tx):
        code = ErrorCode.BAD_ANSWER if run.phase is Phase.JOINING else ErrorCode.BAD_PLAN
        tries = f" (after {planner.repairs} repairs)" if planner.repairs else ""
        verdict.fail(run, code, problems[0] + tries)
        return
    planner.repairs += 1
    planner.rejected = Rejected(text=text, problems=list(problems))
    if run.phase is Phase.RUNNING:
        tx.set_phase(Phase.PLANNING)
    discard_stream(tx, problems[0])
    if redo:
        reuse.remove_unmatched(tx, redo)
    events.add_note(run, f"sent back to the model: {problems[0]}", keep=True)
    _ask(tx)


def discard_stream(tx: Transition, cause: str) -> None:
    """Forgets whatever the current stream has said."""
    run = tx.run
    run.planner.answer_pieces = []
    if run.phase is Phase.JOINING:
        planning.clear_errors(run)
        events.add(run, "restart", [cause, []])
    else:
        planning.restart(tx, cause)


def _read_plan(tx: Transition, text: str) -> bool:
    """False if there is no use in reading on."""
    run = tx.run
    planning.feed(tx, text)
    if run.verdict.status is None and planning.is_past_reading(run):
        reject(tx, "".join(run.plan.pieces), run.plan.errors)
        return False
    return run.verdict.status is None


def _end_plan(tx: Transition) -> None:
    """Errors wait until now, as the model may yet say that it was only thinking."""
    run, plan = tx.run, tx.run.plan
    planning.close(tx)
    if run.verdict.status is not None:
        return
    is_empty = run.graph.size == plan.earlier_size and not (plan.end and plan.end.value)
    is_empty &= run.agent is None or not plan.pieces[0].strip()
    if plan.errors:
        reject(tx, plan.pieces[0], plan.errors)
    elif is_empty and run.planner.stream.asked_for_answer:
        discard_stream(tx, "the joiner asked for a further plan, and wrote none")
        _ask(tx)
    else:
        run.planner.rejected = None
        planning.accept(tx)


def _read_answer(tx: Transition, tokens: Tokens) -> bool:
    """False if there is no use in reading on."""
    run, planner = tx.run, tx.run.planner
    if tokens.text:
        if not usage.spend(tx, len(tokens.text)):
            return False
        planner.answer_pieces.append(tokens.text)
    if tokens.fault and run.rules > 1:
        planning.add_error(run, tokens.fault)
    if planner.stream.is_draft:
        pass
    elif not run.secrets.values and tokens.text:
        events.add(run, "text", tokens.text)
    elif run.secrets.values and planner.answer_pieces and tokens.end is not None:
        events.add(run, "text", "".join(planner.answer_pieces))  # A secret may span two pieces.
    return True


def _end_answer(tx: Transition, cut: bool) -> None:
    run, planner = tx.run, tx.run.planner
    text, is_undecided = "".join(planner.answer_pieces).strip(), run.verdict.status is None
    if run.plan.errors and run.rules > 1 and is_undecided:
        reject(tx, text, run.plan.errors)
        return
    if not text:
        limit = ", within its token limit; raise model_max_tokens" if cut else ""
        verdict.fail(run, ErrorCode.BAD_ANSWER, f"the model gave an empty answer{limit}")
        return
    answer, problems = text, list[str]()
    if (schema := run.request.output_schema) is not None:
        answer, problems = answers.read(text, schema, tx.limits.max_result_bytes)
    if run.rules > 1 and is_undecided and not problems and isinstance(answer, str):
        problems = answers.unmade_calls(tx, answer, may_replan(tx))
    if problems:
        reject(tx, text, problems)
        return
    if cut:
        events.add_note(run, "the answer was cut off at the model's token limit", always=True)
    planner.answer_pieces, planner.rejected = [], None
    if is_undecided and (failed := failed_writes(tx)):
        verdict.fail_for_write(run, failed[0], draft_answer=answer)
        if run.verdict.needs_explanation:
            return
    verdict.answer(run, answer)
