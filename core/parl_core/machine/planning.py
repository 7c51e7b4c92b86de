"""A plan's text, piece by piece: through the parser, and into the graph as steps."""

from collections.abc import Mapping

from parl_core import plan as parser
from parl_core.machine import events, graph, reuse, usage
from parl_core.machine.state import Phase, Run
from parl_core.machine.transition import Transition
from parl_core.plan import ParserState, PlanDiscard, PlanEnd, PlanError, PlanItem, PlanStep
from parl_schemas.tools import ToolSpec

_MAX_ERRORS = 5


def begin(tx: Transition) -> None:
    tx.set_phase(Phase.PLANNING)
    tx.run.plan.parser = ParserState(rules=tx.run.rules)


def begin_replan(tx: Transition) -> None:
    """The next plan may refer to the steps so far, which stay whatever becomes of it."""
    run, plan = tx.run, tx.run.plan
    tx.set_phase(Phase.PLANNING)
    plan.parser = _parser(run).continued(run.rules)
    plan.earlier_text = parser.render(step.plan for step in run.graph.steps.values())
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
    if options is None or (options.tools is None and not (by_model and options.interactive)):
        return tx.catalog.offered() if by_model else tx.catalog.tools
    if run.plan.tools is None or run.plan.tools[0] != (run.catalog, by_model):
        tools = tx.catalog.chosen(options.tools, may_ask=bool(options.interactive) or not by_model)
        run.plan.tools = (run.catalog, by_model), tools
    return run.plan.tools[1]


def feed(tx: Transition, text: str) -> None:
    if usage.spend(tx, len(text)):
        tx.run.plan.pieces.append(text)
        _take(tx, parser.feed(_parser(tx.run), text, callable_tools(tx), tx.limits))


def is_past_reading(run: Run) -> bool:
    """Whether the text has passed a limit, so that the parser reads no more of it."""
    return _parser(run).halted and bool(run.plan.errors)


def close(tx: Transition) -> None:
    run = tx.run
    steps = (step.plan for step in run.graph.steps.values())
    _take(tx, parser.close(_parser(run), callable_tools(tx), tx.limits, steps))
    run.plan.pieces = ["".join(run.plan.pieces)]


def accept(tx: Transition) -> None:
    """The plan is whole and has no error, so its steps with effects may start."""
    tx.set_phase(Phase.RUNNING)
    if not tx.run.request.question:  # Only a replan needs the parser again.
        tx.run.plan.parser = None


def _take(tx: Transition, items: list[PlanItem]) -> None:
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
    _withdraw_steps(tx, cause)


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
