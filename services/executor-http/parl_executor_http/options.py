"""The keys that `[http.NAME]`, `[openapi.NAME]` and an operation's table have in common."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field

from parl_executor.declaring.auth import FRAMING_HEADERS, Auth, Credentials, check_header_name
from parl_executor.declaring.tables import Table
from parl_schemas.errors import ConfigError

READS = ("GET", "HEAD")
IDEMPOTENCY_KEY = "Idempotency-Key"
REQUEST_ID = "X-Request-ID"

_IDS = frozenset({IDEMPOTENCY_KEY.lower(), REQUEST_ID.lower()})
_NEVER_ARGUMENTS = (
    FRAMING_HEADERS | _IDS | {"authorization", "proxy-authorization", "cookie", "content-type"}
)


class Options(Table):
    auth: Auth = Auth()
    headers: dict[str, str] = Field(default_factory=dict)
    keyed: bool | str | None = None  # As text: the header that takes the idempotency key.
    not_applied: tuple[Annotated[int, Field(ge=300, le=599)], ...] = ()
    check_request_id: bool = True
    encoded_slashes: bool = False

    @cached_property
    def credentials(self) -> Credentials:
        return Credentials(self.auth, self.headers, _IDS)

    @cached_property
    def key_headers(self) -> list[str]:
        return [IDEMPOTENCY_KEY, *([self.keyed] if isinstance(self.keyed, str) else [])]

    def verify(self) -> None:
        """Also reads the environment, so that a missing variable is refused at start-up."""
        fixed = self.credentials.headers
        if isinstance(self.keyed, str):
            check_header_name("keyed", self.keyed)
            if self.keyed.lower() in ("true", "false", "yes", "no"):
                raise ConfigError("keyed: write true or false without quotes")
            if self.keyed.lower() in {*FRAMING_HEADERS, REQUEST_ID.lower(), *map(str.lower, fixed)}:
                raise ConfigError(f"keyed: the header {self.keyed} has another use")

    def reserves(self, place: str, name: str) -> bool:
        """Whether this header or query key is reserved, so that no argument may set it."""
        if place == "header":
            taken = [*_NEVER_ARGUMENTS, *self.credentials.headers, *self.key_headers]
        else:
            taken = list(self.auth.query) if place == "query" else []
        return name.lower() in map(str.lower, taken)


def method_profile(method: str, own: Mapping[str, Any]) -> dict[str, Any]:
    """The profile that a method implies, for the keys that the tool's table leaves out.

    PUT and DELETE are writes, whatever the RFC promises: a second PUT may overwrite somebody else's
    change, and a second DELETE answers 404. Only POST and OPTIONS can be declared reads.
    """
    if method in READS:
        return {"idempotent": True}
    if method in ("POST", "OPTIONS") and own.get("idempotent") is True:
        return {}
    return {"idempotent": False, "effects": True}
