"""Values from the environment, and keeping them out of what the engine records."""

import json
import os
from string import Template
from urllib.parse import quote, quote_plus

from parl_schemas.errors import ConfigError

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


def fill(key: str, text: str) -> tuple[str, list[str]]:
    """The text with its `$VARIABLES` filled in, and their values."""
    template = Template(text)
    if not template.is_valid() or not template.get_identifiers():
        # Not quoted, since it may be the secret itself.
        raise ConfigError(f'{key}: name an environment variable, as in "$API_TOKEN"')
    # A value that was read from a file often ends in a line break.
    values = {name: os.environ.get(name, "").strip() for name in template.get_identifiers()}
    for name, value in values.items():
        if not value:
            raise ConfigError(f"{key}: the environment variable {name} is not set")
    return template.substitute(values), list(values.values())


def _spellings(secret: str) -> set[str]:
    """As a server may repeat it: plain, in a URL, or in a JSON string."""
    escaped, raw = json.dumps(secret)[1:-1], os.fsencode(secret)
    in_urls = {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    return {secret, escaped, escaped.replace("/", "\\/"), *in_urls}
