"""The keys that `[http.NAME]`, `[openapi.NAME]` and an operation's table have in common."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field

from parl_executor.declared import Table
from parl_executor_http.auth import Auth, Credentials
from parl_schemas.errors import ConfigError

READS = ("GET", "HEAD")
IDEMPOTENCY_KEY = "Idempotency-Key"
REQUEST_ID = "X-Request-ID"

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
# These say where a request goes, where it ends, and which one it is.
_ENGINES = frozenset(
    {"host", "connection", "content-length", "transfer-encoding", "expect", "upgrade"}
    | {IDEMPOTENCY_KEY.lower(), REQUEST_ID.lower()}
)
_NEVER_ARGUMENTS = _ENGINES | {"authorization", "proxy-authorization", "cookie", "content-type"}


class Options(Table):
    auth: Auth = Auth()
    headers: dict[str, str] = Field(default_factory=dict)
    keyed: bool | str | None = None  # As text, the header in which the server wants the key.
    not_applied: tuple[Annotated[int, Field(ge=300, le=599)], ...] = ()
    check_request_id: bool = True
    encoded_slashes: bool = False

    @cached_property
    def credentials(self) -> Credentials:
        return Credentials.read(self.auth)

    @cached_property
    def key_headers(self) -> list[str]:
        return [IDEMPOTENCY_KEY, *([self.keyed] if isinstance(self.keyed, str) else [])]

    @cached_property
    def fixed_headers(self) -> dict[str, str]:
        return self.headers | self.credentials.headers

    def verify(self) -> None:
        """Also reads the environment, so that a missing variable is refused at start-up."""
        for key, given in (("headers", self.headers), ("auth.header", self.auth.header)):
            for name, value in given.items():
                check_header_name(f"{key}.{name}", name)
                if name.lower() in _ENGINES:
                    raise ConfigError(f"{key}.{name}: the engine sets this header")
                if not value.isprintable():
                    raise ConfigError(f"{key}.{name}: the value holds a control character")
        if "authorization" in map(str.lower, self.headers):
            raise ConfigError('headers.Authorization: use auth = { bearer = "$API_TOKEN" }')
        if isinstance(self.keyed, str):
            check_header_name("keyed", self.keyed)
            if self.keyed.lower() in ("true", "false", "yes", "no"):
                raise ConfigError("keyed: write true or false without quotes")
        if twice := {*map(str.lower, self.headers)} & {*map(str.lower, self.credentials.headers)}:
            raise ConfigError(f"headers: auth sets {min(twice)} too")

    def sets(self, place: str, name: str) -> bool:
        """Whether this header or query key is not an argument's to give."""
        if place == "header":
            taken = [*_NEVER_ARGUMENTS, *self.fixed_headers, *self.key_headers]
        else:
            taken = list(self.auth.query) if place == "query" else []
        return name.lower() in map(str.lower, taken)


def check_header_name(key: str, name: str) -> None:
    if not _HEADER_NAME.fullmatch(name):
        raise ConfigError(f"{key}: {name!r} can't be the name of a header")


def method_profile(method: str, own: Mapping[str, Any]) -> dict[str, Any]:
    """What the method says of a tool, where its own table is silent.

    PUT and DELETE are writes, whatever the RFC promises: a second PUT may overwrite somebody
    else's change, and a second DELETE answers 404. Only a POST can be a read in disguise.
    """
    if method in READS:
        return {"idempotent": True}
    if method in ("POST", "OPTIONS") and own.get("idempotent") is True:
        return {}
    return {"idempotent": False, "effects": True}
