"""Finding out what became of a write in `doubt`: from its tool's verifier, or from a person.

The first look-up is made at once, since "it was applied" always counts. "It was not" counts only
from a look-up that began after the attempt could have landed.
"""

from typing import Any

from pydantic_core import to_json

from parl_core.machine import calls, deadlines, doubt, events, usage
from parl_core.machine.call_state import CallState
from parl_core.machine.kinds import tool
from parl_core.machine.transition import Transition, describe_call
from parl_schemas.limits import FOREVER_MS
from parl_schemas.messages import LOOK_UP
from parl_schemas.outcomes import Status
from parl_schemas.records import Settlement


def look_up(tx: Transition, id: str) -> None:
    write = tx.run.calls.by_id[id]
    verifier = tx.catalog.tools[write.current_tool].verifier
    assert write.doubt is not None and verifier is not None
    write.doubt.look_ups += 1
    write.doubt.is_last_look_up = tx.run.now >= write.doubt.lands_until
    name = f"{id}{LOOK_UP}{write.doubt.look_ups}"
    call = CallState(name, verifier, write.args, write.step_number, verifies=id)
    tool.TOOL.begin(tx, calls.add(tx.run, call))


def on_looked_up(tx: Transition, call: CallState) -> None:
    assert call.verifies is not None
    run, write = tx.run, tx.run.calls.by_id[call.verifies]
    assert write.doubt is not None
    found, call.output = call.output if isinstance(call.output, dict) else {}, None
    applied = found.get("applied")
    if applied is True:
        events.add_note_once(run, f"{describe_call(write)} was in doubt, and was found applied")
        _on_applied(tx, write, found.get("output"), call.output_bytes)
    elif applied is not False:
        _stay_in_doubt(tx, write, f"its look-up failed: {call.error}")
    elif write.doubt.is_last_look_up:
        events.add_note_once(run, f"{describe_call(write)} was in doubt, and was found not applied")
        _on_not_applied(tx, write, f"{write.error}; a look-up found that it did not happen")
    elif write.doubt.lands_until < FOREVER_MS:
        wait_ms = max(write.doubt.lands_until - run.now, 0)
        deadlines.set_timer(run, wait_ms, doubt.LOOK_UP_TIMER, write.id)
    else:
        _stay_in_doubt(tx, write, "a look-up found nothing, but its thread was still running")


def on_settlement(tx: Transition, settlement: Settlement) -> None:
    write = tx.run.calls.by_id.get(settlement.call)
    if write is None or write.waits_for != "settlement" or write.tries != settlement.attempts:
        return
    assert write.doubt is not None
    write.doubt.note = settlement.note
    calls.record_decision(write, settlement.by)
    if settlement.applied:
        usage.spend(tx, size := len(to_json(settlement.output)))
        _on_applied(tx, write, settlement.output, size)
    else:
        write.free_attempts += 1  # A person who says so gets a retry, however many are left.
        _on_not_applied(tx, write, "settled: it did not happen")


def _on_applied(tx: Transition, write: CallState, output: Any, size: int) -> None:
    doubt.close(tx, write)
    write.in_doubt, write.output, write.output_bytes = False, output, size
    tool.count_write(tx, write)
    tool.TOOL.end(tx, write, Status.SUCCESS)


def _on_not_applied(tx: Transition, write: CallState, error: str) -> None:
    assert write.doubt is not None
    doubt.close(tx, write)
    write.in_doubt, write.doubt.cleared, write.doubt.lands_until = False, write.attempt, 0
    tool.retry(tx, write, None, error)


def _stay_in_doubt(tx: Transition, write: CallState, cause: str) -> None:
    write.error = f"{write.error}; {cause}"
    if not doubt.wait_for_person(tx, write):
        tool.end_unknown(tx, write)
