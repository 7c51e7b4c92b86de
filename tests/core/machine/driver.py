"""Drives one run through the machine, with no engine: records in, commands out.

A test plays everybody else. It answers calls (`succeed`, `fail`, `run_tools`), speaks for the
model (`says`) or for an agent (`replies`), lets time pass (`wait`), or logs any record (`log`).
"""

from pydantic_core import to_json

from parl_core import snapshots
from parl_core.machine import Machine
from parl_core.machine.commands import PublishOutcome, SendReply, SetTimer, StartChild
from parl_schemas.agents import AgentReply, AgentVersion, Turn
from parl_schemas.catalog import RULES, AgentEntry, AppEntry, Catalogs, FleetEntry
from parl_schemas.limits import Limits
from parl_schemas.messages import Call, Events, PlanRequest
from parl_schemas.outcomes import read_events
from parl_schemas.records import (
    ChildEnded,
    Decision,
    Failure,
    Response,
    Result,
    Settlement,
    Submit,
    Timer,
    Tokens,
)
from parl_schemas.tools import ToolProfile, ToolSpec

START = 1_000_000  # The time of every run's first record.


def read(name, takes=("value",), **keys):
    """A tool that is safe to repeat. `keys` are those of its profile, or of its `ToolSpec`."""
    spec = {key: keys.pop(key) for key in ToolSpec.model_fields if key in keys}
    spec.setdefault("parameters", {"type": "object", "properties": {key: {} for key in takes}})
    return ToolSpec(name=name, profile=ToolProfile(**{"idempotent": True} | keys), **spec)


def write(name, takes=("value",), **keys):
    return read(name, takes, idempotent=False, **keys)


def agent(name="helper", **version):
    versions = {"1": AgentVersion(module="0" * 64, **version)}
    return AgentEntry(agent=name, revision=1, versions=versions, weights={"1": 100})


TOOLS = [
    read("echo"),
    read("broken"),
    write("send"),
    write("pay", approval=True),
    write("book", undo="unbook"),
    write("unbook", takes=("args", "output")),
]


def catalogs_of(tools=(), agents=(), app_agents=None, **fleet):
    """`tools` add to `TOOLS`, or replace them by name. `fleet` has limits, and keys of the fleet's
    entry."""
    limits = Limits(**{key: fleet.pop(key) for key in Limits.model_fields if key in fleet})
    app = AppEntry(app="shop", tools=list({t.name: t for t in [*TOOLS, *tools]}.values()))
    app.agents = app_agents or {}
    catalogs = Catalogs()
    for entry in (FleetEntry(**{"rules": RULES, "limits": limits} | fleet), app, *agents):
        catalogs.add(entry.name, entry)
    return catalogs


def start(plan=None, **options):
    """A run that has been submitted. `options` are fields of `Submit`, or for `catalogs_of`."""
    request = {key: options.pop(key) for key in Submit.model_fields if key in options}
    run = Driver(catalogs_of(**options))
    run.log(Submit, plan=plan, catalog=run.machine.catalogs.latest, **request)
    return run


def ask(*replies, **options):
    """A run with a question. The model gives each reply once the calls before it have ended."""
    return start(question="What now?", **options).converse(*replies)


