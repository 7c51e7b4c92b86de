"""The runs of one log, and the one method that changes them."""

from collections.abc import Callable, Iterator
from typing import Any

from pydantic_core import to_json

from parl_core.machine import (
    agents,
    calls,
    clocks,
    ending,
    graph,
    inner,
    masking,
    notifications,
    planning,
    reuse,
    versions,
)
from parl_core.machine.commands import (
    AGENT_HOSTS,
    AskAdmission,
    Command,
    LookUpOutcome,
    PublishOutcome,
    SendReply,
    SetTimer,
)
from parl_core.machine.report import report
from parl_core.machine.state import CallState, Phase, Run
from parl_core.machine.transition import Transition
from parl_schemas.agents import AgentReply
from parl_schemas.catalog import RULES, Catalogs
from parl_schemas.codec import encode, read_logged
from parl_schemas.messages import Call, Events, Receipt
from parl_schemas.outcomes import Outcome, Status, read_events
from parl_schemas.records import (
    Admit,
    Cancel,
    ChildEnded,
    Decision,
    Result,
    Resume,
    RunRecord,
    Submit,
    Timer,
    Tokens,
    Unserved,
    Watch,
)

_ADMISSION_RETRY_MS = 10_000
_SKEW_MS = 60_000
_MAX_INBOXES = 64  # A client that is dropped still finds the outcome in the store.


class Machine:
    def __init__(self, catalogs: Catalogs) -> None:
        self.catalogs = catalogs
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
            if record.at > max(before, at, run.wake_at or 0) + _SKEW_MS:
                return []  # The run never set it, and it would move the run's clock for good.
            at = max(at, record.at)
        run.now = max(before, at)
        if run.phase is Phase.ADMITTING:
            return self._apply_early(run, record)
        if type(record) is Resume and run.paused_at is None:
            run.deadline += run.now - before  # While no process owns a run, its clock stops.
        return self._turn(run, record)

    def view(self, run: Run) -> Outcome:
        return report(run, self.catalogs[run.catalog])

    def views(self) -> Iterator[Outcome]:
        """Of the runs that are live now, and still are when their turn comes."""
        for run in list(self.runs.values()):
            if run.catalog and run.phase is not Phase.DONE:
                yield self.view(run)

    def calls_in_flight(self, run: Run) -> list[Call]:
        """As they were sent."""
        if not run.catalog:
            return []
        tx = Transition(run, self.catalogs)
        return [calls.message(tx, call) for call in calls.in_flight(tx)]

    def restart(self, run: Run, now: int) -> list[Command]:
        """What a new owner must do for a restored run, as its old host's own work is gone."""
        commands: list[Command] = []
        if run.rules < RULES and run.phase is not Phase.ADMITTING:
            run.wake_at, now = run.now, run.now  # The timer brings this host's rules.
        if run.wake_at is not None:
            commands.append(SetTimer(run.tenant, run.request_id, run.wake_at, run.wake_at - now))
        if run.phase is Phase.ADMITTING:
            return [*commands, AskAdmission(run.tenant, run.request_id, run.submitted, run.pin)]
        tx = Transition(run, self.catalogs)
        calls.repeat_revokes(tx)
        if run.readers:
            commands.append(_events(run, run.readers, 0))
        return commands + tx.commands

    def _apply_to_none(self, record: RunRecord, key: str, offset: int, at: int) -> list[Command]:
        if key in self.finished:
            return _recall(record) if offset > self.finished[key] else []
        if type(record) is not Submit:
            return _recall(record)
        run = Run(record.request_id, record.tenant, at, at, offset, submitted=offset)
        self.runs[key] = run
        if record.catalog is not None and record.catalog in self.catalogs:
            run.catalog = record.catalog
            return self._turn(run, record)
        run.early.append(encode(record).decode())
        run.pin = record.pin
        return _ask_admission(run)

    def _apply_early(self, run: Run, record: RunRecord) -> list[Command]:
        if type(record) is Timer:
            return _ask_admission(run) if record.at == run.wake_at else []
        if type(record) is not Admit:
            run.early.append(encode(record).decode())
            return []
        if record.submit != run.submitted:
            return []
        early, run.early, run.wake_at = run.early, [], None
        commands: list[Command] = []
        if record.catalog is None:
            del self.runs[run.key]
        elif record.catalog in self.catalogs:
            run.catalog, run.pin = record.catalog, None
        else:
            run.early = early
            return _ask_admission(run)
        for waiting in (read_logged(text.encode()) for text in early):
            commands += self._turn(run, waiting) if run.key in self.runs else _recall(waiting)
        return commands

    def _turn(self, run: Run, record: RunRecord) -> list[Command]:
        if run.phase is Phase.ADMITTING and type(record) is Submit:
            run.limits = record.limits or {}
        tx, told = Transition(run, self.catalogs), len(run.journal)
        _HANDLERS[type(record)](tx, record)
        if tx.catalog.has_noncritical:
            clocks.check_hurry(tx)
        graph.advance(tx)
        if run.agent is not None:
            agents.advance(tx, run.agent)
        ending.advance(tx)
        if tx.catalog.tools_with_secrets:
            masking.scrub(run, 0 if run.phase is Phase.DONE else told, masking.may_learn_more(tx))
        if run.readers and len(run.journal) > told:
            tx.commands.append(_events(run, run.readers, told))
        if run.phase is Phase.DONE:
            key = run.key
            del self.runs[key]
            self.finished[key] = run.offset
            outcome = report(run, tx.catalog)
            if tx.catalog.fleet.notices:
                notifications.notify_end(tx, outcome)
            tx.commands.append(PublishOutcome(outcome, run.inboxes))
        else:
            clocks.arm(tx)
        return tx.commands


