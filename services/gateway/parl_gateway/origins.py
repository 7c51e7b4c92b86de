"""Keeping web pages out. A browser on this machine can reach loopback on any page's behalf."""

import re

from starlette.datastructures import Headers

from parl_gateway.errors import Refusal
from parl_schemas.sections.gateway import is_loopback

_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::\d*)?")


def check(headers: Headers, any_host: bool) -> None:
    """With DNS rebinding a page is on our origin, as its browser sees it, but under its own name.
    That gains it nothing where a token is needed, so there `any_host` will do."""
    host = headers.get("host", "")
    found = _HOST.fullmatch(host)  # On any port, since a tunnel changes it.
    if not any_host and not (found and is_loopback(found[1] or found[2])):
        message = f"the Host header must name localhost or a loopback address, not {host!r}"
        raise Refusal(403, message)
    origin = headers.get("origin")
    schemes = ("http", "https") if any_host else ("http",)  # A proxy may add TLS.
    if origin is not None and origin.lower() not in [f"{s}://{host.lower()}" for s in schemes]:
        raise Refusal(403, f"a page on another origin ({origin}) may not call the gateway")
