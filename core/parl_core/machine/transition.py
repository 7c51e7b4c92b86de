"""One record's pass through the machine: the run, and what the record has led to so far."""

from collections import deque
from collections.abc import Mapping
from typing import TypeVar

from parl_core.machine import statuses
from parl_core.machine.call_state import CallState
from parl_core.machine.commands import Command
from parl_core.machine.state import Phase, Run, Step
from parl_schemas.catalog import Catalogs
from parl_schemas.outcomes import Status

S = TypeVar("S", Phase, Status)


class InvalidRun(Exception):
    """The machine has broken a rule of its own. Only a checked machine looks for that."""


class Transition:
    __slots__ = (
        "catalog",
        "catalogs",
        "checked",
        "commands",
        "ended_calls",
        "ended_steps",
        "limits",
        "ready_steps",
        "run",
    )

    def __init__(self, run: Run, catalogs: Catalogs, checked: bool = False) -> None:
        self.run = run
        self.catalogs = catalogs
        self.checked = checked
        self.catalog = catalog = catalogs[run.catalog]
        own = run.request.limits
        self.limits = catalog.limits.model_copy(update=own) if own else catalog.limits
        self.commands: list[Command] = []
        # Queues instead of recursion: one failure may skip a chain of thousands of steps.
        self.ready_steps: deque[Step] = deque()
        self.ended_calls: deque[CallState] = deque()
        self.ended_steps: list[int] = []

    def set_phase(self, phase: Phase) -> None:
        if self.checked:
            check_change("the run", statuses.PHASES, self.run.phase, phase)
        self.run.phase = phase

    def set_call_status(self, call: CallState, status: Status) -> None:
        if self.checked:
            check_change(f"call {call.id}", statuses.CALLS, call.status, status)
        call.status = status


def check_change(what: str, legal: Mapping[S, set[S]], old: S, new: S) -> None:
    if new is not old and new not in legal.get(old, ()):
        raise InvalidRun(f"{what} may not go from {old} to {new}")


def describe(step: Step) -> str:
    return f"step {step.plan.number} ({step.plan.tool})"


def describe_call(call: CallState) -> str:
    return f"step {call.step_number} ({call.current_tool})"
