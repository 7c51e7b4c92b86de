"""The virtual clock, the processes that run on it, and the dice that decide each fault."""

import asyncio
import contextvars
import time
from collections import Counter
from contextlib import contextmanager, suppress
from heapq import heappop, heappush
from itertools import count
from math import ceil
from random import Random
from unittest.mock import patch

START = 1_700_000_000_000
MAX_EVENTS = 200_000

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
    "request landed late": 0.1,
    "look-up failed": 0.2,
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
    "plan had an error": 0.15,
    "retry reworded a write": 0.4,
    "replan repeated a write": 0.6,
    "decision for other arguments": 0.3,
    "settlement sent twice": 0.5,
    "resubmitted": 0.4,
    "cancelled": 0.12,
    "short deadline": 0.04,
    "soft deadline": 0.3,
}
_ONLY_FOR_PLANS = ("stream", "plan", "retry reworded", "replan", "soft deadline")
AGENT_RATES = {name: rate for name, rate in RATES.items() if not name.startswith(_ONLY_FOR_PLANS)}
AGENT_RATES |= {
    "turn duplicated": 0.12,
    "turn delayed": 0.05,
    "turn sent to another executor": 0.15,
    "executor crashed before its reply": 0.03,
    "executor crashed after its reply": 0.03,
    "instance evicted": 0.15,
    "message sent early": 0.3,
    "message sent twice": 0.3,
    "deploy added or dropped reads": 0.2,
    "deploy altered a write": 0.2,
}


class Violation(Exception):
    def __init__(self, checker, detail):
        super().__init__(f"{checker}: {detail}")
        self.checker = checker


def require(holds, checker, detail):
    if not holds:
        raise Violation(checker, detail)


class _Callback:
    def __init__(self, process, action, args, context):
        self.process, self.action, self.args = process, action, args
        self.context = context or contextvars.copy_context()

    def cancel(self):
        self.action = None


class Process(asyncio.AbstractEventLoop):
    """An event loop on the world's clock. A process that is killed runs nothing more, not even
    its `finally` blocks, and one that is frozen runs everything late."""

    def __init__(self, world):
        self.world, self.alive, self.frozen_until = world, True, 0
        self.tasks = []
        world.processes.append(self)

    def after(self, ms, action, *args, context=None):
        return self.world.schedule(self.world.now + ms, _Callback(self, action, args, context))

    def spawn(self, work, ms=0):
        """`work` makes the coroutine."""
        self.after(ms, lambda: self.create_task(work()).add_done_callback(_raise_failure))

    def time(self):
        return (self.world.now - START) / 1000

    def call_soon(self, action, *args, context=None):
        return self.after(0, action, *args, context=context)

    def call_later(self, delay, action, *args, context=None):
        return self.after(max(ceil(round(delay * 1000, 4)), 0), action, *args, context=context)

    def call_at(self, when, action, *args, context=None):
        return self.call_later(when - self.time(), action, *args, context=context)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, work, **options):
        self.tasks.append(asyncio.Task(work, loop=self, **options))
        return self.tasks[-1]

    def get_debug(self):
        return False

    def call_exception_handler(self, context):
        pass  # It hears only of errors that nobody retrieved, at times that no seed decides.


def _raise_failure(task):
    if not task.cancelled():
        task.result()


def pause(ms):
    return asyncio.sleep(ms / 1000)


class World:
    def __init__(self, seed, common=(), rates=RATES):
        self.random = Random(seed)
        self.now = START
        self.faults = Counter()
        self.trace = []
        self.processes = []
        self.outside = Process(self)  # For whoever never dies.
        self.is_over = False
        self.patience_ms = 310_000  # Longer than any of a run's timers.
        self._queue, self._of_the_dead = [], []
        self._order = count()
        # Each seed has its own mix: with every fault on, the deep states would never be reached.
        scale = self.random.choice((0.5, 1, 1, 2))
        self._rates = {name: rate * scale for name, rate in rates.items() if self.chance(0.65)}
        # Some faults do harm only in twos and threes, so a seed may make a few of them common.
        while self.chance(0.3):
            name = self.random.choice(list(rates))
            self._rates[name] = min(rates[name] * 12, 0.6)
        self._rates |= dict.fromkeys(common, 0.6)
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
        if not self.is_over:
            self.trace.append((self.now - START, *what))

    def schedule(self, at, callback):
        heappush(self._queue, (at, next(self._order), callback))
        return callback

    @contextmanager
    def running(self):
        """The real code reads the world's clock, but other threads still read the real one."""

        def virtual(real, per_ms):
            return lambda: self.now * per_ms if self._is_running() else real()

        with patch.multiple(
            time,
            time=virtual(time.time, 0.001),
            monotonic=virtual(time.monotonic, 0.001),
            time_ns=virtual(time.time_ns, 1_000_000),
        ):
            try:
                yield
            finally:
                self._wind_up()

    def _is_running(self):
        return isinstance(asyncio._get_running_loop(), Process)

    def run(self):
        """Until nothing has happened for `patience_ms`. An idle executor still renews its leases,
        so the queue never empties."""
        for _ in range(MAX_EVENTS):
            if not self._queue or self._queue[0][0] > START + self.trace[-1][0] + self.patience_ms:
                return
            at, order, callback = heappop(self._queue)
            process = callback.process
            if callback.action is None:
                pass
            elif not process.alive:
                self._of_the_dead.append(callback)
            elif process.frozen_until > at:
                heappush(self._queue, (process.frozen_until, order, callback))
            else:
                self.now = at
                self._call(callback)
        raise Violation("ends", f"still busy after {MAX_EVENTS:,} events")

    def call_in(self, process, action):
        """At once, so that the process can't die with the action still to come."""
        self._call(_Callback(process, action, (), None))

    def _call(self, callback):
        outer = asyncio._get_running_loop()
        asyncio._set_running_loop(callback.process)
        try:
            callback.context.run(callback.action, *callback.args)
        finally:
            asyncio._set_running_loop(outer)

    def _wind_up(self):
        """Cancels every task, or the collector would close each in some later test."""
        self.is_over, self._faults_left = True, 0
        for callback in self._of_the_dead:
            self.schedule(self.now, callback)
        while tasks := [t for p in self.processes for t in p.tasks if not t.done()]:
            for task in tasks:
                task.cancel()
            queue, self._queue = sorted(self._queue), []
            for *_, callback in queue:
                with suppress(Exception):
                    self._call(callback)
