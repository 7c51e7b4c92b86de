"""The runs of one log, and the one method that changes them."""

from collections.abc import Callable
from typing import Any

from parl_core.machine import (
    admission,
    agent_turns,
    agents,
    calls,
    deadlines,
    ending,
    events,
    graph,
    masking,
    notifications,
    planner,
    programs,
    settling,
    threads,
    timers,
    verdict,
    versions,
)
from parl_core.machine.commands import (
    AGENT_HOSTS,
    CloseTurn,
    Command,
    LookUpOutcome,
    PublishOutcome,
    SendReply,
)
from parl_core.machine.kinds import child_run, kind_of, question, tool
from parl_core.machine.report import report, report_live
from parl_core.machine.state import Phase, Run
from parl_core.machine.transition import Transition
from parl_core.machine.validate import validate
from parl_schemas.agents import AgentReply
from parl_schemas.catalog import RULES, Catalogs
from parl_schemas.messages import Call, Receipt
from parl_schemas.outcomes import Outcome
from parl_schemas.records import (
    Admit,
    Cancel,
    ChildEnded,
    Decision,
    NextTurn,
    Outage,
    Progress,
    Response,
    Result,
    Resume,
    RunRecord,
    Send,
    Settlement,
    Submit,
    ThreadReady,
    Timer,
    Tokens,
    TokensUsed,
    Unserved,
    Watch,
)

_SKEW_MS = 60_000


class Machine:
    def __init__(self, catalogs: Catalogs, checked: bool = False) -> None:
        """A `checked` machine raises `InvalidRun` when it breaks its own rules. It is for tests."""
        self.catalogs = catalogs
        self.checked = checked
        self.runs: dict[str, Run] = {}
        # Runs that ended lately, with the offset of their last record. The host forgets them.
        self.finished: dict[str, int] = {}

    def apply(self, record: RunRecord, offset: int, at: int) -> list[Command]:
        """`offset` is the record's place in the log, and `at` the time that it was logged."""
        key = record.key
        run = self.runs.get(key)
        if run is None:
            return self._apply_to_none(record, key, offset, at)
        if offset <= run.offset:
            return []  # The run's snapshot already covers it.
        before, run.offset = run.now, offset
        if type(record) is Timer:
            if record.at > max(before, at, run.deadlines.host_timer_at or 0) + _SKEW_MS:
                return []  # The run never set it, and it would move the run's clock for good.
            at = max(at, record.at)
        run.now = max(before, at)
        if run.phase is Phase.ADMITTING:
            return self._apply_before_admission(run, record)
        if type(record) is Resume:
            deadlines.resume(run, run.now - before)
        return self._transition(run, record)

    def view(self, run: Run) -> Outcome:
        return report(run, self.catalogs[run.catalog])

    def status(self, run: Run) -> Outcome:
        """`view`, with what a diagnosis needs of the run's events."""
        return report_live(run, self.catalogs[run.catalog])

    def calls_in_flight(self, run: Run) -> list[Call]:
        """As they were sent."""
        if not run.catalog:
            return []
        tx = Transition(run, self.catalogs)
        return [tool.message(tx, call) for call in tool.in_flight(tx)]

    def restart(self, run: Run, now: int) -> list[Command]:
        """For a run that is restored from a snapshot: the work that died with its last host."""
        commands: list[Command] = []
        if run.rules < RULES and run.phase is not Phase.ADMITTING:
            commands.append(deadlines.set_host_timer(run, run.now, run.now))  # Brings new rules.
        elif (at := run.deadlines.host_timer_at) is not None:
            commands.append(deadlines.set_host_timer(run, at, now))
        if run.phase is Phase.ADMITTING:
            return [*commands, admission.ask(run)]
        tx = Transition(run, self.catalogs)
        tool.repeat_revokes(tx)
        if run.phase is Phase.QUEUED:
            commands.append(admission.await_thread(run))
        if run.events.event_channels:
            commands.append(events.reply(run, run.events.event_channels))
        return commands + tx.commands

    def _apply_to_none(self, record: RunRecord, key: str, offset: int, at: int) -> list[Command]:
        if key in self.finished:
            return _look_up(record) if offset > self.finished[key] else []
        if type(record) is not Submit:
            return _look_up(record)
        run = self.runs[key] = admission.new_run(record, offset, at)
        if record.catalog is not None and record.catalog in self.catalogs:
            run.catalog = record.catalog
            return self._transition(run, record)
        admission.hold(run, record)
        return admission.ask_with_timer(run)

    def _apply_before_admission(self, run: Run, record: RunRecord) -> list[Command]:
        if type(record) is Timer:
            return admission.ask_with_timer(run) if record.at == run.deadlines.host_timer_at else []
        if type(record) is not Admit:
            admission.hold(run, record)
            return []
        if record.submit != run.request.submit_offset:
            return []
        if record.catalog is None:  # The name belongs to a finished run.
            del self.runs[run.key]
        elif record.catalog in self.catalogs:
            run.catalog = record.catalog
        else:
            return admission.ask_with_timer(run)
        commands: list[Command] = []
        for early in admission.release(run):
            commands += self._transition(run, early) if run.key in self.runs else _look_up(early)
        return commands

    def _transition(self, run: Run, record: RunRecord) -> list[Command]:
        tx, old_events = Transition(run, self.catalogs, self.checked), len(run.events.entries)
        _HANDLERS[type(record)](tx, record)
        if tx.catalog.has_noncritical and not run.deadlines.deadline_near and deadlines.is_near(tx):
            graph.skip_noncritical(tx)
        graph.advance(tx)
        if run.agent is not None:
            (agents if run.agent.program is None else programs).advance(tx, run.agent)
        if run.has_next_turn:
            threads.make_way(run)
        ending.advance(tx)
        is_done = run.phase is Phase.DONE
        if tx.catalog.tools_with_secrets:
            events.scrub(run, 0 if is_done else old_events, masking.may_learn_more(tx))
        if run.events.event_channels and len(run.events.entries) > old_events:
            tx.commands.append(events.reply(run, run.events.event_channels, old_events))
        if is_done:
            self._finish(tx)
        else:
            deadlines.update_host_timer(tx)
        if self.checked:
            validate(run)
        return tx.commands

    def _finish(self, tx: Transition) -> None:
        run, key = tx.run, tx.run.key
        del self.runs[key]
        self.finished[key] = run.offset
        outcome = report(run, tx.catalog)
        if tx.catalog.fleet.notices:
            notifications.notify_end(tx, outcome)
        tx.commands.append(PublishOutcome(outcome, run.events.outcome_channels))


