"""The store under the real ledger: slow, now and then emptied, and apt to lose its replies."""

from itertools import count

from parl_infra.ledger import Ledger
from parl_infra.ports import Swapped
from tests.system.simulator.tools import LEASE_MS
from tests.system.simulator.world import pause, sleep

_TTL_MS = 86_400_000


class Store:
    def __init__(self, world, embedded):
        self.stalled = set()  # Keys whose holder may have lost its lease for want of a reply.
        self._world = world
        self._embedded = embedded
        self._values = {}
        self._born = 0
        self._owners = count()

    def ledger(self):
        """For a new process."""
        world, owner = self._world, f"process-{next(self._owners)}"
        return Ledger(
            self,
            owner,
            LEASE_MS,
            _TTL_MS,
            single_process=self._embedded,
            clock=lambda: world.now,
            sleep=sleep,
        )

    async def swap(self, key, old, new, ttl_ms):
        world = self._world
        while True:
            await pause(world.between(0, 4))
            if not self._embedded and world.fault("store emptied"):
                self._values, self._born = {}, world.now
            if self._values.get(key) == old:
                self._values[key] = new
            reply = Swapped(self._values.get(key), self._born)
            if self._embedded:
                return reply
            if world.fault("swap repeated after a lost reply"):
                await pause(world.between(1, 30))
            elif world.fault("store unreachable past a lease"):
                self.stalled.add(key)
                await pause(world.between(LEASE_MS, 3 * LEASE_MS))
            else:
                return reply
