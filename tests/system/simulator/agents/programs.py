"""Random programs for the simulated agent. A program is a chain: a list of nodes, as JSON."""

from itertools import count

from tests.system.simulator.tools import READS, WRITES

VERSIONS = range(3)  # Of the agent's code. They differ only in the "glance" nodes that they run.


class Program:
    def __init__(self, world):
        self._world, self._numbers = world, count(1)
        self.salt = world.between(0, 99_999)
        # Its writes show how its chains interleaved, so one more read rightly changes them.
        self.shows_order = world.chance(0.4)
        # With a read less it would raise where the run went on, which rightly blocks the run.
        self._raises = world.chance(0.15)
        self.messages = {}  # By name: how many the program may take.
        self.sure_writes = set()  # The tags of those that it never gives up on.
        self._writes = [world.random.choice(WRITES) for _ in range(world.between(1, 3))]
        self.chain = [*self._chain(0, 1), self._together(depth=1), *self._chain(0, 2)]
        if self._raises:
            self.chain.append(self._node("raise"))

    def _node(self, kind, **fields):
        return {"kind": kind, "tag": f"n{next(self._numbers)}-{self.salt}", **fields}

    def _ms(self):
        """No two timers are alike, or a chain that new code holds up would take another's."""
        return self._world.random.choice((0, 0, 100, 700)) + next(self._numbers)

    def _together(self, depth):
        world = self._world
        chains = [self._chain(1, 3, depth) for _ in range(world.between(2, 4 - depth))]
        how = world.random.choice(("gather", "tasks", "group"))
        return self._node("together", how=how, chains=chains)

    def _chain(self, least, most, depth=2):
        world, nodes, name = self._world, [], f"inbox{next(self._numbers)}"
        for _ in range(world.between(least, most)):
            if not (self.shows_order or self._raises) and world.chance(0.35):
                versions = world.random.sample(VERSIONS, world.between(1, 2))
                nodes.append(self._node("glance", versions=versions))
            nodes.append(self._any(name, depth, nodes[-1] if nodes else None))
        return nodes

    def _any(self, inbox, depth, previous):
        world = self._world
        kinds = ("call",) * 6 + ("sleep", "receive", "receive", "timeout", "race", "together")
        if previous and previous["kind"] == "receive":  # A copy or a loss shows only in the next.
            kinds += ("receive",) * 12
        match world.random.choice(kinds):
            case "sleep":
                return self._node("sleep", ms=self._ms())
            case "receive":
                self.messages[inbox] = self.messages.get(inbox, 0) + 1
                ms = self._ms() if world.chance(0.5) else None
                return self._node("receive", name=inbox, ms=ms)
            case "timeout":
                return self._node("timeout", ms=self._ms(), call=self._call())
            case "race":
                return self._node("race", calls=[self._call(), self._call()])
            case "together" if depth < 2:
                return self._together(depth + 1)
        call = self._call()
        if call["tool"] in WRITES:
            self.sure_writes.add(call["tag"])
            if self.shows_order:
                call["stamp"] = world.random.choice(("uuid", "now", "order", "order"))
            elif previous and previous["tag"] in self.sure_writes:
                call["stamp"] = "now"  # After a read, a deploy that drops one may move the time.
        return call

    def _call(self):
        tools = self._writes if self._world.chance(0.55) else READS
        return self._node("call", tool=self._world.random.choice(tools))
