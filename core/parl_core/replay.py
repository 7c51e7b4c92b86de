"""Runs the machine over one run's log, carrying out nothing, to see how it stands and why."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from parl_core.machine import Machine, Run, agent_turns
from parl_core.machine.commands import Command, PublishOutcome, RevokeWrite, StartChild
from parl_core.machine.transition import Transition
from parl_schemas import records
from parl_schemas.agents import AgentReply, AppTurn, Turn
from parl_schemas.catalog import Catalog, Catalogs
from parl_schemas.errors import UnknownRun
from parl_schemas.masking import Scrubber
from parl_schemas.messages import Call, PlanRequest
from parl_schemas.outcomes import Event, JournalEntry, Outcome, read_events
from parl_schemas.plan_text import as_json
from parl_schemas.records import Logged, RunRecord
from parl_schemas.values import printable

_ASKED = {
    "plan": "for a plan",
    "repair": "to repair its plan",
    "join": "for the answer",
    "replan": "for a further plan",
    "stop": "to stop",
}


@dataclass(slots=True)
class Moment:
    """One record of the log, and what it led to."""

    at: int
    cause: str
    effects: list[str]


class _RunState(NamedTuple):
    """What a live run and an outcome both have."""

    entries: list[JournalEntry]
    created_at: int
    answer: Any
    secrets: list[str]


class Replay:
    def __init__(self, catalogs: Catalogs) -> None:
        self.story: list[Moment] = []
        self.offset = 0
        self._machine = Machine(catalogs)
        self._outcome: Outcome | None = None
        self._version = ""
        self._secrets: list[str] = []
        self._scrubbed = 0  # Moments of the story.
        self.calls: list[Call] = []
        self.submit: records.Submit | None = None
        self.run: Run | None = None  # As it stands, or as it ended.

    def feed(self, log: Iterable[Logged]) -> "Replay":
        for offset, at, record in log:
            self.offset = offset
            if self._outcome is not None:
                continue
            if isinstance(record, records.Submit | records.Admit) and record.catalog:
                self._version = self._version or record.catalog
            if isinstance(record, records.Result) and record.entry and self._version:
                self._version += f"+{record.entry}"
            if isinstance(record, records.Submit):
                self.submit = self.submit or record
            seen = len(self._state().entries)
            commands = self._machine.apply(record, self.offset, at)
            self.run = self._machine.runs.get(record.key, self.run)
            if isinstance(record, AgentReply) and self.run is not None:
                self._version = self.run.catalog
            for command in commands:
                if isinstance(command, PublishOutcome):
                    self._outcome = command.outcome
                elif isinstance(command, Call):
                    self.calls.append(command)
            effects = [_event(event) for event in self.events(seen)]
            effects += filter(None, map(_command, commands))
            if not isinstance(record, records.Watch):
                hidden = bool(self._version and self.catalog().tools_with_secrets)
                self.story.append(Moment(at, _cause(record, hidden), effects))
        if secrets := self._state().secrets:
            scrub = Scrubber(secrets).text  # A later record may have shown one to be secret.
            for moment in self.story[self._scrubbed if secrets == self._secrets else 0 :]:
                moment.cause, moment.effects = scrub(moment.cause), list(map(scrub, moment.effects))
            self._scrubbed, self._secrets = len(self.story), secrets
        return self

    def status(self) -> Outcome | None:
        """None until the log has shown an admitted run."""
        for run in self._machine.runs.values():
            return self._machine.status(run) if run.catalog else None
        return self._outcome

    def catalog(self) -> Catalog:
        """The version that the run pinned."""
        if not self._version:
            raise UnknownRun("the start of the run's log is past retention_ms")
        return self._machine.catalogs[self._version]

    def events(self, start: int) -> list[Event]:
        entries, created_at, answer, _ = self._state()
        return read_events(entries, created_at, start, answer)

    def _state(self) -> _RunState:
        if (outcome := self._outcome) is not None:
            return _RunState(
                outcome.journal, outcome.created_at, outcome.answer, outcome.secrets or []
            )
        for run in self._machine.runs.values():
            return _RunState(
                run.events.entries, run.created_at, run.verdict.answer, list(run.secrets.values)
            )
        return _RunState([], 0, None, [])


def recorded_turns(run: Run, catalogs: Catalogs) -> AppTurn | None:
    """The latest turn of the run's app agent, with all that came before it."""
    if run.agent is None or not run.agent.turns.times:
        return None
    turn = agent_turns.message(Transition(run, catalogs), run.agent, replay_from=0)
    return turn if isinstance(turn, AppTurn) else None


