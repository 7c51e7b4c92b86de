"""Faults to plant in the real code, to show that the checkers can see them."""

from collections.abc import Callable
from typing import NamedTuple

from parl_core.machine import Machine, deadlines, doubt, graph, machine, undo
from parl_core.machine.commands import SetTimer
from parl_core.machine.kinds import receive, tool
from parl_executor.agent_instances import AgentInstances
from parl_executor_python.agents.call_log import CallLog
from parl_infra.ledger import Ledger
from parl_orchestrator.dormant_runs import DormantRuns
from parl_schemas.messages import Call
from parl_schemas.records import Decision, Failure, Result, Send


class Plant(NamedTuple):
    install: Callable  # Takes a `pytest.MonkeyPatch`.
    checker: str  # The one that should catch it.
    common: tuple[str, ...] = ()  # Faults that bring it out, and that each seed then has often.
    needs_an_agent: bool = False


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


def _dormant_timers_lost(patch):
    patch.setattr(DormantRuns, "_set_timer", lambda runs: None)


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


def _early_no_believed(patch):
    note_attempt = doubt.note_attempt

    def landed(tx, call, result):
        note_attempt(tx, call, result)
        call.doubt.lands_until = 0

    patch.setattr(doubt, "note_attempt", landed)


def _calls_matched_by_position(patch):
    patch.setattr(CallLog, "_key", lambda log, tool, args: ("", ""))


def _results_replayed_by_id(patch):
    add_results = CallLog.add_results

    def sorting(log, event):
        add_results(log, event)
        log._results = {id: result._replace(position=id) for id, result in log._results.items()}

    patch.setattr(CallLog, "add_results", sorting)


def _any_instance_goes_on(patch):
    take = AgentInstances._take

    def ignoring_after(instances, turn):
        if slot := instances._slots.get((turn.key, turn.created_at)):
            turn = turn.model_copy(update={"after": slot.reply.digest})
        return take(instances, turn)

    patch.setattr(AgentInstances, "_take", ignoring_after)


def _new_writes_not_held(patch):
    take_commands = CallLog.take_commands

    def regardless(log):
        log.unmatched_writes.clear()
        return take_commands(log)

    patch.setattr(CallLog, "take_commands", regardless)


def _message_ids_forgotten(patch):
    def on_send(tx, send):
        if tx.run.agent is not None:
            tx.run.agent.mailbox.message_ids.pop(send.message_id, None)
        receive.on_send(tx, send)

    patch.setitem(machine._HANDLERS, Send, on_send)


_READS_DEPLOYED = "deploy added or dropped reads"
_TURNS_ASTRAY = ("turn duplicated", "turn sent to another executor")

PLANTS = {
    "attempt-in-key": Plant(_attempt_in_key, "once"),
    "superseded-result": Plant(
        _superseded_result, "answer", ("record duplicated", "call duplicated")
    ),
    "timers-not-rearmed": Plant(_timers_not_rearmed, "ends"),
    "dormant-timers-lost": Plant(_dormant_timers_lost, "ends"),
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
    "early-no-believed": Plant(_early_no_believed, "once", ("request landed late",)),
    "calls-matched-by-position": Plant(
        _calls_matched_by_position, "once", (_READS_DEPLOYED,), needs_an_agent=True
    ),
    "results-replayed-by-id": Plant(
        _results_replayed_by_id, "goes-on", ("instance evicted",), needs_an_agent=True
    ),
    "any-instance-goes-on": Plant(
        _any_instance_goes_on, "goes-on", (_READS_DEPLOYED, *_TURNS_ASTRAY), needs_an_agent=True
    ),
    "new-writes-not-held": Plant(
        _new_writes_not_held, "blocks", ("deploy altered a write",), needs_an_agent=True
    ),
    "message-ids-forgotten": Plant(
        _message_ids_forgotten, "messages", ("message sent twice",), needs_an_agent=True
    ),
}
