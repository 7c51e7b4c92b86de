"""`watch` draws a run in a terminal. The `parl` command shows runs with the same functions.

Whatever came from a tool, a plan or a model is shown as plain text, never as markup or escapes.
"""

import json
import re
import shlex
import sys
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from parl.decisions import WANTED
from parl.run import Run
from parl_infra.tasks import now_ms
from parl_schemas.base import DEFAULT_TENANT
from parl_schemas.diagnosis import Diagnosis
from parl_schemas.masking import masked
from parl_schemas.outcomes import Event, Outcome, Status, StepOutcome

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
_BAR_WIDTH = 28
_LIVE_ROWS = 30
_FINDINGS = 10
CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@dataclass(slots=True)
class _Row:
    tool: str
    status: Status
    planned_at: int
    started_at: int | None = None
    ended_at: int | None = None


def safe(text: str, limit: int | None = None) -> str:
    """The text, cut to `limit`, with its control characters spelt out."""
    if limit is not None and len(text) > limit:
        text = text[:limit] + "..."
    return CONTROL_CHARACTERS.sub(lambda found: ascii(found[0])[1:-1], text)


def json_text(value: Any, limit: int | None = None) -> str:
    return safe(json.dumps(value, ensure_ascii=False), limit)


def print_line(text: str, style: str = "") -> None:
    Console().print(Text(text, style), soft_wrap=True)


def print_error(error: str) -> None:
    """Prints the error as one line on standard error."""
    print(f"error: {safe(' '.join(error.split()))}", file=sys.stderr)


def call_text(step: StepOutcome | None, limit: int | None = None) -> str:
    calls = [] if step is None else step.items or [step]
    texts = []
    for call in calls:
        args = (f"{name}={json_text(value, limit)}" for name, value in (call.args or {}).items())
        texts.append(f"{call.tool}({', '.join(args)})")
    return safe("; ".join(texts), limit)