def _on_submit(tx: Transition, submit: Submit) -> None:
    run, fingerprint = tx.run, submit.fingerprint
    if run.phase is Phase.ADMITTING:
        run.fingerprint, run.question = fingerprint, submit.question
        run.brief, run.context, run.parent = submit.brief, submit.context, submit.parent
        run.rules, run.by_model = min(tx.catalog.fleet.rules, RULES), bool(submit.by_model)
        if submit.context:
            run.context_bytes = len(to_json(submit.context))
        masking.keep(run, submit.secrets or ())
        run.deadline = run.now + tx.limits.business_timeout_ms
        if tx.catalog.fleet.traced:
            notifications.begin_trace(run, submit.traceparent)
        run.answer_only = bool(submit.answer_only)
        for index, old in enumerate(submit.reuse or ()):
            if old.tool in tx.catalog.tools or old.tool in tx.catalog.machine_tools:
                call = CallState(f"reused.{index}", old.tool, old.args, 0, output=old.output)
                masking.learn(tx, call)
                call.status = Status.SUCCESS if old.error is None else Status.FAILED
                call.error = old.error
                run.calls[call.id] = call
                reuse.spare(tx, call)
        (planning if submit.agent is None else agents).begin(tx, submit)
    if submit.reply_to is None:
        return
    if fingerprint == run.fingerprint or run.fingerprint in submit.fingerprints:
        _remember(run.inboxes, submit.reply_to)
    if submit.receipt:
        receipt = Receipt(request_id=run.request_id, tenant=run.tenant, fingerprint=run.fingerprint)
        tx.commands.append(SendReply([submit.reply_to], receipt))


def _on_watch(tx: Transition, watch: Watch) -> None:
    run = tx.run
    _remember(run.inboxes, watch.reply_to)
    if watch.want == "status":
        tx.commands.append(SendReply([watch.reply_to], report(run, tx.catalog)))
    else:
        _remember(run.readers, watch.reply_to)
        tx.commands.append(_events(run, [watch.reply_to], 0))


def _on_resume(tx: Transition, resume: Resume) -> None:
    run = tx.run
    run.wake_at, run.inboxes, run.readers = None, [], []
    versions.take_rules(tx, resume.rules)
    calls.repeat_revokes(tx)
    tx.commands.extend(calls.message(tx, c) for c in calls.in_flight(tx) if not c.revoking)
    planning.ask_again(tx)
    agents.ask_again(tx)
    inner.remind_all(tx)


def _on_unserved(tx: Transition, unserved: Unserved) -> None:
    if unserved.tool == AGENT_HOSTS:
        agents.on_unserved(tx)
    else:
        calls.on_unserved(tx, unserved.tool)


def _on_result(tx: Transition, result: Result) -> None:
    if result.entry is not None:
        versions.add_entry(tx, result.entry)
    calls.on_result(tx, result)


def _on_timer(tx: Transition, timer: Timer) -> None:
    versions.take_rules(tx, timer.rules)
    clocks.on_timer(tx, timer.at)


def _on_cancel(tx: Transition, cancel: Cancel) -> None:
    tx.run.explains = False
    tx.decide(Status.FAILED if cancel.error else Status.CANCELLED, cancel.error)


_HANDLERS: dict[type[RunRecord], Callable[[Transition, Any], None]] = {
    Submit: _on_submit,
    Admit: lambda tx, record: None,  # A second one, from another owner or another try.
    Tokens: planning.on_tokens,
    Result: _on_result,
    AgentReply: agents.on_moves,
    ChildEnded: inner.on_child_ended,
    Timer: _on_timer,
    Unserved: _on_unserved,
    Cancel: _on_cancel,
    Decision: graph.on_decision,
    Watch: _on_watch,
    Resume: _on_resume,
}


def _remember(inboxes: list[str], inbox: str) -> None:
    if inbox not in inboxes:
        inboxes.append(inbox)
        del inboxes[:-_MAX_INBOXES]


def _events(run: Run, inboxes: list[str], start: int) -> SendReply:
    if run.secrets and not start:  # Of those that were learnt after an event, too.
        masking.scrub(run, 0)
    events = read_events(run.journal, run.created_at, start, run.answer)
    return SendReply(
        list(inboxes), Events(request_id=run.request_id, tenant=run.tenant, events=events)
    )


def _ask_admission(run: Run) -> list[Command]:
    run.wake_at = run.now + _ADMISSION_RETRY_MS
    return [
        AskAdmission(run.tenant, run.request_id, run.submitted, run.pin),
        SetTimer(run.tenant, run.request_id, run.wake_at, _ADMISSION_RETRY_MS),
    ]


def _recall(record: RunRecord) -> list[Command]:
    if type(record) is Submit and record.parent is not None:
        return [LookUpOutcome(record.tenant, record.request_id, record.parent)]
    if isinstance(record, Submit | Watch) and record.reply_to is not None:
        return [LookUpOutcome(record.tenant, record.request_id, record.reply_to)]
    return []
