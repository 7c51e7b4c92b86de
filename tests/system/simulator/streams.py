"""Whoever streams text to the run: a planner, the joiner, or a client with a model of its own."""

from itertools import count

from parl_schemas.records import Tokens
from tests.system.simulator.graphs import retold
from tests.system.simulator.sequential import joined
from tests.system.simulator.world import pause


class Streams:
    def __init__(self, sim, graph):
        self.told = {}  # Every version of the graph, by its text.
        self._sim, self._world = sim, sim.world
        self._graph = graph
        self._ids = count()

    def plan(self):
        graph = retold(self._world, self._graph) if self.told else self._graph
        text = graph.text()
        self.told[text] = graph
        return text

    def answer(self, process, request):
        if request.kind == "stop":
            return
        if request.kind != "join":
            text = self.plan()
        else:
            text = joined((step.status, step.output) for step in request.steps.values())
        self._world.spawn(process, self._stream(request.round, text), self._world.between(1, 20))

    async def from_client(self):
        """A client that went silent submits again, and starts its plan from the top."""
        while not await self._stream(0, self.plan()):
            await pause(self._world.between(1, 300))
            self._sim.log.append(self._sim.submit)

    async def _stream(self, round, text):
        """False if it went silent."""
        world, log = self._world, self._sim.log
        names = {"request_id": self._sim.request_id, "round": round}
        names["stream"] = f"stream-{next(self._ids)}"
        cuts = [0, *sorted(world.between(0, len(text)) for _ in range(world.between(0, 3))), None]
        for seq in range(len(cuts)):
            if world.fault("stream went silent"):
                return False
            if world.fault("stream broke"):
                log.send(Tokens(seq=seq, end="broken", **names), in_order=True)
                break
            if cuts[seq] is None:
                log.send(Tokens(seq=seq, end="stop", **names), in_order=True)
            elif not world.fault("stream lost a piece"):
                piece = text[cuts[seq] : cuts[seq + 1]]
                log.send(Tokens(seq=seq, text=piece, **names), in_order=True)
                await pause(world.between(0, 80))
        return True
