"""What a run tells its clients: events, notes for the outcome, and where to send them."""

from itertools import takewhile
from typing import Any

from parl_core.machine import statuses
from parl_core.machine.commands import SendReply
from parl_core.machine.state import Run, Step
from parl_core.machine.transition import Transition, check_change, describe
from parl_schemas import messages
from parl_schemas.outcomes import Status, as_text, read_events
from parl_schemas.records import Progress

_MAX_NOTES = 20
_MAX_PROGRESS_BYTES = 16_000_000
_EVENT_BYTES = 40  # What an event takes besides its value.
_MAX_CHANNELS = 64  # A client that is dropped still finds the outcome in the store.
_NEW_REPLY = "the model begins another reply"
WITHHELD = "(not shown, since it may hold a secret argument)"


def add(run: Run, kind: str, detail: Any = None) -> None:
    run.events.entries.append((run.now - run.created_at, kind, None, None, 0, detail))


def mark_step(
    tx: Transition, step: Step, status: Status, attempt: int = 0, detail: Any = None
) -> None:
    """Sets a step's status, with an event unless the step is nested."""
    run, plan = tx.run, step.plan
    if tx.checked:
        check_change(describe(step), statuses.STEPS, step.status, status)
    step.status = status
    if not plan.nested:
        run.events.entries.append(
            (run.now - run.created_at, status, plan.number, plan.tool, attempt, detail)
        )


def on_progress(tx: Transition, progress: Progress) -> None:
    run, events = tx.run, tx.run.events
    call = run.calls.by_id.get(progress.call)
    if call is None or call.status is not Status.RUNNING or not call.is_out:
        return
    if call.attempt != progress.attempt:
        return
    events.progress_bytes += progress.size + _EVENT_BYTES
    if events.progress_bytes > _MAX_PROGRESS_BYTES:
        add_note_once(run, f"progress events stop at {_MAX_PROGRESS_BYTES:,} bytes", keep=True)
        return
    ms, tool = run.now - run.created_at, call.current_tool
    if progress.piece is None:
        events.entries.append((ms, "progress", call.step_number, tool, call.tries, progress.value))
    elif not _may_show_secret(tx, tool):
        if not progress.piece and _streamed_text(run):
            add(run, "restart", [_NEW_REPLY, []])
        events.entries.append((ms, "text", call.step_number, tool, call.tries, progress.value))


def _may_show_secret(tx: Transition, model_tool: str) -> bool:
    """A model may quote a secret before a call shows it to be one, or across two pieces."""
    tools = tx.catalog.tools
    owners = (tools[name].agent for name in tx.catalog.tools_with_secrets)
    return bool(tx.run.secrets.values) or tools[model_tool].agent in owners


def _streamed_text(run: Run) -> str:
    """What a framework agent's model has streamed of its latest reply."""
    entries = takewhile(lambda entry: entry[1] != "restart", reversed(run.events.entries))
    return "".join([entry[5] for entry in entries if entry[1] == "text"][::-1])


def add_answer(run: Run) -> None:
    """The whole answer as one event. Unless it has to be masked, the event only points to it."""
    add(run, "text", as_text(run.verdict.answer) if run.secrets.values else None)


def complete_text(run: Run) -> None:
    """For a framework agent: the text since the last restart must be the answer."""
    if (streamed := _streamed_text(run)) != run.verdict.answer:
        if streamed:
            add(run, "restart", ["the answer is not the model's text", []])
        add_answer(run)


def add_note(run: Run, text: str, keep: bool = False, always: bool = False) -> None:
    """With `keep` the note stays though the plan is replaced. `always` ignores the limit."""
    events = run.events
    if always or len(events.notes) < _MAX_NOTES:
        events.notes += (text,)
    if keep:
        events.kept_notes = len(events.notes)


def add_note_once(run: Run, text: str, keep: bool = False) -> None:
    """For a note that the items of a `for` would otherwise repeat."""
    if text not in run.events.notes:
        add_note(run, text, keep)


def keep_notes(run: Run) -> None:
    run.events.kept_notes = len(run.events.notes)


def drop_plans_notes(run: Run) -> None:
    run.events.notes = run.events.notes[: run.events.kept_notes]


def subscribe(run: Run, channel: str, to_events: bool = False) -> None:
    events = run.events
    events.outcome_channels = _with(events.outcome_channels, channel)
    if to_events:
        events.event_channels = _with(events.event_channels, channel)


def _with(channels: tuple[str, ...], channel: str) -> tuple[str, ...]:
    return channels if channel in channels else (*channels, channel)[-_MAX_CHANNELS:]


def unsubscribe_all(run: Run) -> None:
    run.events.outcome_channels = run.events.event_channels = ()


def reply(run: Run, channels: tuple[str, ...], start: int = 0) -> SendReply:
    """The events from `start` on."""
    if run.secrets.values and not start:  # Some secrets may have been learnt after their event.
        scrub(run, 0)
    events = read_events(run.events.entries, run.created_at, start, run.verdict.answer)
    return SendReply(
        channels, messages.Events(request_id=run.request_id, tenant=run.tenant, events=events)
    )


def scrub(run: Run, start: int, withhold: bool = False) -> None:
    """Masks the secrets in the events from `start` on. `withhold` leaves causes out whole."""
    scrubber, events = run.secrets.scrubber, run.events
    for index in range(start, len(events.entries)):
        ms, what, step, tool, attempt, detail = events.entries[index]
        if what == Status.WAITING:
            detail = detail | {"args": scrubber.value(detail["args"])}
        elif what == "progress":
            detail = scrubber.value(detail)
        elif what == "restart":
            detail = [WITHHELD if withhold else scrubber.text(detail[0]), detail[1]]
        elif what != "end" and isinstance(detail, str):
            is_cause = (step is not None and what != "text") or what == "replan"
            detail = WITHHELD if withhold and is_cause else scrubber.text(detail)
        events.entries[index] = (ms, what, step, tool, attempt, detail)
