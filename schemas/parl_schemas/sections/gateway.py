"""Settings of the HTTP gateway."""

from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, PositiveInt, SecretStr, field_validator

SECRET_BYTES = 32  # RFC 7518, 3.2: as long as the hash.


def is_loopback(name: str) -> bool:
    """Judged without DNS, since whoever owns a name decides what it resolves to."""
    try:
        return name.lower() == "localhost" or ip_address(name).is_loopback
    except ValueError:
        return False


class GatewaySettings(BaseModel):
    gateway_host: str = "127.0.0.1"
    """The address that the gateway listens on. Any but a loopback one needs authentication."""
    gateway_port: int = Field(default=8080, ge=0, le=65535)
    """With 0 the gateway takes a free port."""
    max_body_bytes: PositiveInt = 1_048_576
    """The body of one request to the gateway."""
    gateway_max_requests: PositiveInt = 4096
    """Requests that one gateway serves at once, event streams included."""
    gateway_max_runs: PositiveInt = 10_000
    """Unfinished runs that one gateway has started within `business_timeout_ms`."""
    jwt_secret: SecretStr | None = None
    """Verifies HS256 tokens."""
    jwt_secret_file: Path | None = None
    """A file that holds `jwt_secret`. If it does not exist, it is created with a random secret."""
    jwks_url: str | None = Field(default=None, repr=False)
    """An identity provider's public keys, which verify its tokens."""
    jwt_issuer: str | None = None
    """The `iss` that a token must have."""
    jwt_audience: str | None = None
    """The `aud` that a token must have."""

    @property
    def authenticates(self) -> bool:
        return bool(self.jwt_secret or self.jwt_secret_file or self.jwks_url)

    @field_validator("jwt_secret")
    @classmethod
    def _long_enough(cls, value: SecretStr | None) -> SecretStr | None:
        if value is not None and len(value.get_secret_value().encode()) < SECRET_BYTES:
            raise ValueError(f"use at least {SECRET_BYTES} bytes, as from `openssl rand -hex 32`")
        return value

    @field_validator("jwks_url")
    @classmethod
    def _secure(cls, value: str | None) -> str | None:
        if value is not None:
            url = urlsplit(value)
            local = url.scheme == "http" and is_loopback(url.hostname or "")
            if not (local or (url.scheme == "https" and url.hostname)):
                raise ValueError("expected an https:// URL, or an http:// one on loopback")
        return value