class Driver:
    def __init__(self, catalogs, request_id="r", now=START):
        self.machine, self.request_id, self.now = Machine(catalogs, checked=True), request_id, now
        self.records = []  # Each with its time. Its offset is its place here.
        self.commands = []
        self.pending = []  # The calls that were sent and have had no result.
        self.timer = None

    def apply(self, record):
        """Every record goes through here. Gives its commands."""
        commands = self.machine.apply(record, len(self.records), self.now)
        self.records.append((record, self.now))
        for key, run in self.machine.runs.items():  # As if its owner changed after every record.
            self.machine.runs[key] = snapshots.decode(snapshots.encode_run(run))
            assert self.machine.runs[key] == run
        return self._take(commands)

    def log(self, kind, **fields):
        return self.apply(kind(request_id=self.request_id, **fields))

    def restart(self):
        """What a new owner of the run is to do."""
        (state,) = self.machine.runs.values()
        return self._take(self.machine.restart(state, self.now))

    def _take(self, commands):
        self.commands += commands
        self.pending += only(Call, commands)
        self.timer = [self.timer, *only(SetTimer, commands)][-1]
        return commands

    # Executors

    def succeed(self, step, output=None, **fields):
        """`step` is a pending call, or the number of the step that has one."""
        return self._answer(step, output=output, size=len(to_json(output)), **fields)

    def fail(self, step, failure=Failure.PERMANENT, error="out of order", **fields):
        return self._answer(step, failure=failure, error=error, **fields)

    def _answer(self, step, **fields):
        call = self.call(step) if isinstance(step, int) else step
        self.pending.remove(call)
        return self.log(Result, call=call.call, attempt=call.attempt, **fields)

    def run_tools(self):
        """Answers calls, oldest first, until none is left. A call gives back its `value`, but it
        fails if its tool is `broken` or its value is "bad"."""
        while self.pending:
            call = self.pending[0]
            if call.tool == "broken" or call.args.get("value") == "bad":
                self.fail(call)
            else:
                self.succeed(call, call.args.get("value"))
        return self

    # The model, agents, child runs, people and time

    def says(self, text="", end="stop", **fields):
        """The next piece of the stream that the run last asked for, or of the client's plan. As a
        planner does, it takes a joiner's first line of "Replan: REASON" for a switch."""
        number = self.request.round if self.sent(PlanRequest) else 0
        seq = sum(type(r) is Tokens and r.round == number for r, _ in self.records)
        if text.startswith("Replan: "):
            reason, _, text = text.removeprefix("Replan: ").partition("\n")
            fields |= {"switch": "plan", "reason": reason}
        fields = {"round": number, "stream": f"stream {number}", "seq": seq} | fields
        return self.log(Tokens, text=text, end=end, **fields)

    def converse(self, *replies):
        for reply in replies:
            self.says(reply)
            self.run_tools()
        return self

    def replies(self, *commands, **fields):
        """As the agent, to its latest turn. `commands` are dicts, as its module writes them."""
        turn = self.turn.turn
        fields = {"turn": turn, "digest": f"digest {turn}", "commands": commands} | fields
        data = to_json({"request_id": self.request_id} | fields)
        return self.apply(AgentReply.model_validate_json(data))

    def child(self):
        """Starts the child run that this run last asked for."""
        submit = self.sent(StartChild)[-1].submit
        child = Driver(self.machine.catalogs, submit.request_id, self.now)
        child.apply(submit.model_copy(update={"catalog": submit.pin}))
        return child

    def hears_from(self, child):
        return self.apply(ChildEnded.of(child.outcome, child.outcome.parent))

    def decide(self, step, approve=True, **fields):
        return self.log(Decision, step=step, approve=approve, **fields)

    def respond(self, call, value=None, **fields):
        return self.log(Response, call=str(call), value=value, **fields)

    def settle(self, call, applied, attempts=1, **fields):
        return self.log(Settlement, call=str(call), attempts=attempts, applied=applied, **fields)

    def wait(self, ms):
        """Lets time pass, and logs each timer that falls due. Gives the commands."""
        end, commands = self.now + ms, []
        while self.timer is not None and self.timer.at <= end and not self.ended:
            due, self.timer = self.timer, None
            self.now = max(self.now, due.at)
            commands += self.log(Timer, at=due.at, rules=RULES)
        self.now = end
        return commands

    # What the run has done

    def sent(self, kind):
        return only(kind, self.commands)

    def call(self, step):
        """The oldest pending call of the step with this number."""
        return next(call for call in self.pending if call.step == step)

    @property
    def called(self):
        """Each attempt so far, as its tool's name and then its `value`, if it has one."""
        return [f"{c.tool} {c.args.get('value', '')}".strip() for c in self.sent(Call)]

    @property
    def running(self):
        """The step number of each pending call."""
        return [call.step for call in self.pending]

    @property
    def request(self):
        return self.sent(PlanRequest)[-1]

    @property
    def turn(self):
        return self.sent(Turn)[-1]

    @property
    def ended(self):
        return bool(self.sent(PublishOutcome))

    @property
    def outcome(self):
        """The one that was published, or else how the run stands."""
        if self.ended:
            (published,) = self.sent(PublishOutcome)
            return published.outcome
        (state,) = self.machine.runs.values()
        return self.machine.status(state)

    @property
    def statuses(self):
        return [step.status for step in self.outcome.steps.values()]

    @property
    def events(self):
        """Of a run that has ended."""
        outcome = self.outcome
        return read_events(outcome.journal, outcome.created_at, answer=outcome.answer)

    def events_sent_to(self, inbox):
        replies = [command.reply for command in self.sent(SendReply) if inbox in command.channels]
        return [event for reply in only(Events, replies) for event in reply.events]


def only(kind, commands):
    return [command for command in commands if isinstance(command, kind)]
