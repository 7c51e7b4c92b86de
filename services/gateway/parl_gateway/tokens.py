"""Who is calling: the tenant and the scopes of a verified JWT."""

from dataclasses import dataclass
from typing import Any

import jwt
from pydantic import TypeAdapter, ValidationError

from parl_gateway.errors import Refusal
from parl_gateway.jwks import Keys
from parl_schemas.base import DEFAULT_TENANT, Tenant
from parl_schemas.settings import Settings

READ, SUBMIT, APPROVE, DEPLOY = SCOPES = ("read", "submit", "approve", "deploy")
LEEWAY_S = 10  # For clocks that differ.
_YEAR_10000 = 253_402_300_800  # An `exp` in ms is past it, and would never come.

_TENANT: TypeAdapter[str] = TypeAdapter(Tenant)


@dataclass(frozen=True, slots=True)
class Caller:
    tenant: str = DEFAULT_TENANT
    scopes: frozenset[str] = frozenset(SCOPES)
    expires_at: float | None = None
    """In seconds since 1970."""


class Verifier:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._secret = settings.jwt_secret and settings.jwt_secret.get_secret_value()
        url, timeout_s = settings.jwks_url, settings.connect_timeout_ms / 1000
        self._keys = Keys(url, timeout_s) if url else None

    async def caller(self, authorization: str) -> Caller:
        if not self._settings.authenticates:
            return Caller()
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer":
            message = "send the header Authorization: Bearer TOKEN"
            raise Refusal(401, message, {"WWW-Authenticate": "Bearer"})
        try:
            return _caller(await self._claims(token.strip()))
        except jwt.PyJWTError as error:
            challenge = {"WWW-Authenticate": 'Bearer error="invalid_token"'}
            raise Refusal(401, f"the token is refused: {error}", challenge) from None

    async def _claims(self, token: str) -> dict[str, Any]:
        # A key fixes its algorithm. The token's own header only picks among the keys.
        header = jwt.get_unverified_header(token)
        key: str | jwt.PyJWK
        if self._keys is None or (self._secret and header.get("alg") == "HS256"):
            assert self._secret
            key, algorithm = self._secret, "HS256"
        else:
            key = await self._keys.find(header.get("kid"))
            algorithm = key.algorithm_name
        return jwt.decode(
            token,
            key,
            [algorithm],
            options={"require": ["exp", "tenant_id"]},
            issuer=self._settings.jwt_issuer,
            audience=self._settings.jwt_audience,
            leeway=LEEWAY_S,
        )


def _caller(claims: dict[str, Any]) -> Caller:
    try:
        tenant = _TENANT.validate_python(claims["tenant_id"])
    except ValidationError:
        rule = "text of up to 128 letters, digits and _ . @ -"
        raise jwt.InvalidTokenError(f"its tenant_id must be {rule}") from None
    if int(claims["exp"]) > _YEAR_10000:
        raise jwt.InvalidTokenError("its exp must be in seconds since 1970, not milliseconds")
    given = claims.get("scope", claims.get("scp", ""))
    names = given.split() if isinstance(given, str) else given
    if not isinstance(names, list):
        raise jwt.InvalidTokenError("its scope must be text, or a list")
    scopes = {scope for scope in SCOPES if scope in names}
    if scopes & {SUBMIT, APPROVE}:  # Neither is of use without seeing the run.
        scopes.add(READ)
    return Caller(tenant, frozenset(scopes), float(claims["exp"]) + LEEWAY_S)
