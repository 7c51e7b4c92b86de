"""The real `Executor`, in processes that die and freeze, with tools that act on `outside`."""

import asyncio
from functools import partial

from parl_executor.executor import Executor
from parl_executor.tool import Tool
from parl_executor.verifiers import Verifier
from parl_schemas.agents import AppTurn
from parl_schemas.codec import encode, read_call
from parl_schemas.records import Failure
from parl_schemas.settings import Settings
from tests.system.simulator.agents.turns import TurnTaker
from tests.system.simulator.tools import BATCHED, LEASE_MS, TOOLS, VERIFIED, name_of
from tests.system.simulator.world import Process, Violation, pause

_SETTINGS = Settings(lease_ms=LEASE_MS, breaker_open_ms=200)
COPIES = 2


def on_crash(error):
    """For a background task of the real code."""
    if isinstance(error, Violation):
        raise error
    raise Violation("raises", repr(error)) from error


class _Tool(Tool):
    def __init__(self, spec, worker):
        self.spec, self.where, self._worker = spec, spec.name, worker
        if spec.name in BATCHED:
            self.bulk = worker.invoke

    def bind(self, call):
        async def invoke():
            (result,) = await self._worker.invoke([call])
            if isinstance(result, Exception):
                raise result
            return result

        return invoke


class Worker:
    """An executor in a process: its own on a fleet, or the embedded engine's."""

    def __init__(self, sim, process, ledger, tools=TOOLS):
        self.process = process
        self._sim, self._world, self._ledger = sim, sim.world, ledger
        self._unfinished = []  # Deliveries, which Kafka would give to another executor.
        self._taker = None
        served = list(map(self._tool, tools))
        self.executor = Executor(served, (), _SETTINGS, sim.store, ledger, on_crash)
        sim.world.call_in(process, self.executor.start)

    def _tool(self, name):
        if name not in VERIFIED:
            return _Tool(TOOLS[name], self)
        return Verifier(self._tool(VERIFIED[name]), lambda call: partial(self._look_up, call))

    async def _look_up(self, call):
        await pause(self._world.between(0, 40))
        return self._sim.outside.look_up(call)

    def take(self, call, suspect=False, breaker_open=False):
        has_fallback = TOOLS[call.tool].profile.fallback is not None
        fault = "breaker open, with a fallback" if has_fallback else "breaker open"
        is_down = (call.tool, name_of(call.tool, call.args)) in self._sim.outside.down
        executor = self.executor
        if breaker_open or is_down or self._world.fault(fault):
            executor = Worker(self._sim, self.process, self._ledger, [call.tool]).executor
            executor._states[call.tool].breakers.shared.probed(failed=True)
        self._unfinished.append(call)
        if not self.crashes("executor crashed before the claim"):
            executor.submit(read_call(encode(call)), partial(self._done, call), suspect=suspect)

    def take_turn(self, record, code, suspect=False):
        self._taker = self._taker or TurnTaker(self._sim, self, code, on_crash)
        self._taker.take(record, suspect)

    def drop_agent_code(self):
        """As an orderly restart would, but with no harm to the calls in flight."""
        if self._taker is not None and self.process.alive:
            self.process.spawn(self._taker.instances.close)
            self._give_turns_back(suspect=False)
            self._taker = None

    def _give_turns_back(self, suspect):
        for turn in self._taker.unanswered if self._taker else ():
            self._sim.executors.deliver_turn(turn, self._world.between(10, 1000), suspect)

    def _done(self, call, result):
        if not self.process.alive or self.crashes("executor crashed before publishing"):
            return
        self._unfinished.remove(call)
        if result is None:
            return
        if result.failure is Failure.UNAVAILABLE and not TOOLS[call.tool].profile.fallback:
            self._sim.outside.turned_away.add(name_of(call.tool, call.args))
        (self._sim.log.append if self._sim.embedded else self._sim.log.send)(result)

    async def invoke(self, calls):
        """One request to a tool. Gives an output or an exception for each call."""
        world, outside = self._world, self._sim.outside
        if not calls[0].ledgered:
            await pause(world.between(0, 40))
            return outside.request(calls)
        world.note("claimed", *calls)
        await self._take_time("executor crashed before the effect")
        results = outside.request(calls)
        await self._take_time("executor crashed before the record")
        return results

    async def _take_time(self, then_fault):
        world = self._world
        if not self._sim.embedded and world.fault("executor frozen past its lease"):
            self._doubt_writes()
            self.process.frozen_until = world.now + world.between(LEASE_MS, 5 * LEASE_MS)
        if world.fault("tool outlasted its lease"):
            await pause(world.between(4, 9) * LEASE_MS // 3)
        await pause(world.between(0, 20))
        if self.crashes(then_fault):
            await asyncio.Future()

    def _doubt_writes(self):
        self._sim.outside.doubted.update(name_of(c.tool, c.args) for c in self._unfinished)

    def crashes(self, fault):
        if self.process.alive and not self._sim.embedded and self._world.fault(fault):
            self.process.alive = False
            self._doubt_writes()
            for call in self._unfinished:
                self._sim.executors.deliver(call, self._world.between(10, 1000), suspect=True)
            self._give_turns_back(suspect=True)
        return not self.process.alive


class Executors:
    """A fleet's. A call reaches any one of them, perhaps late and perhaps twice."""

    def __init__(self, sim):
        self._sim, self._world = sim, sim.world
        self._workers = {}
        self._home = 0  # The executor that has the partition of the run's turns.

    def send(self, call):
        world = self._world
        self.deliver(call, delay(world))
        if world.fault("call duplicated"):
            self.deliver(call, world.between(0, world.random.choice((9, 900))))
        if TOOLS[call.tool].profile.fallback and world.fault("duplicate met an open breaker"):
            self.deliver(call, world.between(0, 30), breaker_open=True)

    def deliver(self, call, ms, **how):
        self._world.outside.after(ms, self._hand_over, call, how)

    def _worker(self, index):
        if index not in self._workers or not self._workers[index].process.alive:
            ledger = self._sim.store.ledger()
            self._workers[index] = Worker(self._sim, Process(self._world), ledger)
        return self._workers[index]

    def _hand_over(self, call, how):
        worker = self._worker(self._world.between(0, COPIES - 1))
        if worker.process.frozen_until > self._world.now:
            self.deliver(call, worker.process.frozen_until - self._world.now, **how)
        else:
            self._world.call_in(worker.process, partial(worker.take, call, **how))

    def send_to_agent(self, record):
        world = self._world
        self.deliver_turn(record, delay(world, "turn delayed"))
        if isinstance(record, AppTurn) and world.fault("turn duplicated"):
            self.deliver_turn(record, world.between(0, world.random.choice((9, 900))))

    def deliver_turn(self, record, ms, suspect=False):
        self._world.outside.after(ms, self._hand_over_turn, record, suspect)

    def _hand_over_turn(self, record, suspect):
        world = self._world
        if world.fault("turn sent to another executor"):
            self._home = (self._home + 1) % COPIES
        worker, code = self._worker(self._home), self._sim.agent.deploys.codes[self._home]
        if worker.process.frozen_until > world.now:
            self.deliver_turn(record, worker.process.frozen_until - world.now, suspect)
        else:
            world.call_in(worker.process, partial(worker.take_turn, record, code, suspect))

    def replace_code(self, index):
        if index in self._workers:
            self._workers[index].drop_agent_code()

    def withdraw(self, call):
        for worker in self._workers.values():
            worker.process.after(delay(self._world), worker.executor.withdraw, call.withdrawal())


def delay(world, fault="call delayed"):
    return world.between(1, 2000 if world.fault(fault) else 4)
