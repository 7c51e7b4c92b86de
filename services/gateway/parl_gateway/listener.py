"""The gateway's socket. It is opened before the engine starts, so that a busy port shows first."""

import errno
import socket

from parl_gateway.tokens import secret_of
from parl_schemas.errors import ConfigError
from parl_schemas.sections.gateway import is_loopback
from parl_schemas.settings import Settings

BACKLOG = 2048


def host_of(settings: Settings) -> str:
    host = settings.gateway_host
    if not is_loopback(host) and not settings.authenticates:
        raise ConfigError(
            f"{settings.where('gateway_host')}: without jwt_secret or jwks_url the gateway listens "
            f"only on a loopback address such as 127.0.0.1, not on {host}"
        )
    if settings.jwks_url and not (settings.jwt_issuer and settings.jwt_audience):
        raise ConfigError(
            f"{settings.where('jwks_url')}: set jwt_issuer and jwt_audience too, "
            "since a provider's keys also sign its tokens for other services"
        )
    if not settings.authenticates and (settings.jwt_issuer or settings.jwt_audience):
        raise ConfigError(
            "jwt_issuer and jwt_audience check nothing without jwt_secret or jwks_url"
        )
    secret_of(settings)  # A bad secret must fail now, not at the first request.
    return "127.0.0.1" if host.lower() == "localhost" else host


def listen(settings: Settings) -> socket.socket:
    host, port = host_of(settings), settings.gateway_port
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        busy = error.errno == errno.EADDRINUSE
        cause = "the port is busy" if busy else str(error.strerror).partition(" (")[0]
        raise ConfigError(
            f"can't listen on {_address(host, port)}: {cause}; "
            "pass --port with another, or with 0 for a free one"
        ) from None
    # Connections inherit this. Without it, on asyncio's loop, a body lags its headers by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    return f"http://{_address(*listener.getsockname()[:2])}"


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
