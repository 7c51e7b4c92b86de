"""Faults to plant in the real code, to show that the checkers can see them."""

from collections.abc import Callable
from typing import NamedTuple

from parl_core.machine import Machine, deadlines, graph, machine, undo
from parl_core.machine.commands import SetTimer
from parl_core.machine.kinds import tool
from parl_infra.ledger import Ledger
from parl_schemas.messages import Call
from parl_schemas.records import Decision, Failure, Result


class Plant(NamedTuple):
    install: Callable  # Takes a `pytest.MonkeyPatch`.
    checker: str  # The one that should catch it.
    common: tuple[str, ...] = ()  # Faults that bring it out, and that each seed then has often.


def _attempt_in_key(patch):
    key = Call.ledger_key.fget
    patch.setattr(Call, "ledger_key", property(lambda call: f"{key(call)}:{call.attempt}"))


def _superseded_result(patch):
    handle = machine._HANDLERS[Result]

    def on_result(tx, result):
        if call := tx.run.calls.by_id.get(result.call):
            handle(tx, result.model_copy(update={"attempt": call.attempt}))

    patch.setitem(machine._HANDLERS, Result, on_result)


def _timers_not_rearmed(patch):
    restart = Machine.restart
    patch.setattr(
        Machine, "restart", lambda *args: [c for c in restart(*args) if not isinstance(c, SetTimer)]
    )


def _revoke_skips_ledger(patch):
    async def revoke(ledger, call):
        return call.failed(Failure.REVOKED, "it was taken back")

    patch.setattr(Ledger, "revoke", revoke)


def _decline_skips_ledger(patch):
    decline = Ledger.decline

    async def unrecorded(ledger, call, result):
        if result.failure is Failure.UNAVAILABLE:
            return result
        return await decline(ledger, call, result)

    patch.setattr(Ledger, "decline", unrecorded)


def _fallback_in_doubt(patch):
    fall_back = tool._fall_back

    def regardless(tx, call):
        in_doubt, call.in_doubt = call.in_doubt, False
        fell = fall_back(tx, call)
        call.in_doubt = in_doubt and not fell
        return fell

    patch.setattr(tool, "_fall_back", regardless)


def _retry_after_ignored(patch):
    def on_result(tx, result):
        tool.on_result(tx, result.model_copy(update={"retry_after_ms": None}))

    patch.setitem(machine._HANDLERS, Result, on_result)


def _never_hurries(patch):
    patch.setattr(deadlines, "near_at", lambda tx: None)


def _decision_for_any_arguments(patch):
    def on_decision(tx, decision):
        graph.on_decision(tx, decision.model_copy(update={"args_hash": None}))

    patch.setitem(machine._HANDLERS, Decision, on_decision)


def _undos_oldest_first(patch):
    advance = undo.advance

    def reversing(tx):
        if not any(call.undoes for call in tx.run.calls.by_id.values()):
            tx.run.calls.undoable.reverse()
        return advance(tx)

    patch.setattr(undo, "advance", reversing)


PLANTS = {
    "attempt-in-key": Plant(_attempt_in_key, "once"),
    "superseded-result": Plant(
        _superseded_result, "answer", ("record duplicated", "call duplicated")
    ),
    "timers-not-rearmed": Plant(_timers_not_rearmed, "ends"),
    "revoke-skips-ledger": Plant(_revoke_skips_ledger, "honest"),
    "decline-skips-ledger": Plant(
        _decline_skips_ledger, "once", ("duplicate met an open breaker", "tool outlasted its lease")
    ),
    "fallback-in-doubt": Plant(_fallback_in_doubt, "once", ("tool went down after the effect",)),
    "retry-after-ignored": Plant(_retry_after_ignored, "waits"),
    "never-hurries": Plant(_never_hurries, "deadline"),
    "decision-for-any-arguments": Plant(
        _decision_for_any_arguments, "approval", ("decision for other arguments",)
    ),
    "undos-oldest-first": Plant(_undos_oldest_first, "undo"),
}
