"""Runs in a terminal. Whatever came from a tool, a plan or a model is shown as plain text."""

import json
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from parl.run import Run
from parl_infra.tasks import now_ms
from parl_schemas.base import DEFAULT_TENANT
from parl_schemas.masking import masked
from parl_schemas.outcomes import Event, Outcome, Status, StepOutcome, Summary

if TYPE_CHECKING:
    from parl_core.replay import Replay

_COLOURS = {
    Status.NOT_STARTED: "dim",
    Status.WAITING: "yellow",
    Status.RUNNING: "cyan",
    Status.SUCCESS: "green",
    Status.FAILED: "red",
    Status.SKIPPED: "dim",
    Status.CANCELLED: "yellow",
    Status.UNDONE: "magenta",
    Status.UNKNOWN: "bold red",
}
_BAR = 28
_LIVE_ROWS = 30
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@dataclass(slots=True)
class _Row:
    tool: str
    status: Status
    planned_at: int
    started_at: int | None = None
    ended_at: int | None = None


def safe(text: str, limit: int | None = None) -> str:
    if limit is not None and len(text) > limit:
        text = text[:limit] + "..."
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def json_text(value: Any, limit: int | None = None) -> str:
    return safe(json.dumps(value, ensure_ascii=False), limit)


def _say(text: str, style: str = "") -> None:
    Console().print(Text(text, style), soft_wrap=True)


def complain(error: str) -> None:
    """One line on standard error."""
    print(f"error: {safe(' '.join(error.split()))}", file=sys.stderr)


def call_text(step: StepOutcome | None, limit: int | None = None) -> str:
    calls = [] if step is None else step.items or [step]
    texts = []
    for call in calls:
        args = (f"{name}={json_text(value, limit)}" for name, value in (call.args or {}).items())
        texts.append(f"{call.tool}({', '.join(args)})")
    return safe("; ".join(texts), limit)


