"""What an agent's seed has in place of a plan and its model: a program, messages and deploys."""

from contextlib import contextmanager
from itertools import count
from unittest.mock import patch

from parl_executor_python.agents import instance
from parl_schemas.records import Send, Submit
from tests.system.simulator.agents.deploys import Deploys
from tests.system.simulator.agents.programs import Program
from tests.system.simulator.executors import COPIES
from tests.system.simulator.tools import AGENT
from tests.system.simulator.world import Violation


class AgentStory:
    def __init__(self, sim):
        self._sim, self._world = sim, sim.world
        self.program = Program(sim.world)
        self.deploys = Deploys(sim, self.program, 1 if sim.embedded else COPIES)
        self.takers = []
        self.altered_instances = set()  # The names of those whose code does not fit the run.

    def request(self, **fields):
        return Submit(agent=AGENT, intent={"chain": self.program.chain}, **fields)

    @contextmanager
    def running(self):
        """An instance's name is in the log, so it must follow from the seed."""
        names = count()
        with patch.object(instance, "token_hex", lambda _: f"instance-{next(names)}"):
            try:
                yield
            finally:
                for taker in self.takers:
                    taker.evict()

    def send_messages(self):
        world, log = self._world, self._sim.log
        for name, number in self.program.messages.items():
            for index in range(number + world.chance(0.2)):
                id = f"{name}.{index}"
                send = Send(request_id=self._sim.request_id, name=name, value=id, message_id=id)
                if world.fault("message sent early"):
                    log.send(send, in_order=True)
                else:
                    world.outside.after(self._some_time(), log.send, send)
                if world.fault("message sent twice"):
                    world.outside.after(self._some_time(), log.send, send)

    def _some_time(self):
        return self._world.between(1, self._world.random.choice((100, 400, 2500)))

    def replied(self, code, reply):
        events = self._world.faults
        if reply.restored:
            events["(an instance was replayed)"] += 1
        if code.altered:
            self.altered_instances.add(reply.digest)
        if reply.mismatch is not None:
            events["(a turn was blocked)"] += 1
            if not code.altered:
                raise Violation("goes-on", f"{code} fits turn {reply.turn}, but {reply.mismatch}")
