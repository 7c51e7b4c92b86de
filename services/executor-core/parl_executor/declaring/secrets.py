"""Keeping secret values out of what the engine records."""

from parl_schemas.masking import spellings

MIN_IN_TEXT = 6
"""Possible secrets shorter than this, such as "1" or "UTC", would blank out ordinary words."""

MIN_IN_RESULTS = 16
"""The shortest secret masked in results. A shorter one may be real data, which must not change."""


class Secrets:
    def __init__(self) -> None:
        self._spellings: list[str] = []

    def add(self, *values: str, shortest: int = 1) -> None:
        kept = {spelt for value in values if len(value) >= shortest for spelt in spellings(value)}
        # Longest first, since one secret may contain another.
        self._spellings = sorted({*self._spellings, *kept}, key=len, reverse=True)

    def mask(self, text: str, shortest: int = 1) -> str:
        for secret in self._spellings:
            if len(secret) >= shortest:
                text = text.replace(secret, "***")
        return text
