"""The system that the tools act on. It counts effects, and knows of no ledger."""

from collections import Counter

from parl_executor.verifiers import NotFound
from parl_schemas.errors import NotApplied, PermanentError, Refused, ToolError
from parl_schemas.records import Failure, Result
from tests.system.simulator.tools import (
    HOPELESS,
    LANDS_MS,
    PRIMARIES,
    RETRIES,
    TOOLS,
    VERIFIED,
    fate,
    name_of,
)


class Outside:
    def __init__(self, world, log):
        self.applied = Counter()  # By logical write, in the order of first effect.
        self.doubted = set()  # Writes that met a fault which may leave them UNKNOWN.
        self.turned_away = set()  # Calls that lost an attempt at their last tool to its breaker.
        self.down = set()  # Each a tool and a call, which it turns away from now on.
        self._world, self._log = world, log
        self._keys = set()

    def request(self, calls):
        """Gives an output or an exception for each call, unless it refuses the whole batch."""
        names = [name_of(call.tool, call.args) for call in calls]
        if len(calls) > 1 and any(fate(name).spoiled for name in names):
            self._world.faults["(a batch failed)"] += 1
            raise Refused("one of the items is bad")
        return list(map(self._invoke, calls, names))

    def look_up(self, call):
        name = name_of(VERIFIED[call.tool], call.args)
        if self._world.fault("look-up failed"):
            raise PermanentError("can't tell")
        if name not in self.applied:
            raise NotFound
        return fate(name).output

    def _invoke(self, call, name):
        world, destiny = self._world, fate(name)
        is_write = not TOOLS[call.tool].profile.idempotent
        if self._stumbles(call, destiny):
            kind = NotApplied if is_write else ToolError
            return kind("try again", retry_after_ms=destiny.wait_ms)
        if destiny.end == "permanent":
            return PermanentError("never")
        if is_write:
            if world.fault("ambiguous error before the effect"):
                self.doubted.add(name)
                return ConnectionError("no reply")
            if TOOLS[call.tool].verifier and world.fault("request landed late"):
                self.doubted.add(name)
                world.outside.after(world.between(1, LANDS_MS - 1), self._apply, call, name)
                return ConnectionError("no reply")
            self._apply(call, name)
            if TOOLS[call.tool].profile.fallback and world.fault("tool went down after the effect"):
                self.down.add((call.tool, name))
            if (call.tool, name) in self.down or world.fault("ambiguous error after the effect"):
                self.doubted.add(name)
                return ConnectionResetError()
        return object() if destiny.end == "unsendable" else destiny.output

    def _apply(self, call, name):
        if TOOLS[call.tool].keyed:
            key = (call.tool, call.idempotency_key)  # A fallback is another system.
            if key in self._keys:
                return
            self._keys.add(key)
        self.applied[name] += 1
        self._world.note("EFFECT", name)

    def _stumbles(self, call, destiny):
        if not destiny.stumbles:
            return False
        if call.tool not in PRIMARIES:
            return call.attempt - self._failed_batches(call) <= destiny.stumbles
        # Whenever the call comes to a fallback, that tool's own retries are just enough.
        return destiny.stumbles == HOPELESS or call.attempt % (RETRIES + 1) > 0

    def _failed_batches(self, call):
        """They are no retries. Of an attempt's results, the first in the log counts."""
        failures = {}
        for *_, record in self._log.records:
            if (
                type(record) is Result
                and record.call == call.call
                and record.attempt < call.attempt
            ):
                failures.setdefault(record.attempt, record.failure)
        return list(failures.values()).count(Failure.BATCH)
