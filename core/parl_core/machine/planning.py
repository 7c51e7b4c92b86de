"""A plan's text, piece by piece: through the parser, and into the graph as steps. A plan in
Python goes to `program_turns` instead, and its steps come from `programs`."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from parl_core import plan as parser
from parl_core.machine import events, graph, program_turns, reuse, usage
from parl_core.machine.state import Phase, Program, Run, Step
from parl_core.machine.transition import Transition
from parl_core.plan import ParserState, PlanDiscard, PlanEnd, PlanError, PlanItem, PlanStep
from parl_schemas.outcomes import Status
from parl_schemas.plan_text import as_json
from parl_schemas.tools import ToolSpec

_MAX_ERRORS = 5
_CHOOSE_TOOLS = {"tools", "interactive"}


def begin(tx: Transition) -> None:
    tx.set_phase(Phase.PLANNING)
    params = tx.run.request.params
    tx.run.plan.parser = ParserState(1, tx.run.rules, tuple(sorted(params)) if params else ())


def begin_replan(tx: Transition) -> None:
    """The next plan may refer to the steps so far, which stay whatever becomes of it."""
    run, plan = tx.run, tx.run.plan
    tx.set_phase(Phase.PLANNING)
    plan.parser = _parser(run).continued(run.rules)
    plan.program_time = 0
    if run.agent is None or run.agent.program is None:
        plan.earlier_text = parser.render(step.plan for step in run.graph.steps.values())
    else:
        plan.earlier_text += "".join(plan.pieces).rstrip("\n") + "\n"
        value = "" if run.agent.output is None else f"{as_json(run.agent.output)}\n"
        plan.earlier_output += run.agent.program.printed + value
        program_turns.retire(tx)
    plan.pieces, plan.end = [], None
    plan.first_step_id, plan.earlier_size = plan.parser.next_id, run.graph.size
    plan.replan_starts += (plan.first_step_id,)
    events.keep_notes(run)
    reuse.offer_earlier_calls(tx)


def recover_replan_starts(run: Run) -> None:
    """A snapshot of format 1 knows only where its last replan began."""
    if run.planner.replans and not run.plan.replan_starts:
        run.plan.replan_starts = (run.plan.first_step_id,)


def callable_tools(tx: Transition) -> Mapping[str, ToolSpec]:
    run, options = tx.run, tx.run.request.options
    by_model = bool(run.request.plan_by_model or (run.planner.stream.round and run.rules > 1))
    catalog = tx.catalog
    if options is None or (options.tools is None and not (by_model and options.interactive)):
        return catalog.with_search(catalog.offered()) if by_model else catalog.tools
    if run.plan.tools is None or run.plan.tools[0] != (run.catalog, by_model):
        tools = catalog.chosen(options.tools, may_ask=bool(options.interactive) or not by_model)
        run.plan.tools = (run.catalog, by_model), catalog.with_search(tools) if by_model else tools
    return run.plan.tools[1]


def begin_program(tx: Transition, looks_ahead: bool = True) -> Program:
    """The text that follows is Python."""
    run, plan = tx.run, tx.run.plan
    plan.programs += 1
    plan.program_time = plan.program_time or run.now
    return program_turns.begin(tx, plan.programs, _parser(run).next_id - 1, looks_ahead)


def feed(tx: Transition, text: str) -> None:
    run = tx.run
    if not usage.spend(tx, len(text)):
        return
    run.plan.pieces.append(text)
    if run.agent is None or (program := run.agent.program) is None:
        _take(tx, parser.feed(_parser(run), text, callable_tools(tx), tx.limits))
    elif not program_turns.add_text(program, text, limit := tx.limits.max_step_bytes):
        add_error(run, f"the program is over the limit of {limit:,} bytes (max_step_bytes)")
        _parser(run).halted = True


def read_with_params(tx: Transition, text: str) -> None:
    """A whole plan that no other will follow, and that other runs are likely to have too."""
    run, request = tx.run, tx.run.request
    if usage.spend(tx, len(text)):
        run.plan.pieces.append(text)
        listed = request.options and request.options.model_dump_json(include=_CHOOSE_TOOLS)
        key = run.catalog, listed, request.plan_by_model, *(request.limits or {}).items()
        items = parser.parse_once(_parser(run), text, callable_tools(tx), tx.limits, key)
        _add_items(tx, _filled(tx, items))


def add_program_step(
    tx: Transition, id: int, line: int, tool: str, args: dict[str, Any]
) -> Step | None:
    """The parser gives the step its number, so that any later plan goes on from there."""
    state = _parser(tx.run)
    number = state.last = (state.last or 0) + 1
    state.ids[number], state.next_id = id, id + 1
    graph.add(tx, PlanStep(id, number, line, tool, {k: ["lit", v] for k, v in args.items()}))
    graph.advance(tx)
    return tx.run.graph.steps.get(id)


def is_new_id(run: Run, id: int) -> bool:
    return id >= _parser(run).next_id


def set_failed_write(run: Run, failure: tuple[str, tuple[str, ...]] | None) -> None:
    run.plan.failed_write = failure


def is_past_reading(run: Run) -> bool:
    """Whether the text has passed a limit, so that the parser reads no more of it."""
    return _parser(run).halted and bool(run.plan.errors)


def close(tx: Transition) -> None:
    run = tx.run
    if (program := run.program) is not None:
        program_turns.end_text(program)
        if _leaves_out_a_write(tx):  # So the reads from before that write would mislead it.
            run_program_again(tx, "the program leaves out a write that was made")
            reuse.forget_reads(tx)
    else:
        steps = (step.plan for step in run.graph.steps.values())
        _take(tx, parser.close(_parser(run), callable_tools(tx), tx.limits, steps))
    run.plan.pieces = ["".join(run.plan.pieces)]


def _leaves_out_a_write(tx: Transition) -> bool:
    run = tx.run
    if not run.reusable.unmatched_calls:
        return False
    named = dict(program_turns.tools_named_in("".join(run.plan.pieces), tx.catalog.python_names))
    made = map(run.calls.by_id.__getitem__, reuse.ids_in(run.reusable.unmatched_calls))
    standing = {call.tool for call in made if call.ledgered and call.status is Status.SUCCESS}
    return not standing.issubset(named.values())


def accept(tx: Transition) -> None:
    """The plan is whole and has no error, so its steps with effects may start."""
    tx.set_phase(Phase.RUNNING)
    if not tx.run.request.question and tx.run.agent is None:  # Nothing needs the parser again.
        tx.run.plan.parser = None


def _take(tx: Transition, items: list[PlanItem]) -> None:
    _add_items(tx, _filled(tx, parser.find_params(items)) if tx.run.request.params else items)


def _filled(tx: Transition, items: list[parser.ParsedItem]) -> Iterator[PlanItem]:
    params = tx.run.request.params or {}
    for item, names in items:
        yield (filled := parser.with_params(item, names, params, tx.catalog.tools))
        if type(filled) is PlanError and filled is not item:
            _parser(tx.run).halted = True  # Later steps may refer to this one, so none is read.
            return


def _add_items(tx: Transition, items: Iterable[PlanItem]) -> None:
    run, plan = tx.run, tx.run.plan
    for item in items:
        if run.verdict.status is not None:
            return
        if isinstance(item, PlanStep):
            graph.add(tx, item)
        elif isinstance(item, PlanEnd):
            plan.end = item
        elif isinstance(item, PlanError):
            add_error(run, str(item))
        elif not isinstance(item, PlanDiscard):
            events.add_note(run, f"line {item.line}: {item.text}")
        elif run.graph.size > plan.earlier_size or plan.errors or plan.end:
            _withdraw_steps(tx, f"line {item.line}: {item.marker} shows that this was a draft")


def add_error(run: Run, error: str) -> None:
    if len(run.plan.errors) < _MAX_ERRORS:
        run.plan.errors += (error,)


def clear_errors(run: Run) -> None:
    run.plan.errors = ()


def restart(tx: Transition, cause: str) -> None:
    """Another stream takes the place of the one that was being read."""
    plan = tx.run.plan
    plan.parser, plan.pieces = _parser(tx.run).restarted(tx.run.rules), []
    had_program = tx.run.program is not None
    _withdraw_steps(tx, cause)
    if had_program:
        program_turns.retire(tx)
        unused = (c for c in tx.run.calls.by_id.values() if c.status is Status.CANCELLED)
        reuse.remove_unmatched(tx, {call.id for call in unused})


def run_program_again(tx: Transition, cause: str, looks_ahead: bool = True) -> None:
    """In a new instance, whose calls claim those that have been made."""
    run, old = tx.run, tx.run.program
    assert old is not None
    pieces, errors = run.plan.pieces, run.plan.errors
    restart(tx, cause)
    new = begin_program(tx, looks_ahead and old.looks_ahead)
    run.plan.pieces, run.plan.errors = pieces, errors
    program_turns.add_text(new, "".join(pieces), old.size)
    if old.is_whole:
        program_turns.end_text(new)


def _withdraw_steps(tx: Transition, cause: str) -> None:
    run = tx.run
    events.add(run, "restart", [cause, graph.discard_plan(tx)])
    run.plan.end, run.plan.errors = None, ()
    events.drop_plans_notes(run)
    if run.planner.replans:
        reuse.offer_earlier_calls(tx)


def _parser(run: Run) -> ParserState:
    assert run.plan.parser is not None
    return run.plan.parser
