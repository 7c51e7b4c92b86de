"""Whoever streams text to the run: a planner, the joiner, or a client with a model of its own."""

from dataclasses import replace
from functools import partial
from itertools import count

from parl_schemas.records import Tokens
from tests.system.simulator.graphs import Graph, retold
from tests.system.simulator.sequential import joined
from tests.system.simulator.tools import TOOLS, WRITES
from tests.system.simulator.world import pause


class Streams:
    def __init__(self, sim, graph, replans):
        """With `replans`, the model writes the graph as two plans."""
        self.told = {}  # Every version of the graph, by the text of its last plan.
        self._sim, self._world = sim, sim.world
        self._ids = count()
        self._first, self._second = graph, None
        if replans and len(graph.nodes) > 1:
            split = self._world.between(1, len(graph.nodes) - 1)
            self._first = Graph(graph.nodes[:split], None)
            self._second = replace(graph, replan_at=split)

    def plan(self):
        # A replan refers to these steps by number, so they then keep their order.
        is_retold = self.told and self._second is None
        return self._tell(retold(self._world, self._first) if is_retold else self._first)

    def _replan(self, steps):
        graph = retold(self._world, self._second)
        done = [
            node
            for node, step in zip(graph.nodes, steps.values(), strict=False)
            if node.tool in WRITES and TOOLS[node.tool].profile.critical
            if step.status == "SUCCESS" and node.loop is None
        ]
        if done and self._world.fault("replan repeated a write"):
            graph = replace(graph, nodes=[*graph.nodes, self._world.random.choice(done)])
        return self._tell(graph)

    def _tell(self, graph):
        self.told[text := graph.text()] = graph
        return text

    def answer(self, process, request):
        if request.kind == "stop":
            return
        world, switch = self._world, None
        if request.kind == "join" and not (request.may_replan and self._second):
            text = joined((step.status, step.output) for step in request.steps.values())
        else:
            switch = "plan" if request.kind == "join" else None
            world.faults[f"(asked to {'replan' if switch else request.kind})"] += 1
            text = self._replan(request.steps) if request.steps else self.plan()
            if world.fault("plan had an error"):
                *good, last = text.splitlines(keepends=True)
                text = "".join(good) + last.replace(". ", ". for $each in $99: ", 1)
        process.spawn(partial(self._stream, request.round, text, switch), world.between(1, 20))

    async def from_client(self):
        """A client that went silent submits again, and starts its plan from the top."""
        while not await self._stream(0, self.plan()):
            await pause(self._world.between(1, 300))
            self._sim.log.append(self._sim.submit)

    async def _stream(self, round, text, switch=None):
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
                log.send(
                    Tokens(seq=seq, text=piece, switch=None if seq else switch, **names),
                    in_order=True,
                )
                await pause(world.between(0, 80))
        return True
