"""An app agent's real instances against the real machine, with no engine. The test is the tools."""

from collections import Counter
from random import Random

from pydantic import BaseModel

import parl
from parl_core.replay import recorded_turns
from parl_executor.tool import entry_of
from parl_executor_python.agents.agent import PythonAgent
from parl_executor_python.agents.checking import check
from parl_schemas.agents import AppTurn
from parl_schemas.catalog import RULES, Catalogs, FleetEntry
from parl_schemas.messages import Call
from parl_schemas.records import Send, Submit
from tests.core.machine.driver import Driver

shop = parl.App("shop")


class Receipt(BaseModel):
    id: str


def never():
    raise AssertionError("a tool ran outside the engine")


@shop.tool(idempotent=True)
async def read(name: str, fresh: bool = False):
    never()


@shop.tool(idempotent=True)
def lookup(name: str) -> str:
    never()


@shop.tool(idempotent=False, undo="refund", secret=["card"])
async def charge(name, idempotency_key: str, card: str = "") -> Receipt:
    never()


@shop.tool(idempotent=False)
async def refund(args, output):
    never()


class Bench(Driver):
    """`cold` drops the instance after every turn, so that each turn is a whole replay."""

    def __init__(self, function, intent=None, cold=False, app=shop):
        catalogs = Catalogs()
        super().__init__(catalogs)
        self.app, self.cold, self.instance, self.taken = app, cold, None, 0
        self.counts = Counter()
        self.deploy(function)
        entries = FleetEntry(rules=RULES), entry_of("shop", [*app.tools(), self.agent])
        for entry in entries:
            catalogs.add(entry.name, entry)
        self.log(Submit, agent="job", intent=intent, catalog=catalogs.latest)
        self.take_turns()

    def deploy(self, function):
        self.agent = PythonAgent(function, "job", "shop", self.app._functions)
        self.evict()
        return self

    def evict(self):
        if self.instance is not None:
            self.instance.close()
        self.instance = None

    def take_turns(self):
        while (turns := self.sent(AppTurn))[self.taken :] and not self.ended:
            self.taken, turn = len(turns), turns[-1]
            if self.instance is None and turn.turn and turn.earlier is None:
                self.replies(replay_from=0)
                continue
            self.instance = self.instance or self.agent.new_instance()
            reply = self.instance.take(turn, self.machine.catalogs.current)
            self.apply(type(reply).model_validate_json(reply.model_dump_json()))
            if self.cold or reply.mismatch or self.ended:
                self.evict()
        return self

    def answer(self, call):
        """A read gives its name and how often that has been read, so a stale result shows."""
        name = str(call.args.get("name"))
        self.now += 1000
        self.counts[call.tool, name] += 1
        if name.startswith("bad"):
            self.fail(call)
        else:
            self.succeed(
                call,
                {"id": name} if call.tool == "charge" else f"{name}{self.counts[call.tool, name]}",
            )

    def go(self, seed=None):
        """Answers calls until none is left: the oldest first or, with a seed, a few at random."""
        chance = Random(seed)
        self.take_turns()
        while self.pending:
            for _ in range(1 if seed is None else chance.randint(1, len(self.pending))):
                self.answer(self.pending[0] if seed is None else chance.choice(self.pending))
            self.take_turns()
        return self

    def send(self, name="go", value=None):
        self.log(Send, name=name, value=value, message_id=str(len(self.records)))
        return self.go()

    def after(self, seconds):
        self.wait(int(seconds * 1000))
        return self.go()

    def check(self, function):
        (state,) = self.machine.runs.values()
        agent = PythonAgent(function, "job", "shop", self.app._functions)
        turn, catalog = recorded_turns(state, self.machine.catalogs), self.machine.catalogs.current
        return check(agent, turn, catalog, False)

    @property
    def made(self):
        return [f"{call.tool} {call.args.get('name', '')}".strip() for call in self.sent(Call)]
