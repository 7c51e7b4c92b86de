"""A thread's earlier turns, fitted to a size.

The oldest turns lose detail first: their reads, then their words, and their writes last. The turns
are taken in order, and whenever they pass the size they are cut to well under it. So between two
cuts each prompt only adds to the one before, and a provider's prompt cache serves its start.
"""

from collections.abc import Sequence
from typing import NamedTuple

from parl_planner import results
from parl_schemas.outcomes import Status, as_text
from parl_schemas.plan_text import shorten
from parl_schemas.threads import Turn, TurnCall

_WINDOW = 100  # The first turn that is read moves on only in steps of this many.
_OVERHEAD_CHARS = 100  # For the words that a prompt puts around a turn.
_SHORT_CHARS = 300
_FULL, _BRIEF, _WRITES_ONLY, _GONE = range(4)
_NOT_SHOWN = "(not shown)"


class Exchange(NamedTuple):
    question: str
    calls: str
    answer: str


class History(NamedTuple):
    exchanges: Sequence[Exchange] = ()
    is_partial: bool = False


def first_needed(turns: int) -> int:
    """The index of the oldest turn that is worth reading, in a thread of so many."""
    return max(turns // _WINDOW - 2, 0) * _WINDOW


def fit(turns: Sequence[Turn], chars: int, is_partial: bool = False) -> History:
    forms = [_forms(turn, chars) for turn in turns]
    sizes = [[sum(map(len, form)) + _OVERHEAD_CHARS if form else 0 for form in f] for f in forms]
    levels, total = list[int](), 0
    for latest in range(len(turns)):
        levels.append(_FULL)
        total += sizes[latest][_FULL]
        for level in (_BRIEF, _WRITES_ONLY, _GONE) if total > chars else ():
            for index in range(latest):
                if total > chars * 2 // 3 and levels[index] < level:
                    total += sizes[index][level] - sizes[index][levels[index]]
                    levels[index] = level
    shown = [form[level] for form, level in zip(forms, levels, strict=True)]
    return History([form for form in shown if form], is_partial or None in shown)


def _forms(turn: Turn, chars: int) -> list[Exchange | None]:
    """One for each level of detail."""
    question, answer = turn.question or "(a plan was run)", _answer(turn)
    if turn.agent is not None:
        question = f"(the agent {turn.agent} was run on {question})"
    writes = [call for call in turn.calls if call.write]
    brief = _calls(writes, min(chars // 4, _SHORT_CHARS * (len(writes) + 1)))
    whole = _calls(turn.calls, chars // 3)
    if turn.calls_left_out:
        whole += f"\n[... {turn.calls_left_out:,} more calls not shown]"
    long, short = chars // 8, min(chars // 8, _SHORT_CHARS)
    return [
        Exchange(shorten(question, long), whole, shorten(answer, long)),
        Exchange(shorten(question, short), brief, shorten(answer, short)),
        Exchange(_NOT_SHOWN, brief, _NOT_SHOWN) if writes else None,
        None,
    ]


def _answer(turn: Turn) -> str:
    if turn.status is Status.SUCCESS or turn.answer is not None:
        return as_text(turn.answer) or "(no words)"
    return f"(no answer: the turn ended {turn.status}, as {turn.error})"


def _calls(calls: list[TurnCall], chars: int) -> str:
    """With no numbers, since a new plan can't refer to these calls. Writes get their room first."""
    lines = [results.line("- ", call)._replace(succeeded=not call.write) for call in calls]
    return results.fit(lines, chars).text if lines else ""
