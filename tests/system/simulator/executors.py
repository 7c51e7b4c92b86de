"""Executors: claim, run, record and publish over the real ledger, dying or freezing in between.

The real `Executor` needs an asyncio loop for its time-outs and renewals, so this follows its order.
"""

from parl_schemas.records import Failure, Result
from tests.system.simulator.tools import LEASE_MS, TOOLS, name_of
from tests.system.simulator.world import pause


class _Crashed(Exception):
    pass


class Executors:
    def __init__(self, sim):
        self._sim = sim
        self._world = sim.world

    def send(self, call):
        """Through Kafka, to a process of its own."""
        world = self._world
        world.spawn(None, self._consume(call), self._delay())
        if world.fault("call duplicated"):
            world.spawn(None, self._consume(call), world.between(0, world.random.choice((9, 900))))
        if TOOLS[call.tool].profile.fallback and world.fault("duplicate met an open breaker"):
            world.spawn(None, self._consume(call, is_open=True), world.between(0, 30))

    def run_in(self, host, call):
        """In the embedded host, where it dies only with everything else."""

        async def work():
            result = await self._run(call, host.ledger)
            await pause(self._world.between(0, 5))
            self._sim.log.append(result)

        self._world.spawn(host, work(), self._delay())

    def _delay(self):
        return self._world.between(1, 2000 if self._world.fault("call delayed") else 10)

    async def _consume(self, call, is_open=False):
        while True:
            try:
                self._may_crash("executor crashed before the claim")
                ledger = self._sim.store.ledger() if call.ledgered else None
                result = await self._run(call, ledger, is_open)
                self._may_crash("executor crashed before publishing")
            except _Crashed:
                await pause(self._world.between(10, 1000))  # Its offset was never committed.
            else:
                self._sim.log.send(result)
                return

    async def _run(self, call, ledger, is_open=False):
        world, outside, name = self._world, self._sim.outside, name_of(call.tool, call.args)
        has_fallback = TOOLS[call.tool].profile.fallback is not None
        fault = "breaker open, with a fallback" if has_fallback else "breaker open"
        if is_open or (call.tool, name) in outside.down or world.fault(fault):
            if not has_fallback:
                outside.turned_away.add(name)
            wait_ms = world.between(0, 300)
            result = call.result(failure=Failure.UNAVAILABLE, error="down", retry_after_ms=wait_ms)
            return await ledger.decline(call, result) if call.ledgered else result
        if not call.ledgered:
            await pause(world.between(0, 40))
            return outside.invoke(call, name)
        claim = await ledger.claim(call)
        if isinstance(claim, Result):
            return claim
        world.note("claimed", call)
        await self._hold(ledger, claim, name)
        self._may_crash("executor crashed before the effect", name)
        result = outside.invoke(call, name)
        await self._hold(ledger, claim, name)
        self._may_crash("executor crashed before the record", name)
        return await ledger.record(claim, result)

    async def _hold(self, ledger, claim, name):
        world = self._world
        if not ledger.single_process and world.fault("executor frozen past its lease"):
            self._sim.outside.doubted.add(name)
            await pause(world.between(LEASE_MS, 5 * LEASE_MS))
            await ledger.renew(claim)
        if world.fault("tool outlasted its lease"):
            for _ in range(world.between(4, 9)):
                await pause(LEASE_MS // 3)
                if not ledger.single_process:
                    await ledger.renew(claim)
        await pause(world.between(0, 20))

    def _may_crash(self, fault, holding=None):
        if not self._sim.embedded and self._world.fault(fault):
            if holding is not None:
                self._sim.outside.doubted.add(holding)
            raise _Crashed
