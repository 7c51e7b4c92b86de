"""Keeping secret values out of what the engine records."""

import json
import os
from urllib.parse import quote, quote_plus

WORD = 6
"""To mask a shorter value, such as "1" or "UTC", would blank out ordinary words."""


class Secrets:
    def __init__(self) -> None:
        self._spellings: list[str] = []

    def keep(self, *values: str, shortest: int = 1) -> None:
        kept = {spelt for value in values if len(value) >= shortest for spelt in _spellings(value)}
        # The longest first, as one may hold another.
        self._spellings = sorted({*self._spellings, *kept}, key=len, reverse=True)

    def mask(self, text: str, shortest: int = 1) -> str:
        for secret in self._spellings:
            if len(secret) >= shortest:
                text = text.replace(secret, "***")
        return text


def _spellings(secret: str) -> set[str]:
    """As a server may repeat it: plain, in a URL, or in a JSON string."""
    escaped, raw = json.dumps(secret)[1:-1], os.fsencode(secret)
    in_urls = {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    return {secret, escaped, escaped.replace("/", "\\/"), *in_urls}
