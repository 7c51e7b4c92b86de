"""Credentials: read from the environment at start-up, and kept out of what the engine records."""

import json
import os
from base64 import b64encode
from dataclasses import dataclass, field
from string import Template
from urllib.parse import quote, quote_plus

from pydantic import Field

from parl_executor.declared import Table
from parl_schemas.errors import ConfigError

# A shorter secret may well be an ordinary word of a result, which must not be changed.
_UNMISTAKABLE = 16


class Auth(Table):
    """Each value is text with `$VARIABLES` in it."""

    bearer: str | None = None
    basic: str | None = None  # user:password
    header: dict[str, str] = Field(default_factory=dict)
    query: dict[str, str] = Field(default_factory=dict)


@dataclass(repr=False)
class Credentials:
    headers: dict[str, str] = field(default_factory=dict)
    query: dict[str, str] = field(default_factory=dict)
    _secrets: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, auth: Auth) -> "Credentials":
        self = cls()
        named = "authorization" in map(str.lower, auth.header)
        if named + (auth.bearer is not None) + (auth.basic is not None) > 1:
            raise ConfigError("auth: give only one of bearer, basic and header.Authorization")
        for name, text in auth.header.items():
            self.headers[name] = self._fill(f"header.{name}", text)
        for name, text in auth.query.items():
            self.query[name] = self._fill(f"query.{name}", text)
        if auth.bearer is not None:
            self.headers["Authorization"] = f"Bearer {self._fill('bearer', auth.bearer)}"
        if auth.basic is not None:
            pair = self._fill("basic", auth.basic)
            if ":" not in pair:
                raise ConfigError('auth.basic: expected a colon, as in "$API_USER:$API_PASSWORD"')
            user, _, password = pair.partition(":")
            if password in self._secrets and user in self._secrets and user != password:
                self._secrets.remove(user)  # Often an email address, which results may hold.
            token = b64encode(pair.encode()).decode()
            self._secrets += [token, password or user]
            self.headers["Authorization"] = f"Basic {token}"
        spellings = {spelt for secret in self._secrets if secret for spelt in _spellings(secret)}
        self._secrets = sorted(spellings, key=len, reverse=True)
        return self

    def _fill(self, key: str, text: str) -> str:
        template = Template(text)
        if not template.is_valid() or not template.get_identifiers():
            # Not quoted, since it may be the secret itself.
            raise ConfigError(f'auth.{key}: name an environment variable, as in "$API_TOKEN"')
        # A value that was read from a file often ends in a line break.
        values = {name: os.environ.get(name, "").strip() for name in template.get_identifiers()}
        for name, value in values.items():
            if not value:
                raise ConfigError(f"auth.{key}: the environment variable {name} is not set")
            if not value.isprintable():
                raise ConfigError(f"auth.{key}: the variable {name} holds a control character")
        self._secrets += values.values()
        return template.substitute(values)

    def mask(self, text: str, shortest: int = 0) -> str:
        for secret in self._secrets:
            if len(secret) >= shortest:
                text = text.replace(secret, "***")
        return text

    def mask_result(self, text: str) -> str:
        """A link to the next page, for one, repeats a key that was sent in the query."""
        return self.mask(text, _UNMISTAKABLE)


def _spellings(secret: str) -> set[str]:
    """As a server may repeat it: plain, in a URL, or in a JSON string."""
    escaped = json.dumps(secret)[1:-1]
    in_urls = {quote(secret), quote(secret, safe=""), quote_plus(secret)}
    return {secret, escaped, escaped.replace("/", "\\/"), *in_urls}
