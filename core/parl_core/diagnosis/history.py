"""What only a run's events tell: when it waited for what, and when it was planned further."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from parl_schemas.diagnosis import Activity, Phase, ServerOutage
from parl_schemas.limits import FOREVER_MS
from parl_schemas.outcomes import Outcome, Status

OPEN = (Status.NOT_STARTED, Status.WAITING, Status.RUNNING)

_WAITS: dict[str, Activity] = {
    "approval": "approval",
    "answer": "question",
    "settlement": "settlement",
    "message": "message",
}


@dataclass(slots=True)
class History:
    waits: dict[int, list[Phase]] = field(default_factory=dict)  # By step.
    heard: dict[int, int] = field(default_factory=dict)  # When the machine had each step's end.
    blocked: list[Phase] = field(default_factory=list)
    replans: list[int] = field(default_factory=list)
    turns: list[int] = field(default_factory=list)
    outages: list[ServerOutage] = field(default_factory=list)  # Those during the run.

    @classmethod
    def of(cls, outcome: Outcome, outages: Iterable[ServerOutage]) -> "History":
        began, ended = outcome.created_at, outcome.ended_at or outcome.created_at + FOREVER_MS
        history = cls(outages=[one for one in outages if began < one.until and one.since < ended])
        for ms, what, step, _, _, detail in outcome.journal:
            at = outcome.created_at + ms
            if what == Status.WAITING and step is not None:
                kind = _WAITS[detail.get("waits_for", "approval")]
                _begin(history.waits.setdefault(step, []), kind, at)
            elif step is not None and what != "progress":
                _end(history.waits.get(step), at)
                if what not in OPEN:
                    history.heard.setdefault(step, at)
            elif what == "blocked":
                _begin(history.blocked, "blocked", at)
            elif what == "turn":
                _end(history.blocked, at)
                history.turns.append(at)
            elif what == "replan":
                history.replans.append(at)
            elif what == "restart":
                for number in detail[1]:
                    history.waits.pop(number, None)
                    history.heard.pop(number, None)
        return history


def _begin(waits: list[Phase], kind: Activity, at: int) -> None:
    _end(waits, at)
    waits.append(Phase(kind, at, at + FOREVER_MS))


def _end(waits: list[Phase] | None, at: int) -> None:
    if waits:
        waits[-1].end = min(waits[-1].end, at)
