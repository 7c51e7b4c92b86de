"""A tool's circuit breaker, which opens when failures are far more frequent than usual.

Each request adds to a score the log of how much likelier its outcome is in an outage than in normal
times (Page's cumulative sum, CUSUM). So a tool that seldom fails trips after a few failures, and a
flaky tool only after many, with no window to size.

A tenant's bad input looks like an outage, so each tenant has its own breaker. The breaker that all
tenants share opens only on the failures of several tenants.
"""

import time
from math import log

from parl_executor.limits.queues import PendingCall

_TRIP_SCORE = 16  # A false alarm takes some e**16 requests.
_DEFAULT_RATE = 0.1
_MIN_RATE, _MAX_RATE = 0.02, 0.9
_LEARNING_REQUESTS = 500  # Over this many, the observed rate replaces the declared one.
_SAME_RUN_WEIGHT = 0.25  # One run's bad input is weak evidence of an outage.
_ISOLATE_SCORE = _TRIP_SCORE / 3  # Past this score, a tenant's failures affect no other tenant.
_MAX_TENANTS = 10_000


class Breaker:
    def __init__(self, error_rate: float | None, open_ms: int) -> None:
        self.is_open = False
        self.probe: PendingCall | None = None  # The call that tests whether the tool is back.
        self.after_probe: list[PendingCall] = []
        self.usual_rate = _DEFAULT_RATE if error_rate is None else error_rate
        self._open_s = open_ms / 1000
        self.score = 0.0
        self._probe_at = 0.0
        self.last_failed = ""  # A run's key.

    @property
    def wait_ms(self) -> int:
        """How long until an open breaker lets a probe through."""
        return max(int((self._probe_at - time.monotonic()) * 1000 + 0.999), 0)

    def observe(self, failed: bool, run: str = "", weight: float = 1) -> bool:
        """Counts a request that was not a probe. Returns True if that opens the breaker."""
        if self.is_open:
            return False
        if failed:
            usual_rate = min(max(self.usual_rate, _MIN_RATE), _MAX_RATE)
            weight *= _SAME_RUN_WEIGHT if run and run == self.last_failed else 1
            self.score += weight * log((1 + usual_rate) / 2 / usual_rate)
            self.last_failed = run
        elif self.score:
            self.score = max(self.score - log(2), 0)
        self.usual_rate += (failed - self.usual_rate) / _LEARNING_REQUESTS
        if self.score >= _TRIP_SCORE:
            self.probed(failed=True)
        return self.is_open

    def probed(self, failed: bool) -> None:
        # The score is not reset to 0, so after a lucky probe the breaker opens again sooner.
        self.is_open, self.score = failed, _TRIP_SCORE / 2
        self._probe_at = time.monotonic() + self._open_s


class Breakers:
    """One tool's breakers. A tenant has its own from a failure until its score is back at 0."""

    def __init__(self, error_rate: float | None, open_ms: int) -> None:
        self.shared = Breaker(error_rate, open_ms)
        self._open_ms = open_ms
        self._by_tenant: dict[str, Breaker] = {}

    @property
    def is_open(self) -> bool:
        return self.shared.is_open or any(own.is_open for own in self._by_tenant.values())

    def open_to(self, tenant: str) -> Breaker | None:
        if (own := self._by_tenant.get(tenant)) is not None and own.is_open:
            return own
        return self.shared if self.shared.is_open else None

    def last_failed_in(self, tenant: str) -> str | None:
        """The request_id of a run that has the tool's error. The error itself is not passed on,
        since it may hold another user's data."""
        own = self._by_tenant.get(tenant)
        return (own.last_failed.partition("/")[2] or None) if own else None

    def observe(self, tenant: str, failed: bool, run: str) -> list[Breaker]:
        """Counts a request that was not a probe. Returns the breakers that this opens."""
        own = self._by_tenant.get(tenant)
        if own is None:
            if not failed:
                self.shared.observe(False)
                return []
            if len(self._by_tenant) >= _MAX_TENANTS:
                del self._by_tenant[next(iter(self._by_tenant))]
            own = self._by_tenant[tenant] = Breaker(self.shared.usual_rate, self._open_ms)
        if own.is_open:
            return []
        opened = [self.shared] * self.shared.observe(failed, run, own.score < _ISOLATE_SCORE)
        opened += [own] * own.observe(failed, run)
        if not own.score:
            del self._by_tenant[tenant]
        return opened