def as_json(outcome: Outcome) -> str:
    text = outcome.model_dump_json(exclude={"journal", "fingerprint", "type"})
    # JSON itself escapes only some of the characters that a terminal acts on.
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _timeline(rows: dict[int, _Row], began: int, now: int) -> Table:
    """Dots while a step is planned and waits for its inputs, blocks while it runs."""
    span = max(now - began, 1)
    table = Table(
        "#", "tool", "status", f"0 to {span / 1000:.2f} s", "ms", box=None, pad_edge=False
    )

    dot, block = ".#" if Console().options.ascii_only else "·█"

    def cell(at: int) -> int:
        return min(max(at - began, 0) * _BAR // span, _BAR - 1)

    for number, row in rows.items():
        style, end = _COLOURS[row.status], row.ended_at or now
        first = cell(row.planned_at)
        start = max(cell(row.started_at or end), first)
        bar = Text(" " * first + dot * (start - first), "dim")
        if row.started_at is not None:
            bar.append(block * max(cell(end) - start, 1), f"not dim {style}")
        bar.pad_right(_BAR - len(bar))
        took = "" if row.started_at is None else str(max(end - row.started_at, 0))
        table.add_row(str(number), Text(row.tool), Text(row.status, style), bar, took)
    return table


class _Progress:
    """The picture of a run that its events give."""

    def __init__(self) -> None:
        self.rows: dict[int, _Row] = {}
        self.answer: list[str] = []
        self.began = now_ms()

    def take(self, event: Event) -> None:
        self.began = min(self.began, event.at)
        if event.kind == "text":
            self.answer.append(event.text or "")
        elif event.kind == "restart":
            self.answer = []
            for number in event.withdrawn or ():
                self.rows.pop(number, None)
        elif event.step is not None and event.status is not None:
            if event.status is Status.NOT_STARTED or event.step not in self.rows:
                self.rows[event.step] = _Row(event.tool or "", event.status, event.at)
            row = self.rows[event.step]
            row.status = event.status
            if event.status is Status.RUNNING:
                row.started_at = row.started_at or event.at
            elif event.status not in (Status.NOT_STARTED, Status.WAITING):
                row.ended_at = row.ended_at or event.at

    def __rich__(self) -> RenderableType:
        rows = dict(list(self.rows.items())[-_LIVE_ROWS:])
        return Group(_timeline(rows, self.began, now_ms()), Text(safe("".join(self.answer))))


async def watch(run: Run) -> Outcome:
    """Draws the steps as a timeline while the run goes, then shows its outcome."""
    outcome = await follow(run)
    conclude(outcome)
    return outcome


async def follow(run: Run, flags: Sequence[str] = ()) -> Outcome:
    """The live part of `watch`. `flags` go into the command that it gives for approving."""
    if run.tenant != DEFAULT_TENANT:
        flags = [*flags, f"--tenant={run.tenant}"]
    progress, console = _Progress(), Console()
    with Live(progress, console=console, refresh_per_second=15, transient=True):
        async for event in run.events():
            progress.take(event)
            if event.status is Status.WAITING:
                notice = (
                    f"Step {event.step} waits for approval: {event.tool} {json_text(event.args)}"
                )
                how = shlex.join(["parl", "approve", run.request_id, str(event.step), *flags])
                console.print(Text(f"{notice}\n  {safe(how)}", "yellow"), soft_wrap=True)
    return await run.result()


def conclude(outcome: Outcome) -> None:
    """For the command that started the run, whose own failure the run's error is."""
    show(outcome.model_copy(update={"error": None}))
    if outcome.error:
        complain(outcome.error)


def show(outcome: Outcome) -> None:
    outcome = masked(outcome)
    rows = {
        number: _Row(s.tool, s.status, s.planned_at or outcome.created_at, s.started_at, s.ended_at)
        for number, s in outcome.steps.items()
    }
    end = outcome.ended_at or now_ms()
    if rows:
        Console().print(_timeline(rows, outcome.created_at, end))
        print()
    named = [(f"{number}.", step) for number, step in outcome.steps.items()]
    named += [(f"superseded {index}:", call) for index, call in enumerate(outcome.superseded)]
    for name, step in named:
        if step.status is Status.WAITING:  # In full: a decision is about these arguments.
            _say(f"{name} {call_text(step)} waits for approval (--args-hash {step.args_hash})")
            if step.error:
                _say(f"   {safe(step.error)}", "yellow")
        elif step.error:
            _say(f"{name} {call_text(step, 200)} {step.status}: {safe(step.error, 400)}")
        elif step.status in (Status.SUCCESS, Status.UNDONE):
            source = " (from the cache)" if step.cached else ""
            _say(f"{name} {call_text(step, 200)} -> {json_text(step.output, 200)}{source}", "dim")
        if step.run and step.status is not Status.SUCCESS:
            _say(f"   in run {safe(step.run)}", "dim")
        for label, names in (("holds", step.resources), ("depends on", step.implicit_deps)):
            if names and step.attempts and step.ended_at:
                _say(f"   {label} {safe(', '.join(names))}", "dim")
    if agent := outcome.agent:
        for line in agent.log.splitlines():
            _say(f"| {safe(line)}")
        turns = "1 turn" if agent.turns == 1 else f"{agent.turns} turns"
        memory = f"{agent.memory_bytes / 2**20:.1f} MB of memory"
        _say(f"agent {agent.name}, version {agent.version}: {turns}, {memory}", "dim")
    for note in outcome.notes:
        _say(f"note: {safe(note)}", "yellow")
    took = (end - outcome.created_at) / 1000
    state = "after" if outcome.ended_at else "for"
    if rows:
        print()
    _say(f"Run {safe(outcome.request_id)}: {outcome.status} {state} {took:.2f} s", "bold")
    if outcome.error:
        _say(f"error: {safe(outcome.error)}", "red")
    if outcome.rerun:
        _say(f"It goes on in run {safe(outcome.rerun)}")
    if outcome.status is Status.SUCCESS or outcome.answer is not None:
        answer = outcome.answer
        _say(safe(answer) if isinstance(answer, str) else json_text(answer))


def show_runs(runs: list[Summary]) -> None:
    if not runs:
        print("No runs.")
    width = max((len(run.request_id) for run in runs), default=0)
    for run in runs:
        began = datetime.fromtimestamp(run.created_at / 1000).strftime("%Y-%m-%d %H:%M:%S")
        steps = [
            f"step {step.step} ({step.tool}) {step.status}"
            for step in run.steps
            if step.status in (Status.WAITING, Status.UNKNOWN)
        ]
        count = "1 step" if len(run.steps) == 1 else f"{len(run.steps)} steps"
        detail = ", ".join(steps[:3]) or run.error or count
        print(
            safe(f"{run.request_id:{width}}  {began}  {run.status:9}  {' '.join(detail.split())}")
        )


def show_story(replay: "Replay") -> None:
    for moment in replay.story:
        _say(f"{moment.at - replay.story[0].at:>7} ms  {safe(moment.cause)}", "bold")
        for effect in moment.effects:
            _say(f"{'':12}{safe(effect)}")
    if (view := replay.status()) is not None:
        print()
        show(view)


def story_as_json(replay: "Replay") -> str:
    view = replay.status()
    outcome = None if view is None else json.loads(as_json(masked(view)))
    return json.dumps({"story": [asdict(moment) for moment in replay.story], "outcome": outcome})
