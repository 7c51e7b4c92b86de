"""The real `AgentInstances` in an executor's process, with one version of the agent's code."""

from functools import partial

from parl_executor.agent_instances import AgentInstances
from parl_schemas.agents import AgentReply, ReleaseInstance
from parl_schemas.codec import encode, read_call
from tests.system.simulator.agents.code import agent_with


class TurnTaker:
    def __init__(self, sim, worker, code, on_crash):
        self.code = code
        self.unanswered = []  # Deliveries, which Kafka would give to another executor.
        self._sim, self._worker = sim, worker
        detector = worker.executor.poison_detector
        self.instances = AgentInstances(
            [agent_with(code)], sim.catalogs, lambda: sim.catalog, detector, on_crash
        )
        sim.agent.takers.append(self)

    def take(self, record, suspect=False):
        if isinstance(record, ReleaseInstance):
            self.instances.release(record)
            return
        if self._sim.world.fault("instance evicted"):
            self.evict()
        self.unanswered.append(record)
        turn = record if self._sim.embedded else read_call(encode(record))
        self.instances.submit(turn, partial(self._done, record), suspect)

    def evict(self):
        for run in list(self.instances._slots):
            self.instances._drop(run)

    def _done(self, turn, reply):
        sim, worker = self._sim, self._worker
        if isinstance(reply, AgentReply):
            sim.agent.replied(self.code, reply)
        if worker.crashes("executor crashed before its reply"):
            return
        if reply is not None:
            (sim.log.append if sim.embedded else sim.log.send)(reply)
        if not worker.crashes("executor crashed after its reply"):
            self.unanswered.remove(turn)
