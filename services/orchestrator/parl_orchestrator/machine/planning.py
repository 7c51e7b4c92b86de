"""The streams that a run reads: its plan, from a client or a model, and the joiner's answer."""

from parl_orchestrator import plan as parser
from parl_orchestrator.machine import graph
from parl_orchestrator.machine.report import report_steps
from parl_orchestrator.machine.state import Phase, Stream
from parl_orchestrator.machine.turn import Turn
from parl_orchestrator.plan import ParserState, PlanEnd, PlanError, PlanStep
from parl_orchestrator.plan.model import PlanItem
from parl_schemas.messages import PlanRequest
from parl_schemas.outcomes import Status
from parl_schemas.records import Submit, Tokens

_MAX_NOTES = 20
_GAP = "a piece of the stream is missing"


def begin(turn: Turn, submit: Submit) -> None:
    turn.run.phase = Phase.PLANNING
    turn.run.parser = ParserState()
    if submit.plan is not None:
        _read(turn, submit.plan)
        _end_plan(turn)
    elif not submit.streamed:
        _ask(turn, attempt=1)


def ask_joiner(turn: Turn) -> None:
    turn.run.phase = Phase.JOINING
    _ask(turn, attempt=1)


def _ask(turn: Turn, attempt: int) -> None:
    run, silence = turn.run, turn.limits.plan_silence_ms
    run.stream = Stream(run.stream.round + 1, attempt, silent_at=run.now + silence)
    joining = run.phase is Phase.JOINING
    turn.commands.append(
        PlanRequest(
            request_id=run.request_id,
            tenant=run.tenant,
            round=run.stream.round,
            kind="join" if joining else "plan",
            question=run.question or "",
            catalog=run.catalog,
            steps=report_steps(run, turn.catalog) if joining else {},
            heartbeat_ms=max(silence // 4, 1),
        )
    )


def is_reading(turn: Turn) -> bool:
    return turn.run.verdict is None and turn.run.phase in (Phase.PLANNING, Phase.JOINING)


def on_tokens(turn: Turn, tokens: Tokens) -> None:
    run, stream = turn.run, turn.run.stream
    if not is_reading(turn) or tokens.round != stream.round:
        return
    if stream.id is None:
        stream.id = tokens.stream
        run.model_calls += stream.round > 0
    elif stream.id != tokens.stream:
        if stream.round or tokens.stream in stream.retired:
            return
        if tokens.seq:
            on_broken(turn, _GAP)
            return
        # Nobody can ask a client to start again; it does so by submitting again.
        _forget(turn, "the client began the plan again")
        stream.retired.append(stream.id)
        stream.id, stream.seq = tokens.stream, 0
    if tokens.seq < stream.seq:
        return
    if tokens.seq > stream.seq:
        on_broken(turn, _GAP)
        return

    stream.seq += 1
    if stream.round:
        stream.silent_at = run.now + turn.limits.plan_silence_ms
    if tokens.usage is not None:
        run.prompt_tokens += tokens.usage.prompt_tokens
        run.completion_tokens += tokens.usage.completion_tokens
    if tokens.text and run.phase is Phase.JOINING:
        run.answer_text.append(tokens.text)
        turn.note("text", tokens.text)
    elif tokens.text:
        _read(turn, tokens.text)

    if tokens.end is None or run.verdict is not None:
        return
    stream.silent_at = None
    if tokens.end == "broken":
        on_broken(turn, tokens.error or "the stream broke")
    elif tokens.end == "error":
        turn.fail(tokens.error or "the planner failed")
    elif run.phase is Phase.JOINING:
        _end_answer(turn, cut=tokens.end == "length")
    elif tokens.end == "length" and run.end is None:
        turn.fail("the plan was cut off at the model's token limit; raise model_max_tokens")
    else:
        _end_plan(turn)


def on_silence(turn: Turn) -> None:
    if turn.run.stream.id is None:
        on_broken(turn, "no planner answered; start one with `parl serve planner`")
    else:
        on_broken(turn, "the planner went silent")


def on_broken(turn: Turn, cause: str) -> None:
    stream = turn.run.stream
    if not stream.round:
        turn.fail(f"the plan's stream broke: {cause}")
    elif stream.attempt >= turn.limits.plan_attempts:
        turn.fail(f"{cause} (after {stream.attempt} attempts)")
    else:
        _forget(turn, cause)
        _ask(turn, stream.attempt + 1)


def ask_again(turn: Turn) -> None:
    """The stream died with its process, which says nothing against the model."""
    if is_reading(turn) and turn.run.stream.round:
        _forget(turn, "the run was resumed")
        _ask(turn, turn.run.stream.attempt)


def _forget(turn: Turn, cause: str) -> None:
    run = turn.run
    turn.note("restart", cause)
    run.answer_text = []
    if run.parser is not None:
        graph.discard(turn)
        run.parser = ParserState(next_id=run.parser.next_id)
        run.plan, run.notes, run.end = [], [], None


def _read(turn: Turn, text: str) -> None:
    assert turn.run.parser is not None
    turn.run.plan.append(text)
    _take(turn, parser.feed(turn.run.parser, text, turn.catalog.tools, turn.limits))


def _end_plan(turn: Turn) -> None:
    run = turn.run
    assert run.parser is not None
    _take(turn, parser.close(run.parser, turn.catalog.tools, turn.limits))
    run.parser, run.plan, run.phase = None, ["".join(run.plan)], Phase.RUNNING


def _take(turn: Turn, items: list[PlanItem]) -> None:
    run = turn.run
    for item in items:
        if run.verdict is not None:
            return
        if isinstance(item, PlanStep):
            graph.add(turn, item)
        elif isinstance(item, PlanEnd):
            run.end = item
        elif isinstance(item, PlanError):
            turn.fail(str(item))
        elif len(run.notes) < _MAX_NOTES:
            run.notes.append(f"line {item.line}: {item.text}")


def _end_answer(turn: Turn, cut: bool) -> None:
    run = turn.run
    run.answer, run.answer_text = "".join(run.answer_text).strip(), []
    if cut:
        run.notes.append("the answer was cut off at the model's token limit")
    if run.answer:
        turn.decide(Status.SUCCESS)
    else:
        run.answer = None
        turn.fail("the model gave an empty answer")
