"""The middleware that checks a request's origin, its token and the gateway's capacity."""

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from parl_gateway import origins
from parl_gateway.capacity import Capacity
from parl_gateway.errors import Refusal, refuse
from parl_gateway.tokens import Verifier
from parl_schemas.errors import Unreachable
from parl_schemas.settings import Settings

# These paths hold no tenant's data. Any other needs a token, whether it is a route or not.
_PUBLIC_PATHS = {"/", "/healthz", "/readyz", "/metrics", "/openapi.json"}
_NO_CACHE_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._any_host = settings.authenticates
        self._verifier = Verifier(settings)
        self._capacity = Capacity("requests in flight", "gateway_max_requests", settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Routes match the path as it was sent, since a request_id may hold an escaped slash.
        path = scope["path"] = scope["raw_path"].decode("latin-1")
        headers, caller = Headers(scope=scope), None
        try:
            origins.check(headers, self._any_host)
            if path not in _PUBLIC_PATHS and not path.startswith("/static/"):
                caller = await self._verifier.caller(headers.get("authorization", ""))
                self._capacity.acquire(caller.tenant)
        except Refusal as refusal:
            return await refuse(refusal.status, str(refusal), refusal.headers)(scope, receive, send)
        except Unreachable as error:
            return await refuse(503, str(error))(scope, receive, send)
        if caller is None:
            return await self._app(scope, receive, send)

        async def send_uncached(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_NO_CACHE_HEADERS]
            await send(message)

        scope["user"] = caller
        try:
            await self._app(scope, receive, send_uncached)
        finally:
            self._capacity.release(caller.tenant)
