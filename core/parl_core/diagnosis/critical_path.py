"""Where a run's time went: each step's phases, and the chain of steps that set the run's length."""

from bisect import bisect_right
from dataclasses import dataclass, field
from itertools import groupby

from parl_core.diagnosis import phases
from parl_core.diagnosis.history import OPEN, History
from parl_schemas.diagnosis import Activity, Diagnosis, Phase, StepTiming
from parl_schemas.outcomes import Outcome, Status, StepOutcome

_HOP_MS = 50  # A nested call has no events, so this stands for its result's way to the log.
_UNDO_BEGUN = (Status.RUNNING, Status.SUCCESS, Status.FAILED, Status.UNKNOWN)


@dataclass(slots=True, eq=False)
class _Node:
    number: int
    step: StepOutcome
    planned_at: int
    end: int
    index: int = -1
    sources: list["_Node"] = field(default_factory=list)
    prompt: "_Node | None" = None
    phases: list[Phase] = field(default_factory=list)
    took_ms: int | None = None


def time_run(run: Outcome, history: History, now: int) -> Diagnosis:
    times = (at or 0 for s in run.steps.values() for at in (s.planned_at, s.queued_at, s.ended_at))
    until = run.ended_at or max(now, max(times, default=0) + 1, run.created_at + 1)
    nodes = _in_order(run, until)
    for node in nodes:
        _time_step(run, node, history)
    _find_prompts(run, nodes, history)
    path = _critical_path(nodes)
    return Diagnosis(
        until,
        steps=[
            StepTiming(
                node.number, node.phases, node.took_ms, node.prompt.number if node.prompt else None
            )
            for node in nodes
        ],
        path=[node.number for node in path],
        spent=_account(run, nodes, path, history, until),
        turns=history.turns,
        replans=history.replans,
    )


def _in_order(run: Outcome, until: int) -> list[_Node]:
    """Sources come before their dependents. Numbers are only labels, and may be in any order."""
    nodes = {}
    for number, step in run.steps.items():
        end = until if step.status in OPEN else min(step.ended_at or until, until)
        nodes[number] = _Node(number, step, step.planned_at or run.created_at, end)
    for node in nodes.values():
        numbers = dict.fromkeys([*(node.step.needs or ()), *(node.step.follows or ())])
        node.sources = [nodes[number] for number in numbers if number in nodes]
    ordered: list[_Node] = []
    stack = sorted(nodes.values(), key=lambda node: node.planned_at)[::-1]
    while stack:
        if missing := [source for source in stack[-1].sources if source.index < 0]:
            stack += reversed(missing)
        elif (node := stack.pop()).index < 0:
            node.index = len(ordered)
            ordered.append(node)
    return ordered


def _time_step(run: Outcome, node: _Node, history: History) -> None:
    step, waits = node.step, history.waits.get(node.number, [])
    ready = max([source.end for source in node.sources], default=run.created_at)
    found = phases.of_step(step, ready, _held_until(node, history, waits), node.end)
    for wait in waits:
        found = phases.overlay(found, wait)
    node.phases = phases.with_outages(found, run, history.outages)
    if step.attempts or waits or any(child.attempts for child in step.children):
        began = (phase.start for phase in node.phases if phase.kind != "inputs")
        node.took_ms = node.end - next(began, node.end)


def _held_until(node: _Node, history: History, waits: list[Phase]) -> int:
    """A step goes out as its last source is heard of, unless it waits for the plan's end."""
    step = node.step
    if (call := (step.items or [step])[0]).args is None:
        return 0
    sent = call.history[0].queued_at if call.history else call.queued_at
    if waits:
        sent = min(waits[0].start, sent or waits[0].start)
    elif sent is None:
        sent = 0 if call.attempts or step.status is Status.SUCCESS else node.end
    heard = [node.planned_at, *(history.heard.get(source.number, sent) for source in node.sources)]
    heard += [(child.ended_at or sent) + _HOP_MS for child in step.children if child.nested]
    return sent if max(heard) < sent else 0


def _find_prompts(run: Outcome, nodes: list[_Node], history: History) -> None:
    """An agent, a program or the joiner may ask for a step only after a result."""
    takes_turns = bool(run.agent or run.language)
    if not takes_turns and not history.replans:
        return

    def heard(node: _Node) -> int:
        return history.heard.get(node.number, node.end)

    def asked_at(node: _Node) -> int:
        count = bisect_right(history.replans, node.planned_at)
        return node.planned_at if takes_turns else history.replans[count - 1] if count else 0

    done, count = sorted((node for node in nodes if node.step.status not in OPEN), key=heard), 0
    for asked, group in groupby(nodes, asked_at):
        those = list(group)
        while count < len(done) and done[count].index < those[0].index:
            if heard(done[count]) > asked:
                break
            count += 1
        for node in those:
            node.prompt = done[count - 1] if count and done[count - 1].index < node.index else None


def _critical_path(nodes: list[_Node]) -> list[_Node]:
    def lateness(node: _Node) -> tuple[int, bool, int]:
        return node.end, node.step.status is Status.WAITING, node.index

    path = []
    node = max((node for node in nodes if node.took_ms is not None), key=lateness, default=None)
    while node is not None:
        path.append(node)
        source = max(node.sources, key=lateness, default=None)
        node = source if source and source.end >= node.planned_at else node.prompt
    return path[::-1]


def _account(
    run: Outcome, nodes: list[_Node], path: list[_Node], history: History, until: int
) -> list[Phase]:
    """Every millisecond of the run, put down to one phase of one step, or of the run itself."""
    spent: list[Phase] = []

    def reach(to: int, kind: Activity, tool: str | None = None, step: int | None = None) -> None:
        if (at := spent[-1].end if spent else run.created_at) < min(to, until):
            spent.append(Phase(kind, at, min(to, until), tool, step))

    if run.thread is not None and not run.forgotten:
        reach(run.turn_came_at or until, "thread")
    for node in path:
        reach(node.planned_at, "plan")
        for phase in node.phases:
            if phase.kind in ("held", "inputs", "engine"):
                reach(phase.end, "plan" if phase.kind == "held" else "engine")
            else:
                reach(phase.end, phase.kind, phase.tool or node.step.tool, node.number)
    reach(max((node.planned_at for node in nodes), default=until), "plan")
    reach(until, _last_activity(run, nodes, until))
    for blocked in history.blocked:
        spent = phases.overlay(spent, blocked, ("plan", "answer"))
    return phases.with_outages(spent, run, history.outages)


def _last_activity(run: Outcome, nodes: list[_Node], until: int) -> Activity:
    calls = (call for step in (*run.steps.values(), *run.superseded) for call in step.calls)
    if run.status is not Status.SUCCESS and any(
        call.status is Status.UNDONE or (call.undo and call.undo.status in _UNDO_BEGUN)
        for call in calls
    ):
        return "undo"
    if any(node.end == until and node.phases and node.phases[-1].kind == "held" for node in nodes):
        return "plan"
    return "answer" if run.question or run.agent or run.language else "engine"
