"""Keeping web pages out. A browser on this machine can reach loopback on any page's behalf."""

import re
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from parl_gateway.errors import refuse

_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::\d*)?")


def is_loopback(name: str) -> bool:
    """By its spelling alone: whoever owns a name decides what it resolves to."""
    try:
        return name.lower() == "localhost" or ip_address(name).is_loopback
    except ValueError:
        return False


class SameOrigin:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        objection = _objection(Headers(scope=scope))
        await (refuse(403, objection) if objection else self._app)(scope, receive, send)


def _objection(headers: Headers) -> str | None:
    # With DNS rebinding a page is on our origin, as its browser sees it, but under its own name.
    # Any port will do, since a tunnel changes it.
    host = headers.get("host", "")
    found = _HOST.fullmatch(host)
    if not found or not is_loopback(found[1] or found[2]):
        return f"the Host header must name localhost or a loopback address, not {host!r}"
    origin = headers.get("origin")
    if origin is not None and origin.lower() != f"http://{host.lower()}":
        return f"a page on another origin ({origin}) may not call the gateway"
    return None
