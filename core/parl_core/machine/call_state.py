"""The state of one call. `parl_core.snapshots` says how it is stored."""

from dataclasses import dataclass
from typing import Any

from parl_schemas.outcomes import Attempt, Cached, Status, WaitsFor


@dataclass(slots=True)
class Doubt:
    """A write that may have been applied, while that is being found out."""

    lands_until: int = 0  # Before this, "not applied" proves nothing.
    look_ups: int = 0
    is_open: bool = False  # The call has no attempt out, and waits for a look-up or a person.
    is_last_look_up: bool = False
    cleared: int = 0  # The attempts up to this one were found not to be applied.
    note: str | None = None  # Of the person who settled it.


@dataclass(slots=True)
class Decided:
    """A person's part in a call."""

    by: str | None = None
    approved: bool = False
    original_args: dict[str, Any] | None = None  # If the approver changed them.


@dataclass(slots=True)
class CallState:
    """One use of a tool, through all its attempts. It may outlive the step that made it."""

    id: str
    tool: str
    args: dict[str, Any]
    step_number: int
    step_id: int | None = None  # None for an undo, and once the call's plan has been replaced.
    status: Status = Status.NOT_STARTED
    output: Any = None
    output_bytes: int = 0  # As JSON.
    error: str | None = None
    details: dict[str, Any] | None = None  # Of the latest result, for a framework agent.
    started_at: int | None = None
    ended_at: int | None = None
    writes_applied_at_start: int = 0
    writes_before: int = 0  # And waits, in the plan in Python that asked for it.
    undoes: str | None = None  # The id of the call that this one is the undo of.
    copy_of: str | None = None  # A replan repeated that call, so this one was never made.
    copies: tuple[str, ...] = ()

    attempt: int = 0
    free_attempts: int = 0  # They don't count against the current tool's retries.
    sent_back: int = 0  # Attempts that an executor of another version returned untried.
    history: tuple[Attempt, ...] = ()  # Empty until an attempt fails.
    dispatched_at: int = 0
    ledgered: bool | None = None  # Of the current attempt. None in a snapshot of format 1.
    dispatch_offset: int | None = None  # Of the record that led to a ledgered attempt.
    backing_off: bool = False
    in_doubt: bool = False  # An earlier attempt may have been applied.
    applied: bool = False  # The call failed, but only after its tool had succeeded.
    revoke_reason: str | None = None  # Set while the call is being taken back.
    fallbacks: tuple[str, ...] = ()  # The tools that the call has gone on to, in order.
    unbatched: bool = False  # The call may be what failed a batch.
    needs_fresh_result: bool = False  # It replaces a speculative call from before a write.
    cached: Cached | None = None
    lacks_safeguard: bool = False  # A deploy has made its tool wait for approval or the plan's end.

    needs_approval: bool = False  # An executor has found that its tool's condition holds.
    waits_for: WaitsFor | None = None  # An answer or a settlement.
    decided: Decided | None = None
    doubt: Doubt | None = None
    verifies: str | None = None  # The id of the write that this call looks up.

    child_id: str | None = None  # The request_id of the run that makes this call.
    reminders: int = 0  # How often that run has been submitted.
    child_writes_standing: int = 0
    child_tokens: int = 0  # What that run has reported so far.
    is_child_counted: bool = False  # Its final usage is part of this run's.
    made_for: str | None = None  # For a write taken over from a child: the call that started it.

    @property
    def tries(self) -> int:
        """Attempts, as a user counts them."""
        return self.attempt - self.sent_back

    @property
    def is_out(self) -> bool:
        """Of a running call: whether its latest attempt has yet to end."""
        return not self.backing_off and (self.doubt is None or not self.doubt.is_open)

    @property
    def original_args(self) -> dict[str, Any] | None:
        return None if self.decided is None else self.decided.original_args

    @property
    def current_tool(self) -> str:
        return self.fallbacks[-1] if self.fallbacks else self.tool
