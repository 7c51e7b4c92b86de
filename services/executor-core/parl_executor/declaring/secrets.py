"""Keeping secret values out of what the engine records."""

from parl_schemas.masking import spellings

WORD = 6
"""To mask a shorter value, such as "1" or "UTC", would blank out ordinary words."""

UNMISTAKABLE = 16
"""A shorter value may well be an ordinary word of a result, which must not be changed."""


class Secrets:
    def __init__(self) -> None:
        self._spellings: list[str] = []

    def keep(self, *values: str, shortest: int = 1) -> None:
        kept = {spelt for value in values if len(value) >= shortest for spelt in spellings(value)}
        # The longest first, as one may hold another.
        self._spellings = sorted({*self._spellings, *kept}, key=len, reverse=True)

    def mask(self, text: str, shortest: int = 1) -> str:
        for secret in self._spellings:
            if len(secret) >= shortest:
                text = text.replace(secret, "***")
        return text
