"""One seed: a random run, its faults, and the checkers' verdict."""

import logging
from contextlib import nullcontext
from unittest.mock import patch

from parl_schemas.base import Record
from parl_schemas.messages import Call
from parl_schemas.records import Cancel, Submit
from tests.system.simulator import checkers
from tests.system.simulator.agents.story import AgentStory
from tests.system.simulator.executors import Executors
from tests.system.simulator.graphs import random_graph
from tests.system.simulator.hosts import Changelog, EmbeddedOwner, File, FleetOwner
from tests.system.simulator.log import Log
from tests.system.simulator.outside import Outside
from tests.system.simulator.person import Person
from tests.system.simulator.store import Store
from tests.system.simulator.streams import Streams
from tests.system.simulator.tools import HURRIED, PATIENT, SOFT, catalogs_at, name_of
from tests.system.simulator.world import AGENT_RATES, RATES, Violation, World


def runs_an_agent(seed):
    return seed % 4 == 3


class Simulation:
    request_id = "run"

    def __init__(self, seed, common=()):
        self.world = world = World(seed, common, AGENT_RATES if runs_an_agent(seed) else RATES)
        self.embedded = world.chance(0.25)
        self.named = not self.embedded and world.chance(0.4)
        self.catalog = HURRIED if world.fault("short deadline") else PATIENT
        if self.catalog == PATIENT and world.fault("soft deadline"):
            self.catalog = world.random.choice(list(SOFT))
        self.catalogs = catalogs_at(self.catalog)
        self.log = Log(world)
        self.store = Store(self)
        self.outside = Outside(world, self.log)
        self.executors = Executors(self)
        self.agent = AgentStory(self) if runs_an_agent(seed) else None
        self.streams = None
        self.person = Person(self)
        self.submit = self._request()
        self.key = self.submit.key

        self.writes = {}  # By logical write: its first call, and the offset that led to it.
        self.sent = {}  # Each attempt, by its call and its number.
        self.outcome = None
        self.cause = None  # Why the answer was not compared.
        self.violation = None

    def _request(self):
        world, catalog = self.world, None if self.named else self.catalog
        fields = {"request_id": self.request_id, "catalog": catalog, "reply_to": "client"}
        if self.agent:
            return self.agent.request(**fields)
        way = world.random.choice(("whole", "streamed", "planner", "planner"))
        self.streams = Streams(
            self, random_graph(world), replans=way == "planner" and world.chance(0.4)
        )
        return Submit(
            plan=self.streams.plan() if way == "whole" else None,
            streamed=way == "streamed",
            question="What?" if way == "planner" or world.chance(0.2) else None,
            **fields,
        )

    def run(self):
        with (
            patch.object(logging.getLogger("parl"), "disabled", True),
            self.agent.running() if self.agent else nullcontext(),
            self.world.running(),
        ):
            try:
                self._begin()
                self.world.run()
                self.cause = checkers.check(self)
            except Violation as violation:
                self.violation = violation
        return self

    def _begin(self):
        world, log = self.world, self.log
        owner = EmbeddedOwner(self, File()) if self.embedded else FleetOwner(self, Changelog())
        log.send(self.submit, in_order=True)
        if self.submit.streamed:
            (owner if self.embedded else world.outside).spawn(self.streams.from_client)
        if self.agent:
            self.agent.send_messages()
        while world.fault("resubmitted"):
            late = world.between(0, world.random.choice((100, 5000)))
            world.outside.after(late, log.send, self.submit)
        if world.fault("cancelled"):
            late = world.between(0, world.random.choice((60, 300, 1500)))
            world.outside.after(late, log.send, Cancel(request_id=self.request_id))

    def dispatched(self, call, offset):
        self.world.note("send", call)
        self.sent[call.call, call.attempt] = call
        if call.ledgered:
            self.writes.setdefault(name_of(call.tool, call.args), (call, offset))
            if self.agent:
                self.agent.deploys.on_logged_write(call.args.get("tag"))

    def publish(self, outcome):
        self.world.note("PUBLISH", outcome.status.value, outcome.error or outcome.answer)
        if self.outcome is None:
            self.outcome = outcome
            self.world.patience_ms = 3500  # Stragglers still get their chance to do harm.
        else:
            checkers.check_same_outcome(self.outcome, outcome)

    def trace(self):
        return [f"{ms:>7} ms  {' '.join(map(_show, what))}" for ms, *what in self.world.trace]


def _show(part):
    if isinstance(part, Call):
        return f"call {part.call} attempt {part.attempt}: {name_of(part.tool, part.args)}"
    if isinstance(part, Record):
        hidden = {"request_id", "catalog", "size", "intent"}
        return f"{part.type} {part.model_dump_json(exclude_defaults=True, exclude=hidden)}"
    return str(part)
