"""The virtual clock, the processes that run on it, and the dice that decide each fault."""

from collections import Counter
from heapq import heappop, heappush
from itertools import count
from random import Random
from types import coroutine

START = 1_700_000_000_000
MAX_EVENTS = 50_000

# How likely each fault is, each time that it could happen.
RATES = {
    "call duplicated": 0.15,
    "call delayed": 0.1,
    "record duplicated": 0.15,
    "record delayed": 0.1,
    "executor crashed before the claim": 0.06,
    "executor crashed before the effect": 0.04,
    "executor crashed before the record": 0.04,
    "executor crashed before publishing": 0.08,
    "executor frozen past its lease": 0.03,
    "tool outlasted its lease": 0.05,
    "ambiguous error before the effect": 0.03,
    "ambiguous error after the effect": 0.04,
    "breaker open": 0.04,
    "breaker open, with a fallback": 0.3,
    "tool went down after the effect": 0.12,
    "duplicate met an open breaker": 0.15,
    "swap repeated after a lost reply": 0.1,
    "store unreachable past a lease": 0.01,
    "store emptied": 0.008,
    "orchestrator crashed": 0.06,
    "orchestrator crashed in a checkpoint": 0.05,
    "owner went stale": 0.05,
    "tool reported unserved": 0.1,
    "stream broke": 0.07,
    "stream lost a piece": 0.04,
    "stream went silent": 0.07,
    "stream answered twice": 0.2,
    "retry reworded a write": 0.4,
    "decision for other arguments": 0.3,
    "resubmitted": 0.4,
    "cancelled": 0.12,
    "short deadline": 0.04,
    "soft deadline": 0.3,
}


class Violation(Exception):
    def __init__(self, checker, detail):
        super().__init__(f"{checker}: {detail}")
        self.checker = checker


class Process:
    """Whatever it has scheduled dies with it."""

    alive = True


@coroutine
def pause(ms):
    yield ms


async def sleep(seconds):
    await pause(round(seconds * 1000))


class World:
    def __init__(self, seed):
        self.random = Random(seed)
        self.now = START
        self.faults = Counter()
        self.trace = []
        self._queue = []
        self._order = count()
        # Each seed has its own mix: with every fault on, the deep states would never be reached.
        scale = self.random.choice((0.5, 1, 1, 2))
        self._rates = {name: rate * scale for name, rate in RATES.items() if self.chance(0.65)}
        # Some faults do harm only in twos and threes, so a seed may make a few of them common.
        while self.chance(0.3):
            name = self.random.choice(list(RATES))
            self._rates[name] = min(RATES[name] * 12, 0.6)
        self._faults_left = self.between(0, 30)

    def chance(self, probability):
        return self.random.random() < probability

    def between(self, low, high):
        return low + int(self.random.random() * (high - low + 1))

    def fault(self, name):
        """Whether it happens now. Faults run out, and from then on the run has to end."""
        if not self._faults_left or name not in self._rates or not self.chance(self._rates[name]):
            return False
        self._faults_left -= 1
        self.faults[name] += 1
        self.note("FAULT", name)
        return True

    def note(self, *what):
        self.trace.append((self.now - START, *what))

    def after(self, ms, process, action, *args):
        heappush(self._queue, (self.now + ms, next(self._order), process, action, args))

    def spawn(self, process, work, ms=0):
        self.after(ms, process, self._step, process, work)

    def _step(self, process, work):
        try:
            ms = work.send(None)
        except StopIteration:
            return
        self.after(ms, process, self._step, process, work)

    def run(self):
        """Until nothing is left to happen, so that stragglers get their chance to do harm."""
        try:
            for _ in range(MAX_EVENTS):
                if not self._queue:
                    return
                at, _, process, action, args = heappop(self._queue)
                if process is None or process.alive:
                    self.now = at
                    action(*args)
                elif action == self._step:
                    args[1].close()
            raise Violation("ends", f"still busy after {MAX_EVENTS:,} events")
        finally:
            for *_, action, args in self._queue:
                if action == self._step:
                    args[1].close()
