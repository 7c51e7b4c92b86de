"""Who is calling: the tenant and the scopes of a verified JWT."""

import os
import time
from codecs import BOM_UTF8
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from secrets import token_hex
from tempfile import NamedTemporaryFile
from typing import Any

import jwt
from pydantic import TypeAdapter, ValidationError

from parl_gateway.errors import Refusal
from parl_gateway.jwks import KeySet
from parl_schemas.base import DEFAULT_TENANT, Tenant
from parl_schemas.errors import ConfigError, suggest
from parl_schemas.sections.gateway import SECRET_BYTES
from parl_schemas.settings import Settings

SCOPES = ("read", "submit", "approve", "deploy", "forget")
READ, SUBMIT, APPROVE, DEPLOY, FORGET = SCOPES
LEEWAY_S = 10  # For clocks that differ.
_YEAR_10000 = 253_402_300_800  # An `exp` given in ms is later than this.

_TENANT: TypeAdapter[str] = TypeAdapter(Tenant)


@dataclass(frozen=True, slots=True)
class Caller:
    tenant: str = DEFAULT_TENANT
    scopes: frozenset[str] = frozenset(SCOPES)
    expires_at: float | None = None
    """When the token expires, in seconds since 1970."""
    subject: str | None = None
    """The token's `sub`, which an outcome records as who decided."""


def secret_of(settings: Settings) -> bytes | None:
    if settings.jwt_secret is not None:
        return settings.jwt_secret.get_secret_value().encode()
    if (path := settings.jwt_secret_file) is None:
        return None
    where = settings.where("jwt_secret_file")
    try:
        if not path.exists():
            # Written first and then linked into place, so that gateways which start at once agree.
            with NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
                print(token_hex(SECRET_BYTES), file=draft, flush=True)
                os.link(draft.name, path)
        secret = path.read_bytes().removeprefix(BOM_UTF8).strip()
    except OSError as error:
        raise ConfigError(f"{where}: can't use {path}: {error.strerror}") from None
    if len(secret) < SECRET_BYTES:
        raise ConfigError(f"{where}: {path} needs at least {SECRET_BYTES} bytes")
    return secret


def issue(
    settings: Settings,
    tenant: str,
    scopes: Iterable[str],
    seconds: float,
    subject: str | None = None,
) -> str:
    if (secret := secret_of(settings)) is None:
        raise ConfigError("a token is signed with the gateway's secret; set PARL_JWT_SECRET to it")
    for scope in set(scopes) - set(SCOPES):
        hint = suggest(scope, SCOPES) or f"; there are {', '.join(SCOPES)}"
        raise ConfigError(f"there is no scope {scope}{hint}")
    claims = {"tenant_id": tenant, "scope": " ".join(scopes), "exp": int(time.time() + seconds)}
    try:
        _caller(claims)
    except jwt.InvalidTokenError as error:
        raise ConfigError(f"the gateway would refuse that token: {error}") from None
    named = {"iss": settings.jwt_issuer, "aud": settings.jwt_audience, "sub": subject}
    return jwt.encode(claims | {key: name for key, name in named.items() if name}, secret, "HS256")


class Verifier:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._secret = secret_of(settings)
        url, timeout_s = settings.jwks_url, settings.connect_timeout_ms / 1000
        self._keys = KeySet(url, timeout_s) if url else None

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
        key: bytes | jwt.PyJWK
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
    return Caller(tenant, frozenset(scopes), float(claims["exp"]) + LEEWAY_S, claims.get("sub"))
