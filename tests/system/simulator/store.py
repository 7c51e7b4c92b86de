"""The store under the real ledger: slow, now and then emptied, and apt to lose its replies."""

import asyncio
from itertools import count
from math import inf

from parl_infra.ledger import Ledger
from parl_infra.ports import SwapResult
from tests.system.simulator.tools import LEASE_MS
from tests.system.simulator.world import pause

_TTL_MS = 86_400_000


class Store:
    down = False

    def __init__(self, sim):
        self.stalled = set()  # Keys whose holder may have lost its lease for want of a reply.
        self._sim, self._world = sim, sim.world
        self._values, self._expiries = {}, {}
        self._born, self._fence = 0, (0,)
        self._owners = count()

    def ledger(self):
        """For a new process."""
        owner = f"process-{next(self._owners)}"
        return Ledger(self, owner, LEASE_MS, _TTL_MS, single_process=self._sim.embedded)

    async def swap(self, key, old, new, ttl_ms, *, sync=True):
        world, may_fail = self._world, not self._sim.embedded and ":write:" in key
        while True:
            await pause(world.between(0, 4))
            if may_fail and world.fault("store emptied"):
                self._values, self._born, self._fence = {}, world.now, (len(self._sim.log.records),)
            if self._values.get(key) == old:
                self._values[key] = new
            reply = SwapResult(self._values.get(key), self._born, world.now, self._fence)
            if may_fail and world.fault("swap repeated after a lost reply"):
                await pause(world.between(1, 30))
            elif may_fail and world.fault("store unreachable past a lease"):
                self.stalled.add(key)
                await pause(world.between(LEASE_MS, 3 * LEASE_MS))
            else:
                return reply

    async def get(self, key):
        has_expired = self._expiries.get(key, inf) <= self._world.now
        return None if has_expired else self._values.get(key)

    async def put(self, key, value, ttl_ms):
        self._values[key], self._expiries[key] = value, self._world.now + ttl_ms

    async def notify(self, key):
        """Nobody hears it, which the port allows."""

    async def notifications(self):
        yield await asyncio.Future()
