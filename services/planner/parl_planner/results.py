"""A run's calls as lines of a prompt, each with its own arguments and outcome, within a size."""

from bisect import bisect_right
from typing import NamedTuple

from parl_schemas.outcomes import Status, StepOutcome
from parl_schemas.plan_text import as_json, keyword

_MIN_VALUE_CHARS = 120  # The least shown of a value. If that is too much, whole lines are left out.
_NOTE_CHARS = 60


class Listing(NamedTuple):
    text: str
    is_cut: bool


class _Line(NamedTuple):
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
    """The calls as at most `chars` of text. Small values stay whole; large ones share the rest."""
    lines = [_line(number, call) for number, step in steps.items() for call in step.calls]
    if not lines:
        return Listing("No tool was called.", False)
    caps = range(_MIN_VALUE_CHARS, chars + 1)
    fitting = bisect_right(caps, chars, key=lambda cap: sum(line.size(cap) for line in lines))
    if fitting:
        cap = caps[fitting - 1]
        is_cut = any(max(len(line.args), len(line.outcome)) > cap for line in lines)
        return Listing("\n".join(line.text(cap) for line in lines), is_cut)

    room, shown = chars - _NOTE_CHARS, []
    for index in sorted(range(len(lines)), key=lambda index: lines[index].succeeded):
        room -= lines[index].size(_MIN_VALUE_CHARS)
        if room < 0:
            break
        shown.append(index)
    texts = [lines[index].text(_MIN_VALUE_CHARS) for index in sorted(shown)]
    texts.append(f"[... {len(lines) - len(shown):,} more calls not shown]")
    return Listing("\n".join(texts), True)


def _line(number: int, call: StepOutcome) -> _Line:
    args = ", ".join(f"{keyword(k)}={as_json(v)}" for k, v in (call.args or {}).items())
    head = f"{number}. {call.tool}("
    if call.status is Status.UNDONE:
        return _Line(head, args, ") was undone. It had returned ", as_json(call.output), False)
    if call.status is Status.SUCCESS and call.error:
        return _Line(head, args, ") succeeded, and still stands: ", as_json(call.error), False)
    if call.status is Status.SUCCESS:
        return _Line(head, args, ") returned ", as_json(call.output), True)
    return _Line(head, args, f") {call.status.lower()}: ", as_json(call.error), False)


def shorten(text: str, chars: int) -> str:
    """Cuts text to `chars`, keeping its start and its end, and saying how much is missing."""
    if len(text) <= chars:
        return text
    kept = chars - _NOTE_CHARS
    head, tail = text[: kept - kept // 4], text[len(text) - kept // 4 :]
    return f"{head} [... {len(text) - kept:,} characters not shown ...] {tail}"
