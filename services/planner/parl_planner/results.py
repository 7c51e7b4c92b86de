"""A run's calls as lines of a prompt, each with its own arguments and outcome, within a size."""

from bisect import bisect_right
from collections.abc import Callable
from typing import Any, NamedTuple

from parl_schemas.messages import ProgramResult
from parl_schemas.outcomes import Status, StepOutcome
from parl_schemas.plan_text import NOTE_CHARS, as_json, keyword, shorten
from parl_schemas.threads import TurnCall

_MIN_VALUE_CHARS = 120  # The least shown of a value. If that is too much, whole lines are left out.


class Listing(NamedTuple):
    text: str
    is_cut: bool


class Line(NamedTuple):
    head: str
    args: str
    verb: str
    outcome: str
    succeeded: bool

    def size(self, cap: int) -> int:
        values = min(len(self.args), cap) + min(len(self.outcome), cap)
        return len(self.head) + len(self.verb) + values + 1

    def text(self, cap: int) -> str:
        return self.head + shorten(self.args, cap) + self.verb + shorten(self.outcome, cap)


def listing(steps: dict[int, StepOutcome], chars: int) -> Listing:
    lines = [line(f"{number}. ", call) for number, step in steps.items() for call in step.calls]
    return fit(lines, chars) if lines else Listing("No tool was called.", False)


def of_program(
    program: ProgramResult,
    steps: dict[int, StepOutcome],
    has_effects: Callable[[str], bool],
    chars: int,
) -> Listing:
    """What it printed and gave, with its writes and failures. Its reads may be large."""
    shown = (call for step in steps.values() for call in step.calls)
    calls = [c for c in shown if has_effects(c.tool) or c.status is Status.FAILED]
    lines = [line("- ", call) for call in calls]
    if program.printed:
        lines.append(Line("", "", "The program printed ", as_json(program.printed), False))
    if program.value is not None:
        lines.append(Line("", "", "The program gave ", as_json(program.value), False))
    return fit(lines, chars)


def fit(lines: list[Line], chars: int) -> Listing:
    """The lines as at most `chars` of text. Small values stay whole; large ones share the rest."""
    caps = range(_MIN_VALUE_CHARS, chars + 1)
    fitting = bisect_right(caps, chars, key=lambda cap: sum(one.size(cap) for one in lines))
    if fitting:
        cap = caps[fitting - 1]
        is_cut = any(max(len(one.args), len(one.outcome)) > cap for one in lines)
        return Listing("\n".join(one.text(cap) for one in lines), is_cut)

    room, shown = chars - NOTE_CHARS, []
    for index in sorted(range(len(lines)), key=lambda index: lines[index].succeeded):
        room -= lines[index].size(_MIN_VALUE_CHARS)
        if room < 0:
            break
        shown.append(index)
    texts = [lines[index].text(_MIN_VALUE_CHARS) for index in sorted(shown)]
    texts.append(f"[... {len(lines) - len(shown):,} more calls not shown]")
    return Listing("\n".join(texts), True)


def line(label: str, call: StepOutcome | TurnCall) -> Line:
    head, args = f"{label}{call.tool}(", _arguments(call.args)
    if call.original_args is not None:
        asked = shorten(_arguments(call.original_args), _MIN_VALUE_CHARS)
        head = f"{label}An approver changed {call.tool}({asked}) to {call.tool}("
    if call.status is Status.UNDONE:
        return Line(head, args, ") was undone. It had returned ", as_json(call.output), False)
    if call.status is Status.SUCCESS and call.error:
        return Line(head, args, ") succeeded, and still stands: ", as_json(call.error), False)
    if call.status is Status.SUCCESS:
        return Line(head, args, ") returned ", as_json(call.output), True)
    if call.status is Status.UNKNOWN:
        return Line(head, args, ") may or may not have happened: ", as_json(call.error), False)
    if call.applied:
        return Line(head, args, ") happened, but its result is lost: ", as_json(call.error), False)
    return Line(head, args, f") {call.status.lower()}: ", as_json(call.error), False)


def _arguments(args: dict[str, Any] | str | None) -> str:
    if isinstance(args, str):  # A thread has cut them.
        return args
    return ", ".join(f"{keyword(name)}={as_json(value)}" for name, value in (args or {}).items())
