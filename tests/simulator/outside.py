"""The system that the tools act on. It counts effects, and knows of no ledger."""

from collections import Counter

from parl_schemas.records import Failure
from tests.simulator.tools import TOOLS, fate


class Outside:
    def __init__(self, world):
        self.applied = Counter()  # By logical write, in the order of first effect.
        self.doubted = set()  # Writes that met a fault which may leave them UNKNOWN.
        self._world = world
        self._keys = set()

    def invoke(self, call, name):
        world, destiny = self._world, fate(name)
        is_write = call.tool != "read"
        if call.attempt <= destiny.stumbles:
            return call.failed(Failure.NOT_APPLIED if is_write else Failure.ERROR, "try again")
        if destiny.end == "permanent":
            return call.failed(Failure.PERMANENT, "never")
        if is_write:
            if world.fault("ambiguous error before the effect"):
                self.doubted.add(name)
                return call.failed(Failure.TIMEOUT, "no reply")
            self._apply(call, name)
            if world.fault("ambiguous error after the effect"):
                self.doubted.add(name)
                return call.failed(Failure.ERROR, "connection reset")
        if destiny.end == "unsendable":
            return call.failed(Failure.OUTPUT, "the result is not JSON")
        return call.result(output=destiny.output, size=40)

    def _apply(self, call, name):
        if TOOLS[call.tool].keyed:
            if call.idempotency_key in self._keys:
                return
            self._keys.add(call.idempotency_key)
        self.applied[name] += 1
        self._world.note("EFFECT", name)
