"""Limits on how much one gateway takes on. Past a limit it answers 429, and queues nothing."""

from collections import Counter

from parl_gateway.errors import Refusal
from parl_schemas.settings import Settings


class Capacity:
    """A counter with a limit. With authentication, one tenant may use only half of the limit."""

    def __init__(self, what: str, setting: str, settings: Settings) -> None:
        self._what, self._setting = what, setting
        self._limit: int = getattr(settings, setting)
        self._share = max(self._limit // 2, 1) if settings.authenticates else self._limit
        self._taken: Counter[str] = Counter()
        self._total = 0

    def acquire(self, tenant: str) -> None:
        if self._total >= self._limit or self._taken[tenant] >= self._share:
            held = f"{self._limit:,}" if self._total >= self._limit else f"{self._share:,} of your"
            raise Refusal(429, f"the gateway has {held} {self._what} ({self._setting}); try again")
        self._taken[tenant] += 1
        self._total += 1

    def release(self, tenant: str) -> None:
        self._total -= 1
        self._taken[tenant] -= 1
        if not self._taken[tenant]:
            del self._taken[tenant]
