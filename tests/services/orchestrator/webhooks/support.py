"""A receiver on loopback, which checks signatures with the specification's own library."""

import asyncio
from base64 import b64encode
from typing import NamedTuple

from aiohttp import web
from standardwebhooks import Webhook

SECRET = "whsec_" + b64encode(b"a key that only these tests use.").decode()


class Post(NamedTuple):
    path: str
    headers: dict
    body: bytes
    status: int | None

    @property
    def id(self):
        return self.headers["webhook-id"]

    @property
    def event(self):
        return Webhook(SECRET).verify(self.body, self.headers)


class Receiver:
    """A path answers with its status in `statuses`, by default 204. With None it never does."""

    def __init__(self):
        self.posts, self.statuses, self.headers = [], {}, {}

    async def __aenter__(self):
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True))
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *error):
        for connection in self._runner.server.connections:
            connection.force_close()
        await self._runner.cleanup()

    async def _handle(self, request):
        path, body = request.path[1:], await request.read()
        status = self.statuses.get(path, 204)
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.posts.append(Post(path, headers, body, status))
        if status is None:
            await asyncio.Event().wait()
        return web.Response(status=status, headers=self.headers)

    def table(self, path, **keys):
        return {"url": f"{self.url}/{path}", "secret": "$HOOK_SECRET", "backoff_ms": 10} | keys

    def at(self, path, status=...):
        return [p for p in self.posts if p.path == path and status in (..., p.status)]

    def told(self, path):
        """What the path has taken, without duplicates, as sorted (request_id, type)."""
        events = {post.id: post.event for post in self.at(path, 204)}.values()
        return sorted((event["data"]["request_id"], event["type"]) for event in events)
