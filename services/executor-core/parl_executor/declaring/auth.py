"""The `auth` and `headers` keys of a table: the credentials sent with every request."""

import re
from base64 import b64encode
from collections.abc import Collection, Mapping

from pydantic import Field

from parl_executor.declaring.secrets import MIN_IN_TEXT, Secrets
from parl_executor.declaring.tables import Table
from parl_infra.environment import expand_variables
from parl_schemas.errors import ConfigError

FRAMING_HEADERS = frozenset(
    {"host", "connection", "content-length", "transfer-encoding", "expect", "upgrade"}
)
"""The headers that say where a request goes and where its body ends."""

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class Auth(Table):
    """Each value is text that may refer to environment `$VARIABLES`."""

    bearer: str | None = None
    basic: str | None = None  # user:password
    header: dict[str, str] = Field(default_factory=dict)
    query: dict[str, str] = Field(default_factory=dict)


class Credentials:
    def __init__(self, auth: Auth, headers: Mapping[str, str], reserved: Collection[str]) -> None:
        """Reads the environment. `reserved` are the executor's own headers, in lower case."""
        self.secrets = Secrets()
        self.headers: dict[str, str] = {}
        self._reserved = {*FRAMING_HEADERS, *reserved}
        for name, value in headers.items():
            if name.lower() == "authorization":
                raise ConfigError(f'headers.{name}: use auth = {{ bearer = "$API_TOKEN" }}')
            self._add(f"headers.{name}", name, value)
        for name, text in auth.header.items():
            self._add(f"auth.header.{name}", name, self._fill(f"auth.header.{name}", text))
        if auth.bearer is not None:
            token = self._fill("auth.bearer", auth.bearer)
            self._add("auth.bearer", "Authorization", f"Bearer {token}")
        if auth.basic is not None:
            self._add("auth.basic", "Authorization", f"Basic {self._basic(auth.basic)}")
        self.query = {
            name: self._fill(f"auth.query.{name}", text) for name, text in auth.query.items()
        }

    def _add(self, key: str, name: str, value: str) -> None:
        check_header_name(key, name)
        if name.lower() in self._reserved:
            raise ConfigError(f"{key}: the engine sets this header")
        if name.lower() in map(str.lower, self.headers):
            raise ConfigError(f"{key}: the header {name} is given twice")
        # An HTTP client's own complaint would quote the value.
        if not (value.isascii() and value.isprintable()):
            raise ConfigError(f"{key}: a header's value must be one line of ASCII")
        self.headers[name] = value.strip()

    def _fill(self, key: str, text: str) -> str:
        filled, values = _fill_line(key, text)
        self.secrets.add(*values)
        # In a value such as "Token abcdef", the last word is a secret by itself.
        self.secrets.add(*(value.split()[-1] for value in values), shortest=MIN_IN_TEXT)
        return filled

    def _basic(self, text: str) -> str:
        pair, _ = _fill_line("auth.basic", text)
        user, colon, password = pair.partition(":")
        if not colon:
            raise ConfigError('auth.basic: expected a colon, as in "$API_USER:$API_PASSWORD"')
        token = b64encode(pair.encode()).decode()
        # The user is not masked, as it is often an email address that results may hold. But with an
        # empty or fixed password, as in "$API_KEY:X", the user is the secret.
        is_fixed = not password or text.endswith(f":{password}")
        self.secrets.add(token, user if is_fixed else password)
        return token


def check_header_name(key: str, name: str) -> None:
    if not _HEADER_NAME.fullmatch(name):
        raise ConfigError(f"{key}: {name!r} can't be the name of a header")


def _fill_line(key: str, text: str) -> tuple[str, list[str]]:
    filled, values = expand_variables(key, text)
    if not filled.isprintable():
        raise ConfigError(f"{key}: its value holds a control character")
    return filled, values