def _timeline(rows: dict[int, _Row], began: int, now: int) -> Table:
    """Dots while a step is planned and waits for its inputs, blocks while it runs."""
    span = max(now - began, 1)
    table = Table(
        "#", "tool", "status", f"0 to {span / 1000:.2f} s", "ms", box=None, pad_edge=False
    )

    dot, block = ".#" if Console().options.ascii_only else "·█"

    def cell(at: int) -> int:
        return min(max(at - began, 0) * _BAR_WIDTH // span, _BAR_WIDTH - 1)

    for number, row in rows.items():
        style, end = _COLOURS[row.status], row.ended_at or now
        first = cell(row.planned_at)
        start = max(cell(row.started_at or end), first)
        bar = Text(" " * first + dot * (start - first), "dim")
        if row.started_at is not None:
            bar.append(block * max(cell(end) - start, 1), f"not dim {style}")
        bar.pad_right(_BAR_WIDTH - len(bar))
        took = "" if row.started_at is None else str(max(end - row.started_at, 0))
        table.add_row(str(number), Text(row.tool), Text(row.status, style), bar, took)
    return table


class _Progress:
    """A live run's steps and answer so far, built up from its events."""

    def __init__(self) -> None:
        self.rows: dict[int, _Row] = {}
        self.answer: list[str] = []
        self.began = now_ms()

    def apply(self, event: Event) -> None:
        self.began = min(self.began, event.at)
        if event.kind == "text":
            self.answer.append(event.text or "")
        elif event.kind == "restart":
            self.answer = []
            for number in event.withdrawn or ():
                self.rows.pop(number, None)
        elif event.kind == "step" and event.step is not None and event.status is not None:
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
    show_final(outcome)
    return outcome


async def follow(
    run: Run, flags: Sequence[str] = (), ask: Callable[[Run, int], Awaitable[None]] | None = None
) -> Outcome:
    """The live part of `watch`. `flags` are added to each command that is suggested. `ask` is
    given each step that has a question, and has the terminal until it returns."""
    if run.tenant != DEFAULT_TENANT:
        flags = [*flags, f"--tenant={run.tenant}"]
    progress, console = _Progress(), Console()
    with Live(progress, console=console, refresh_per_second=15, transient=True) as live:
        async for event in run.events():
            progress.apply(event)
            if ask is not None and event.waits_for == "answer" and event.step is not None:
                live.stop()
                await ask(run, event.step)
                live.start()
            elif event.status is Status.WAITING:
                console.print(Text(_notice(event, run, flags), "yellow"), soft_wrap=True)
    return await run.result()


def _notice(event: Event, run: Run, flags: Sequence[str]) -> str:
    if event.waits_for is None:
        return f"The run waits: {safe(event.text or '')}"
    what, how = WANTED[event.waits_for], shlex.join([*command_for(event, run.request_id), *flags])
    return (
        f"Step {event.step} waits for {what}: {event.tool} {json_text(event.args)}\n  {safe(how)}"
    )


def command_for(event: Event, request_id: str) -> list[str]:
    """The command that lets a WAITING step go on."""
    match event.waits_for:
        case "message":
            return ["parl", "send", request_id, event.args["name"], "JSON"]
        case "answer":
            return ["parl", "respond", request_id, str(event.step), "ANSWER"]
        case "settlement":
            return ["parl", "settle", request_id, str(event.step), "--applied|--not-applied"]
    return ["parl", "approve", request_id, str(event.step)]


def show_final(outcome: Outcome) -> None:
    """Like `show`, but the error goes to standard error, as the failure of the caller itself."""
    show(outcome.model_copy(update={"error": None}))
    if outcome.error:
        print_error(outcome.error)


def show(outcome: Outcome, diagnosis: Diagnosis | None = None) -> None:
    outcome = masked(outcome)
    if diagnosis is not None:
        for index, finding in enumerate(diagnosis.findings[:_FINDINGS]):
            print_line(safe(finding.text), "" if index else "bold")
        print()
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
        if step.awaits_approval:  # In full: a decision is about these arguments.
            print_line(
                f"{name} {call_text(step)} waits for approval (--args-hash {step.args_hash})"
            )
            if step.error:
                print_line(f"   {safe(step.error)}", "yellow")
        elif wanted := next((call.waits_for for call in step.calls if call.waits_for), None):
            print_line(f"{name} {call_text(step)} waits for {WANTED[wanted]}")
            if step.error:
                print_line(f"   {safe(step.error, 400)}", "yellow")
        elif step.error:
            print_line(f"{name} {call_text(step, 200)} {step.status}: {safe(step.error, 400)}")
        elif step.status in (Status.SUCCESS, Status.UNDONE):
            source = " (from the cache)" if step.cached else ""
            print_line(
                f"{name} {call_text(step, 200)} -> {json_text(step.output, 200)}{source}", "dim"
            )
        if step.line is not None:
            print_line(f"   line {step.line}", "dim")
        for call in step.calls:
            if call.original_args is not None:
                print_line(f"   changed from {json_text(call.original_args, 200)}", "dim")
        if step.decided_by:
            print_line(f"   decided by {safe(step.decided_by)}", "dim")
        if step.run and step.status is not Status.SUCCESS:
            print_line(f"   in run {safe(step.run)}", "dim")
        for label, names in (("holds", step.resources), ("depends on", step.implicit_deps)):
            if names and step.attempts and step.ended_at:
                print_line(f"   {label} {safe(', '.join(names))}", "dim")
    for line in (outcome.agent.log if outcome.agent else outcome.printed).splitlines():
        print_line(f"| {safe(line)}")
    if agent := outcome.agent:
        turns = "1 turn" if agent.turns == 1 else f"{agent.turns} turns"
        memory = f", {agent.memory_bytes / 2**20:.1f} MB of memory" if agent.memory_bytes else ""
        print_line(f"agent {agent.name}, version {agent.version}: {turns}{memory}", "dim")
    for note in outcome.notes:
        print_line(f"note: {safe(note)}", "yellow")
    took = (end - outcome.created_at) / 1000
    state = "after" if outcome.ended_at else "for"
    if rows:
        print()
    print_line(f"Run {safe(outcome.request_id)}: {outcome.status} {state} {took:.2f} s", "bold")
    if outcome.error:
        print_line(f"error: {safe(outcome.error)}", "red")
    if outcome.rerun_of:
        print_line(f"It goes on from run {safe(outcome.rerun_of)}")
    if outcome.rerun:
        print_line(f"It goes on in run {safe(outcome.rerun)}")
    if outcome.status is Status.SUCCESS or outcome.answer is not None:
        answer = outcome.answer
        print_line(safe(answer) if isinstance(answer, str) else json_text(answer))
