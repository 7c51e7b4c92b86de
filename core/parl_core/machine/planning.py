"""The streams that a run reads: its plan, from a client or a model, and the joiner's answer."""

from collections.abc import Mapping

from parl_core import plan as parser
from parl_core.machine import answers, graph, model_requests, rollback
from parl_core.machine.state import Phase
from parl_core.machine.transition import Transition
from parl_core.model_text.call_markup import CODE
from parl_core.model_text.call_mentions import Mention, find_mentions, unmade
from parl_core.plan import ParserState, PlanDiscard, PlanEnd, PlanError, PlanItem, PlanStep
from parl_schemas.errors import suggest
from parl_schemas.outcomes import Status
from parl_schemas.records import RequestOptions, Submit, Tokens
from parl_schemas.tools import ToolSpec

_MAX_ERRORS = 5
_GAP = "a piece of the stream is missing"
_CUT = "the plan was cut off at the model's token limit; shorten it, or raise model_max_tokens"


def begin(tx: Transition, submit: Submit) -> None:
    tx.run.phase = Phase.PLANNING
    tx.run.parser = ParserState(rules=tx.run.rules)
    known = tx.catalog.tools_of(submit.tenant)
    for name in (submit.brief and submit.brief.tools) or ():
        if name not in known:
            tx.fail(f"tools: there is no tool named {name[:200]}{suggest(name[:200], known)}")
            return
    brief = submit.brief
    if known is not tx.catalog.tools and (brief is None or brief.tools is None):
        # The planner is shown only the brief's tools, and the parser knows no others.
        tx.run.brief = (brief or RequestOptions()).model_copy(update={"tools": sorted(known)})
    if submit.plan is not None:
        if _read(tx, submit.plan):
            _end_plan(tx)
    elif not submit.streamed:
        model_requests.ask(tx)


def is_reading(tx: Transition) -> bool:
    run = tx.run
    return (run.verdict is None or run.explains) and run.phase in (Phase.PLANNING, Phase.JOINING)


def on_tokens(tx: Transition, tokens: Tokens) -> None:
    run, stream = tx.run, tx.run.stream
    if not is_reading(tx) or tokens.round != stream.round:
        return
    if stream.id is None:
        stream.id = tokens.stream
        run.model_calls += stream.round > 0
    elif stream.id != tokens.stream:
        if stream.round or tokens.stream in stream.retired:
            return
        if tokens.seq:
            on_broken(tx, _GAP)
            return
        # Nobody can ask a client to start again; it does so by submitting again.
        model_requests.forget(tx, "the client began the plan again")
        stream.retired.append(stream.id)
        stream.id, stream.seq = tokens.stream, 0
    if tokens.seq < stream.seq:
        return
    if tokens.seq > stream.seq:
        on_broken(tx, _GAP)
        return

    stream.seq += 1
    if stream.round:
        stream.silent_at = run.now + tx.limits.plan_silence_ms
    if tokens.usage is not None:
        run.prompt_tokens += tokens.usage.prompt_tokens
        run.completion_tokens += tokens.usage.completion_tokens
    if tokens.switch is not None:
        _switch(tx, tokens)
    if tokens.note is not None:
        tx.remark(tokens.note, keep=True)
    if not is_reading(tx):
        return
    if run.phase is Phase.JOINING:
        if tokens.text:
            if not tx.spend(len(tokens.text)):
                return
            run.answer_text.append(tokens.text)
        if tokens.fault and run.rules > 1:
            _add_error(tx, tokens.fault)
        if stream.draft:
            pass
        elif not run.secrets and tokens.text:
            tx.note("text", tokens.text)
        elif run.secrets and run.answer_text and tokens.end is not None:
            tx.note("text", "".join(run.answer_text))  # A secret could straddle two pieces.
    elif tokens.text and not _read(tx, tokens.text):
        return
    elif tokens.fault:
        _add_error(tx, tokens.fault)
    if tokens.end is not None:
        _end_stream(tx, tokens)


def _switch(tx: Transition, tokens: Tokens) -> None:
    run = tx.run
    if run.phase is Phase.JOINING:
        if tokens.switch == "plan":
            model_requests.replan(tx, tokens.reason)
        elif run.answer_text:
            model_requests.forget(tx, "the text so far was the model's reasoning")
    elif tokens.switch == "answer" and run.question and not (run.plan or run.errors):
        run.phase, run.repairs, run.rejected = Phase.JOINING, 0, None


def _end_stream(tx: Transition, tokens: Tokens) -> None:
    run = tx.run
    run.stream.silent_at = None
    if tokens.end == "broken":
        on_broken(tx, tokens.error or "the stream broke")
    elif tokens.end == "error":
        _give_up(tx, tokens.error or "the planner failed")
    elif run.phase is Phase.JOINING:
        _end_answer(tx, cut=tokens.end == "length")
    elif tokens.end == "length" and (run.end is None or run.rules > 1):
        # The last line is left unread: it may look whole, and lack its `after`. Even a plan with
        # an ending may be a draft, in reasoning whose end was still to come.
        model_requests.reject(tx, "".join(run.plan), [*run.errors, _CUT])
    else:
        _end_plan(tx)


def _give_up(tx: Transition, cause: str) -> None:
    rejected = tx.run.rejected
    tx.fail(f"{rejected.problems[0]}; it could not be repaired: {cause}" if rejected else cause)


def on_silence(tx: Transition) -> None:
    if tx.run.stream.id is None:
        on_broken(tx, "no planner answered; start one with `parl serve planner`")
    else:
        on_broken(tx, "the planner went silent")