def _cause(record: RunRecord, hidden: bool) -> str:
    """With `hidden`, a question or a plan may hold a secret argument."""
    match record:
        case records.Submit(agent=None) if hidden:
            return f"submitted: {'a question' if record.question else 'a plan'}"
        case records.Tokens(fault=None, switch=None, end=None) if hidden and record.text:
            return f"{len(record.text)} characters of text"
        case records.Submit(agent=str()):
            return f"submitted: an intent for {record.agent}"
        case records.Submit():
            return f"submitted: {record.question or 'a plan'}"
        case records.Tokens(fault=str()):
            return f"a bad tool call: {record.fault}"
        case records.Tokens(switch=str()):
            return f"the model turns to its {record.switch}"
        case records.Tokens(end=None):
            return f"text {record.text[:200]!r}" if record.text else "the planner is alive"
        case records.Tokens():
            return f"the stream ended: {record.error or record.end}"
        case records.Result(entry=str()):
            return f"call {record.call} was sent back untried: {record.error}"
        case records.Result():
            what = f"failed ({record.failure}): {record.error}" if record.failure else "succeeded"
            return f"call {record.call}, attempt {record.attempt}, {what}"
        case AgentReply(replay_from=int()):
            return f"the agent's instance is gone, and needs the turns from {record.replay_from}"
        case AgentReply(mismatch=str()):
            return f"the agent's turn {record.turn} was not taken"
        case records.Send():
            return f"a message named {record.name}"
        case records.Progress():
            return f"call {record.call} reported progress"
        case AgentReply():
            return f"the agent's turn {record.turn} {'failed' if record.fault else 'ended'}"
        case records.ChildEnded():
            return f"run {record.child}, of call {record.call}, ended {record.status}"
        case records.Decision():
            return f"step {record.step} was {'approved' if record.approve else 'denied'}"
        case records.Response():
            return f"call {record.call} was {'answered' if record.refusal is None else 'declined'}"
        case records.Settlement():
            return f"call {record.call} was settled as {'not ' * (not record.applied)}applied"
        case records.ThreadReady():
            return "the earlier turns of its thread have ended"
        case records.NextTurn():
            return "a later turn of its thread waits"
        case records.TokensUsed():
            return f"run {record.child} has used {record.tokens:,} tokens"
        case records.Cancel():
            return record.error or "cancelled"
        case records.Unserved():
            return f"no executor serves {record.tool}"
        case records.Outage():
            return f"no {f'executor of {record.tool}' if record.tool else 'orchestrator'} was up"
        case records.Timer():
            return "a timer fired"
        case records.Resume():
            return "a new process resumed the run"
    return "admitted"


def _event(event: Event) -> str:
    if event.kind == "step":
        why = f": {event.text}" if event.text else ""
        what = "planned" if event.status == "NOT_STARTED" else event.status
        return f"step {event.step} ({event.tool}) {what}{why}"
    if event.kind == "end":
        return f"the run ended {event.status}"
    if event.kind == "turn":
        source = f", restored by {event.restored}" if event.restored else ""
        memory = f", with {event.memory_bytes} bytes of memory" if event.memory_bytes else ""
        return f"it took {event.took_us} us{memory}{source}"
    if event.kind == "blocked":
        return f"the run waits: {event.text}"
    if event.kind == "progress":
        return f"step {event.step} ({event.tool}) emitted {printable(as_json(event.value), 200)}"
    if event.kind == "log":
        return f"it printed {(event.text or '')[:200]!r}"
    if event.kind == "replan":
        return f"the joiner wants more calls: {event.text or 'it gives no reason'}"
    return f"the stream begins again: {event.text}" if event.kind == "restart" else "answer text"


def _command(command: Command) -> str | None:
    match command:
        case Call():
            return f"call {command.call} ({command.tool}) dispatched, attempt {command.attempt}"
        case RevokeWrite():
            return f"call {command.call.call} ({command.call.tool}) is being taken back"
        case Turn():
            return f"the agent is sent turn {command.turn}"
        case StartChild():
            what = "cancelled" if command.cancel else "submitted"
            return f"run {command.submit.request_id} is {what}"
        case PlanRequest():
            return f"the model is asked {_ASKED[command.kind]}"
    return None
