"""A tool's circuit breaker: it opens when failures are far more frequent than is usual.

Each request adds to a score the log of how much likelier its end is in an outage than in normal
times (Page's cumulative sum). So a tool that seldom fails trips after a few failures, and a flaky
one only after many, with no window to size.
"""

from collections.abc import Callable
from math import log
from time import monotonic

_TRIP = 16  # A false alarm takes some e**16 requests.
_UNDECLARED = 0.1
_LEAST, _MOST = 0.02, 0.9
_MEMORY = 500  # Requests over which the observed rate takes over.
_SAME_RUN = 0.25  # One run's bad input is weak evidence of an outage.


class Breaker:
    def __init__(
        self, error_rate: float | None, open_ms: int, clock: Callable[[], float] = monotonic
    ) -> None:
        self.is_open = False
        self._usual = _UNDECLARED if error_rate is None else error_rate
        self._open_s = open_ms / 1000
        self._clock = clock
        self._score = 0.0
        self._probe_at = 0.0
        self._last_failed = ""

    @property
    def wait_ms(self) -> int:
        """Until an open breaker lets a probe through."""
        return max(int((self._probe_at - self._clock()) * 1000 + 0.999), 0)

    def observe(self, failed: bool, run: str = "") -> bool:
        """A request that was not a probe. True if it opens the breaker."""
        if self.is_open:
            return False
        if failed:
            usual = min(max(self._usual, _LEAST), _MOST)
            weight = _SAME_RUN if run and run == self._last_failed else 1
            self._score += weight * log((1 + usual) / 2 / usual)
            self._last_failed = run
        elif self._score:
            self._score = max(self._score - log(2), 0)
        self._usual += (failed - self._usual) / _MEMORY
        if self._score >= _TRIP:
            self.probed(failed=True)
        return self.is_open

    def probed(self, failed: bool) -> None:
        # Not back to nothing: if the probe was only lucky, it opens again sooner.
        self.is_open, self._score = failed, _TRIP / 2
        self._probe_at = self._clock() + self._open_s
