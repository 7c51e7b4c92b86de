"""Refuses requests from other sites' pages, which can reach loopback through a local browser."""

import re

from starlette.datastructures import Headers

from parl_gateway.errors import Refusal
from parl_schemas.sections.gateway import is_loopback

_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::\d*)?")


def check(headers: Headers, any_host: bool) -> None:
    """Checks Host against DNS rebinding, and Origin against cross-site requests. Rebinding gains
    nothing when a token is needed, so the caller then passes `any_host`."""
    host = headers.get("host", "")
    found = _HOST.fullmatch(host)  # On any port, since a tunnel changes it.
    if not any_host and not (found and is_loopback(found[1] or found[2])):
        message = f"the Host header must name localhost or a loopback address, not {host!r}"
        raise Refusal(403, message)
    origin = headers.get("origin")
    schemes = ("http", "https") if any_host else ("http",)  # A proxy may add TLS.
    if origin is not None and origin.lower() not in [f"{s}://{host.lower()}" for s in schemes]:
        raise Refusal(403, f"a page on another origin ({origin}) may not call the gateway")
