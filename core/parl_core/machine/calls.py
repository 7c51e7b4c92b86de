"""A run's table of calls, and the interface behind which the kinds of call differ."""

from abc import ABC, abstractmethod

from parl_core.machine import deadlines, verdict
from parl_core.machine.call_state import CallState, Decided
from parl_core.machine.state import Run
from parl_core.machine.transition import Transition
from parl_schemas.outcomes import Status, StepOutcome, WaitsFor


class CallKind(ABC):
    """How one kind of call is made. A kind has no state: it keeps what it needs in the call.

    The graph calls `begin`, and the kind calls `end` once, at once or on a later record.
    """

    name: str
    """Stored with the kind's timers, so it never changes."""
    stops_clock = False
    """The run can't time out while such a call is running."""
    is_child_run = False

    @abstractmethod
    def start(self, tx: Transition, call: CallState) -> None:
        """The call has just become RUNNING."""

    def stop(self, tx: Transition, call: CallState, reason: str) -> None:
        """The run no longer wants this call. A write may end only once its fate is known."""
        self.end(tx, call, Status.CANCELLED, reason)

    def restore(self, tx: Transition, call: CallState) -> None:  # noqa: B027
        """A new process has resumed the run. Ask again for whatever died with the old process."""

    def describe(self, call: CallState, shown: StepOutcome) -> None:  # noqa: B027
        """Fill in what the outcome shows only for this kind."""

    def on_timer(self, tx: Transition, call: CallState) -> None:  # noqa: B027
        """A timer from `set_timer` is due, and the call is still running."""

    def set_timer(self, tx: Transition, call: CallState, delay_ms: int) -> None:
        deadlines.set_timer(tx.run, delay_ms, self.name, call.id)

    def begin(self, tx: Transition, call: CallState) -> None:
        calls = tx.run.calls
        tx.set_call_status(call, Status.RUNNING)
        call.writes_applied_at_start = calls.writes_applied
        call.ledgered = call.undoes is not None or tx.catalog.tools[call.tool].profile.ledgered
        calls.running += 1
        if call.ledgered:
            calls.running_writes += 1
        if self.is_child_run:
            calls.running_children += 1
        if self.stops_clock:
            calls.running_pauses += 1
            deadlines.pause(tx.run)
        self.start(tx, call)

    def end(
        self, tx: Transition, call: CallState, status: Status, error: str | None = None
    ) -> None:
        run, calls = tx.run, tx.run.calls
        tx.set_call_status(call, status)
        call.error, call.backing_off = error, False
        call.ended_at = call.ended_at or run.now
        calls.running -= 1
        if call.ledgered is not False:
            calls.running_writes -= is_ledgered(tx, call)
        if self.is_child_run:
            calls.running_children -= 1
        if self.stops_clock:
            calls.running_pauses -= 1
            deadlines.unpause(run)
        tx.ended_calls.append(call)
        if status is Status.UNKNOWN:
            verdict.fail_for_doubt(run, call)


def add(run: Run, call: CallState) -> CallState:
    run.calls.by_id[call.id] = call
    return call


def remove(run: Run, call: CallState) -> None:
    call.step_id = None
    del run.calls.by_id[call.id]


def running(run: Run) -> list[CallState]:
    return [call for call in run.calls.by_id.values() if call.status is Status.RUNNING]


def wait_for_person(run: Run, call: CallState, what: WaitsFor) -> None:
    call.waits_for = what
    run.calls.awaiting_person += 1
    deadlines.pause(run)


def stop_waiting(run: Run, call: CallState) -> None:
    if call.waits_for is not None:
        call.waits_for = None
        run.calls.awaiting_person -= 1
        deadlines.unpause(run)


def record_decision(call: CallState, by: str | None) -> Decided:
    """With no name, the record keeps that of an earlier decision."""
    decided = call.decided = call.decided or Decided()
    decided.by = by or decided.by
    return decided


def acts_as_write(tx: Transition, call: CallState) -> bool:
    return call.undoes is not None or tx.catalog.tools[call.tool].profile.acts_as_write


def is_ledgered(tx: Transition, call: CallState) -> bool:
    """Of the current attempt. Under format 1, only calls that act as writes were ledgered."""
    return acts_as_write(tx, call) if call.ledgered is None else call.ledgered


def make_ledgered(tx: Transition, call: CallState, ledgered: bool) -> None:
    """For a running call's next attempt. A call that has been ledgered stays so."""
    was_ledgered = is_ledgered(tx, call)
    call.ledgered = was_ledgered or ledgered
    tx.run.calls.running_writes += call.ledgered - was_ledgered


def count_writes(run: Run, applied: int, undoable: list[str]) -> None:
    run.calls.writes_applied += applied
    run.calls.undoable += undoable


def pop_undoable(run: Run) -> None:
    run.calls.undoable.pop()
