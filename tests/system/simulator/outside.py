"""The system that the tools act on. It counts effects, and knows of no ledger."""

from collections import Counter

from parl_schemas.records import Failure
from tests.system.simulator.tools import HOPELESS, PRIMARIES, RETRIES, TOOLS, fate


class Outside:
    def __init__(self, world):
        self.applied = Counter()  # By logical write, in the order of first effect.
        self.doubted = set()  # Writes that met a fault which may leave them UNKNOWN.
        self.turned_away = set()  # Calls that lost an attempt at their last tool to its breaker.
        self.down = set()  # Each a tool and a call, which it turns away from now on.
        self._world = world
        self._keys = set()

    def invoke(self, call, name):
        world, destiny = self._world, fate(name)
        is_write = not TOOLS[call.tool].profile.idempotent
        if destiny.spoiled and not call.alone and call.tool not in PRIMARIES:
            world.faults["(a batch failed)"] += 1
            return call.failed(Failure.BATCH, "one of the items is bad")
        if _stumbles(call, destiny):
            failure = Failure.NOT_APPLIED if is_write else Failure.ERROR
            return call.result(failure=failure, error="try again", retry_after_ms=destiny.wait_ms)
        if destiny.end == "permanent":
            return call.failed(Failure.PERMANENT, "never")
        if is_write:
            if world.fault("ambiguous error before the effect"):
                self.doubted.add(name)
                return call.failed(Failure.TIMEOUT, "no reply")
            self._apply(call, name)
            if TOOLS[call.tool].profile.fallback and world.fault("tool went down after the effect"):
                self.down.add((call.tool, name))
            if (call.tool, name) in self.down or world.fault("ambiguous error after the effect"):
                self.doubted.add(name)
                return call.failed(Failure.ERROR, "connection reset")
        if destiny.end == "unsendable":
            return call.failed(Failure.OUTPUT, "the result is not JSON")
        return call.result(output=destiny.output, size=40)

    def _apply(self, call, name):
        if TOOLS[call.tool].keyed:
            key = (call.tool, call.idempotency_key)  # A fallback is another system.
            if key in self._keys:
                return
            self._keys.add(key)
        self.applied[name] += 1
        self._world.note("EFFECT", name)


def _stumbles(call, destiny):
    if call.tool not in PRIMARIES:
        return call.attempt - destiny.spoiled <= destiny.stumbles > 0
    if destiny.stumbles == HOPELESS:
        return True
    # Whenever the call comes to a fallback, that tool's own retries are just enough.
    return destiny.stumbles > 0 and call.attempt % (RETRIES + 1) > 0