def on_broken(tx: Transition, cause: str) -> None:
    stream = tx.run.stream
    if not stream.round:
        tx.fail(f"the plan's stream broke: {cause}")
    elif stream.attempt >= tx.limits.plan_attempts:
        _give_up(tx, f"{cause} (after {stream.attempt} attempts)")
    else:
        model_requests.forget(tx, cause)
        model_requests.ask(tx, stream.attempt + 1)


def ask_again(tx: Transition) -> None:
    """The stream died with its process, which says nothing against the model."""
    if is_reading(tx) and tx.run.stream.round:
        model_requests.forget(tx, "the run was resumed")
        model_requests.ask(tx, tx.run.stream.attempt)


def _tools(tx: Transition) -> Mapping[str, ToolSpec]:
    run, tools = tx.run, tx.catalog.tools
    if run.brief is None or run.brief.tools is None:
        by_model = run.by_model or (run.stream.round and run.rules > 1)
        return tx.catalog.offered() if by_model else tools
    if run.offered is None:
        run.offered = {name: tools[name] for name in run.brief.tools}
    offered: Mapping[str, ToolSpec] = run.offered
    return offered


def _read(tx: Transition, text: str) -> bool:
    """False if there is no use in reading on."""
    run = tx.run
    assert run.parser is not None
    if not tx.spend(len(text)):
        return False
    run.plan.append(text)
    _take(tx, parser.feed(run.parser, text, _tools(tx), tx.limits))
    if run.parser.halted and run.errors and run.verdict is None:
        model_requests.reject(tx, "".join(run.plan), run.errors)
        return False
    return run.verdict is None


def _end_plan(tx: Transition) -> None:
    """Errors wait until now, as the model may yet say that it was only thinking."""
    run = tx.run
    assert run.parser is not None
    steps = (step.plan for step in run.steps.values())
    _take(tx, parser.close(run.parser, _tools(tx), tx.limits, steps))
    run.plan = ["".join(run.plan)]
    if run.verdict is not None:
        return
    if run.errors:
        model_requests.reject(tx, run.plan[0], run.errors)
    elif run.stream.joining and run.size == run.earlier_size and not (run.end and run.end.value):
        model_requests.forget(tx, "the joiner asked for a further plan, and wrote none")
        model_requests.ask(tx)
    else:
        run.phase, run.rejected = Phase.RUNNING, None
        if not run.question:  # Only a replan needs it again.
            run.parser = None


def _take(tx: Transition, items: list[PlanItem]) -> None:
    run = tx.run
    for item in items:
        if run.verdict is not None:
            return
        if isinstance(item, PlanStep):
            graph.add(tx, item)
        elif isinstance(item, PlanEnd):
            run.end = item
        elif isinstance(item, PlanError):
            _add_error(tx, str(item))
        elif not isinstance(item, PlanDiscard):
            tx.add_note(f"line {item.line}: {item.text}")
        elif run.size > run.earlier_size or run.errors or run.end:
            cause = f"line {item.line}: {item.marker} shows that this was a draft"
            model_requests.withdraw_steps(tx, cause)


def _add_error(tx: Transition, error: str) -> None:
    if len(tx.run.errors) < _MAX_ERRORS:
        tx.run.errors.append(error)


def _end_answer(tx: Transition, cut: bool) -> None:
    run = tx.run
    text = "".join(run.answer_text).strip()
    schema = run.output_schema
    if run.errors and run.rules > 1 and run.verdict is None:
        model_requests.reject(tx, text, run.errors)
        return
    if not text:
        limit = ", within its token limit; raise model_max_tokens" if cut else ""
        tx.fail(f"the model gave an empty answer{limit}")
        return
    answer, problems = text, list[str]()
    if schema is not None:
        answer, problems = answers.read(text, schema, tx.limits.max_result_bytes)
    if run.rules > 1 and run.verdict is None and not problems and isinstance(answer, str):
        problems = _calls_in_answer(tx, answer)
    if problems:
        model_requests.reject(tx, text, problems)
        return
    if cut:
        run.notes.append("the answer was cut off at the model's token limit")
    run.answer_text, run.rejected = [], None
    if run.verdict is None and (failed := rollback.failed_changes(tx)):
        rollback.fail(tx, failed[0])
        if run.explains:
            run.draft_answer = answer
            return
    run.answer = answer
    tx.decide(Status.SUCCESS)


def _calls_in_answer(tx: Transition, answer: str) -> list[str]:
    """The model may believe that it has made a call which it only wrote into its answer."""
    if (lost := _unmade_call(tx, answer)) is None:
        return []
    call = f"a call to {lost.tool}" if lost.tool else "a tool call"
    if tx.run.rejected and _unmade_call(tx, CODE.sub(" ", answer)) is None:
        # It has been corrected once, and still shows the call as code, so that is an example.
        tx.remark(f"the answer shows {call}, which was not made")
        return []
    ask = "ask for it as a further call if it is needed, or else " * model_requests.may_replan(tx)
    return [f"the answer has {call}, which was not made; {ask}answer without writing the call"]


def _unmade_call(tx: Transition, text: str) -> Mention | None:
    run = tx.run
    mentions = (mention for mention in find_mentions(text, _tools(tx)) if not mention.vague)
    calls = [(call.tool, call.args) for call in run.calls.values()]
    calls += [(step.plan.tool, step.plan.args) for step in run.steps.values() if not step.calls]
    return next(unmade(mentions, calls), None)
