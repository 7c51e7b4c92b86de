"""A tool's circuit breaker: it opens when failures are far more frequent than is usual.

Each request adds to a score the log of how much likelier its end is in an outage than in normal
times (Page's cumulative sum). So a tool that seldom fails trips after a few failures, and a flaky
one only after many, with no window to size.

A tenant's bad input looks like an outage, so each tenant has a breaker of its own. The one that all
of them share opens only on the failures of several.
"""

import time
from math import log

from parl_executor.limits.queues import Ticket

_TRIP = 16  # A false alarm takes some e**16 requests.
_UNDECLARED = 0.1
_LEAST, _MOST = 0.02, 0.9
_MEMORY = 500  # Requests over which the observed rate takes over.
_SAME_RUN = 0.25  # One run's bad input is weak evidence of an outage.
_ONE_TENANT = _TRIP / 3  # Past this score, its failures count against no other tenant.
_MAX_TENANTS = 10_000


class Breaker:
    def __init__(self, error_rate: float | None, open_ms: int) -> None:
        self.is_open = False
        self.probe: Ticket | None = None  # The call that is finding out whether the tool is back.
        self.after_probe: list[Ticket] = []
        self.usual = _UNDECLARED if error_rate is None else error_rate
        self._open_s = open_ms / 1000
        self.score = 0.0
        self._probe_at = 0.0
        self._last_failed = ""

    @property
    def wait_ms(self) -> int:
        """Until an open breaker lets a probe through."""
        return max(int((self._probe_at - time.monotonic()) * 1000 + 0.999), 0)

    def observe(self, failed: bool, run: str = "", weight: float = 1) -> bool:
        """A request that was not a probe. True if it opens the breaker."""
        if self.is_open:
            return False
        if failed:
            usual = min(max(self.usual, _LEAST), _MOST)
            weight *= _SAME_RUN if run and run == self._last_failed else 1
            self.score += weight * log((1 + usual) / 2 / usual)
            self._last_failed = run
        elif self.score:
            self.score = max(self.score - log(2), 0)
        self.usual += (failed - self.usual) / _MEMORY
        if self.score >= _TRIP:
            self.probed(failed=True)
        return self.is_open

    def probed(self, failed: bool) -> None:
        # Not back to nothing: if the probe was only lucky, it opens again sooner.
        self.is_open, self.score = failed, _TRIP / 2
        self._probe_at = time.monotonic() + self._open_s


class Breakers:
    """One tool's. A tenant has its own from its first failure until its score is back at 0."""

    def __init__(self, error_rate: float | None, open_ms: int) -> None:
        self.shared = Breaker(error_rate, open_ms)
        self._open_ms = open_ms
        self._own: dict[str, Breaker] = {}

    @property
    def is_open(self) -> bool:
        """For anybody."""
        return self.shared.is_open or any(own.is_open for own in self._own.values())

    def open_to(self, tenant: str) -> Breaker | None:
        if (own := self._own.get(tenant)) is not None and own.is_open:
            return own
        return self.shared if self.shared.is_open else None

    def observe(self, tenant: str, failed: bool, run: str) -> list[Breaker]:
        """A request that was not a probe. Gives the breakers that it opens."""
        own = self._own.get(tenant)
        if own is None:
            if not failed:
                self.shared.observe(False)
                return []
            if len(self._own) >= _MAX_TENANTS:
                del self._own[next(iter(self._own))]
            own = self._own[tenant] = Breaker(self.shared.usual, self._open_ms)
        if own.is_open:
            return []
        opened = [self.shared] * self.shared.observe(failed, run, own.score < _ONE_TENANT)
        opened += [own] * own.observe(failed, run)
        if not own.score:
            del self._own[tenant]
        return opened