def _on_submit(tx: Transition, submit: Submit) -> None:
    run, fingerprint = tx.run, submit.fingerprint
    if run.phase is Phase.ADMITTING:
        admission.begin(tx, submit, fingerprint)
    if submit.reply_to is None:
        return
    own = run.request.fingerprint
    if fingerprint == own or own in submit.fingerprints:
        events.subscribe(run, submit.reply_to)
    if submit.receipt:
        receipt = Receipt(request_id=run.request_id, tenant=run.tenant, fingerprint=own)
        tx.commands.append(SendReply((submit.reply_to,), receipt))


def _on_cancel(tx: Transition, cancel: Cancel) -> None:
    was_cancelled = tx.run.verdict.is_cancelled
    verdict.cancel(tx.run, cancel.error_code, cancel.error, not cancel.parent_failed)
    if tx.run.verdict.is_cancelled and not was_cancelled:
        child_run.cancel_again(tx)


def _on_watch(tx: Transition, watch: Watch) -> None:
    events.subscribe(tx.run, watch.reply_to, to_events=watch.want == "events")
    if watch.want == "status":
        tx.commands.append(SendReply((watch.reply_to,), report_live(tx.run, tx.catalog)))
    else:
        tx.commands.append(events.reply(tx.run, (watch.reply_to,)))


def _on_resume(tx: Transition, resume: Resume) -> None:
    events.unsubscribe_all(tx.run)
    versions.take_rules(tx, resume.rules)
    for call in calls.running(tx.run):
        kind_of(tx.catalog, call.tool).restore(tx, call)
    planner.restore(tx)
    agent_turns.restore(tx)
    if tx.run.phase is Phase.QUEUED:
        tx.commands.append(admission.await_thread(tx.run))


def _on_unserved(tx: Transition, unserved: Unserved) -> None:
    if (agent := tx.run.agent) is not None and unserved.tool in (AGENT_HOSTS, agent.name):
        agent_turns.on_unserved(tx)
    else:
        tool.on_unserved(tx, unserved.tool)


def _on_outage(tx: Transition, outage: Outage) -> None:
    sent = (call.dispatched_at for call in tool.in_flight(tx) if call.current_tool == outage.tool)
    since = min(sent, default=outage.since)
    if since is not None and tx.run.now - since >= deadlines.OUTAGE_MS:
        deadlines.add_downtime(tx.run, since, outage.tool)


def _on_result(tx: Transition, result: Result) -> None:
    if result.entry is not None:
        versions.add_entry(tx, result.entry)
        programs.on_catalog_change(tx)
    tool.on_result(tx, result)


def _on_timer(tx: Transition, timer: Timer) -> None:
    versions.take_rules(tx, timer.rules)
    timers.on_timer(tx, timer.at)


_HANDLERS: dict[type[RunRecord], Callable[[Transition, Any], None]] = {
    Submit: _on_submit,
    Admit: lambda tx, admit: None,  # A second one, from another owner or another try.
    Tokens: admission.on_tokens,
    Result: _on_result,
    AgentReply: lambda tx, reply: (programs if tx.run.program else agents).on_reply(tx, reply),
    ChildEnded: child_run.on_child_ended,
    TokensUsed: child_run.on_tokens_used,
    ThreadReady: admission.on_thread_ready,
    NextTurn: threads.on_next_turn,
    Timer: _on_timer,
    Unserved: _on_unserved,
    Outage: _on_outage,
    Cancel: _on_cancel,
    Decision: graph.on_decision,
    Response: question.on_response,
    Settlement: settling.on_settlement,
    Send: agents.on_send,
    Progress: events.on_progress,
    Watch: _on_watch,
    Resume: _on_resume,
}


def _look_up(record: RunRecord) -> list[Command]:
    """The record's run is not live, so whoever waits for it is answered from the store."""
    if type(record) is NextTurn:
        return [CloseTurn(record.tenant, record.request_id, record.thread)]
    if type(record) is Submit and record.parent is not None:
        return [LookUpOutcome(record.tenant, record.request_id, record.parent)]
    if isinstance(record, Submit | Watch | Send) and record.reply_to is not None:
        return [LookUpOutcome(record.tenant, record.request_id, record.reply_to)]
    return []
