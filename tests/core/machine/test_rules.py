"""A log that was written under older rules replays as it ran, and its run then takes the new."""

from parl_core.machine import Machine
from parl_core.machine.commands import PublishOutcome, SetTimer
from parl_schemas.catalog import RULES, AppEntry, Catalogs, FleetEntry
from parl_schemas.messages import Call
from parl_schemas.records import Result, Resume, Submit, Timer, Tokens
from parl_schemas.tools import ToolProfile, ToolSpec


def tool(name, **profile):
    parameters = {"type": "object", "properties": {"args": {}, "output": {}}}
    return ToolSpec(name=name, parameters=parameters, profile=ToolProfile(**profile))


class OldRun:
    def __init__(self, **request):
        tools = [tool("read", idempotent=True), tool("pay", idempotent=False, undo="refund")]
        catalogs = Catalogs()
        for entry in (
            FleetEntry(),
            AppEntry(app="a", tools=[*tools, tool("refund", idempotent=False)]),
        ):
            catalogs.add(entry.name, entry)
        self.machine, self.commands = Machine(catalogs), []
        self.log(Submit, catalog=catalogs.latest, **request)

    def log(self, kind, **fields):
        self.offset = getattr(self, "offset", 0) + 1
        self.commands += self.machine.apply(kind(request_id="r", **fields), self.offset, 1000)

    @property
    def called(self):
        return [command.tool for command in self.commands if isinstance(command, Call)]


def test_a_write_that_the_old_rules_made_is_not_lost_track_of():
    run = OldRun(plan='1. read()\n2. if $1 > "100.00": pay()')
    run.log(Result, call="1", attempt=1, output="9.00")
    assert run.called == ["read", "pay"]

    run = OldRun(question="?")
    run.log(Tokens, round=1, stream="s", seq=0, text="1. refund()\n2. join()", end="stop")
    assert run.called == ["refund"]


def test_a_resumed_run_and_a_restored_one_take_the_new_rules():
    for host in ("embedded", "Kafka"):
        run = OldRun(question="?", plan="1. pay()")
        if host == "embedded":
            run.log(Resume, rules=RULES)
        else:
            commands = run.machine.restart(run.machine.runs["default/r"], 5000)
            (wake,) = (command for command in commands if isinstance(command, SetTimer))
            assert wake.delay_ms == 0
            run.log(Timer, at=wake.at, rules=RULES)
        run.log(Result, call="1", attempt=1)
        run.log(Tokens, round=1, stream="s", seq=0, end="error", error="503")
        assert (
            isinstance(run.commands[-1], PublishOutcome) and run.commands[-1].outcome.answer_missing
        )


def test_a_request_of_format_1_attaches_though_its_fingerprint_took_context_in():
    retry = Submit(request_id="r", plan="1. pay()", context={"user": 7})
    assert "60518374fe310ad57fb3" in retry.fingerprints
