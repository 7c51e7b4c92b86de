"""One record's pass through the machine: the run, and what the record has led to so far."""

from collections import deque
from heapq import heappush
from typing import Any

from parl_core.machine.commands import Command
from parl_core.machine.state import CallState, Phase, Run, Step
from parl_schemas.catalog import Catalogs
from parl_schemas.outcomes import Status

_MAX_NOTES = 20
_HURRY_MS = 500


class Transition:
    __slots__ = ("catalog", "catalogs", "commands", "ended", "limits", "ready", "run")

    def __init__(self, run: Run, catalogs: Catalogs) -> None:
        self.run = run
        self.catalogs = catalogs
        self.catalog = catalog = catalogs[run.catalog]
        self.limits = catalog.limits.model_copy(update=run.limits) if run.limits else catalog.limits
        self.commands: list[Command] = []
        # Queues instead of recursion: one failure may skip a chain of thousands of steps.
        self.ready: deque[Step] = deque()
        self.ended: deque[CallState] = deque()

    @property
    def hurry_at(self) -> int | None:
        """When the soft deadline is near, if the run's clock is going. It is counted back from
        the time-out, since the two stop together."""
        run, limits = self.run, self.limits
        if limits.deadline_ms is None or run.verdict is not None or run.paused_at is not None:
            return None
        return run.deadline - limits.business_timeout_ms + limits.deadline_ms - _HURRY_MS

    @property
    def is_late(self) -> bool:
        return self.run.hurried or ((at := self.hurry_at) is not None and at <= self.run.now)

    def note(self, kind: str, detail: Any = None) -> None:
        run = self.run
        run.journal.append((run.now - run.created_at, kind, None, None, 0, detail))

    def mark(self, step: Step, status: Status, attempt: int = 0, detail: Any = None) -> None:
        """Change a step's status, as an event unless the step is nested."""
        run, plan = self.run, step.plan
        step.status = status
        if not plan.nested:
            run.journal.append(
                (run.now - run.created_at, status, plan.number, plan.tool, attempt, detail)
            )

    def add_note(self, text: str, keep: bool = False) -> None:
        """For the outcome. With `keep`, it stays though the plan is replaced."""
        run = self.run
        if len(run.notes) < _MAX_NOTES:
            run.notes.append(text)
        if keep:
            run.kept_notes = len(run.notes)

    def remark(self, text: str, keep: bool = False) -> None:
        """A note that the items of a `for` would otherwise repeat."""
        if text not in self.run.notes:
            self.add_note(text, keep)

    def set_timer(self, delay_ms: int, kind: str, id: str) -> None:
        heappush(self.run.timers, (self.run.now + delay_ms, kind, id))

    def pause(self) -> None:
        """Stop the run's clocks."""
        if self.run.paused_at is None:
            self.run.paused_at = self.run.now

    def unpause(self) -> None:
        """Unless a step still waits for approval, or sleeps."""
        run = self.run
        if run.paused_at is not None and not run.waiting and not run.open_sleeps:
            self.extend(run.now - run.paused_at)
            run.paused_at = None

    def extend(self, paused_ms: int) -> None:
        self.run.deadline += paused_ms
        self.run.paused_ms += paused_ms

    def decide(self, verdict: Status, error: str | None = None) -> None:
        """The first verdict stands."""
        if self.run.verdict is None:
            self.run.verdict, self.run.error = verdict, error
        elif self.run.phase is Phase.JOINING:
            self.run.explains = False

    def spend(self, size: int) -> bool:
        """Counts bytes that the run takes on. Past its limit it fails, and this gives False."""
        self.run.spent_bytes += size
        if self.run.spent_bytes <= (limit := self.limits.max_run_bytes):
            return True
        self.fail(f"the run's values are over the limit of {limit:,} bytes (max_run_bytes)")
        return False

    def fail(self, error: str) -> None:
        self.decide(Status.FAILED, error)


def describe(step: Step) -> str:
    return f"step {step.plan.number} ({step.plan.tool})"
