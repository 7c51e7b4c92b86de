"""A real gateway in the test's own loop, where the test can watch its tools, and its callers."""

import asyncio
import json
import time
from contextlib import asynccontextmanager
from functools import partial
from urllib.parse import quote

import aiohttp
import jwt
from yarl import URL

from parl_gateway.context import Context
from parl_gateway.listener import listen, url_of
from parl_gateway.service import serve
from parl_infra.tasks import first_of
from parl_schemas.settings import Settings
from tests.harness.waiting import PATIENCE_S, until
from tests.services.gateway.support import Answer

SECRET = "not a real secret, but long enough for one"
EVERY_SCOPE = "read submit approve deploy forget"


def claims(tenant="acme", scope=EVERY_SCOPE, **more):
    """A claim that is None is left out."""
    given = {"tenant_id": tenant, "scope": scope, "exp": time.time() + 3600} | more
    return {name: value for name, value in given.items() if value is not None}


def token(*args, **more):
    return jwt.encode(claims(*args, **more), SECRET, "HS256")


def path_of(request_id):
    return f"/runs/{quote(request_id, safe='')}"


async def next_event(response):
    """As (id, data), or None at the stream's end."""
    fields = {}
    async for line in response.content:
        name, _, value = line.decode().rstrip("\n").partition(": ")
        if value:
            fields[name] = value
        elif fields:
            data = json.loads(fields["data"])
            assert data["kind"] == fields["event"]
            return int(fields["id"]), data
    return None


class Caller:
    def __init__(self, session, url, headers=None):
        self.session, self.url, self.headers = session, url, headers or {}

    def bearing(self, token):
        return Caller(self.session, self.url, {"Authorization": f"Bearer {token}"})

    def of(self, *args, **more):
        return self.bearing(token(*args, **more))

    def open(self, method, path, body=None, headers=None):
        content = {"data": body} if isinstance(body, bytes) else {"json": body}
        url = URL(self.url + path, encoded=True)
        return self.session.request(method, url, headers=self.headers | (headers or {}), **content)

    async def send(self, *args, **more):
        async with self.open(*args, **more) as response:
            return Answer(response.status, response.headers, await response.text())

    def get(self, path, headers=None):
        return self.send("GET", path, headers=headers)

    def post(self, path, body=None, key=None, headers=None):
        named = {"Idempotency-Key": key} if key else {}
        return self.send("POST", path, body, named | (headers or {}))

    async def read(self, path):
        return (await self.get(path)).outcome()

    async def start(self, plan, key=None):
        """Gives the run's path."""
        answer = await self.post("/runs", {"plan": plan}, key)
        assert answer.status == 202, answer.text
        assert answer.headers["Location"] == path_of(json.loads(answer.text)["request_id"])
        return answer.headers["Location"]

    async def run(self, plan, key=None):
        return (await self.post("/runs?wait=true", {"plan": plan}, key)).outcome()

    async def once(self, path, status):
        """The run, once it has this status."""

        async def look():
            run = await self.read(path)
            return run["status"] == status and run

        return await until(look)

    async def events(self, path, after=None):
        headers = {} if after is None else {"Last-Event-ID": str(after)}
        async with self.open("GET", f"{path}/events", headers=headers) as response:
            assert response.content_type == "text/event-stream"
            found = []
            while event := await next_event(response):
                found.append(event)
            return found


@asynccontextmanager
async def gateway_on(client, **settings):
    """Gives a caller without a token."""
    chosen = Settings(**{"gateway_port": 0, "drain_timeout_ms": 0} | settings)
    context = Context(client, partial(client.transport.registry.agents, fresh=True), chosen)
    ready, stop = asyncio.Event(), asyncio.Event()
    with listen(chosen) as listener:
        url = url_of(listener)
        serving = asyncio.create_task(serve(context, listener, ready.set, stop))

        async def watch():
            await asyncio.shield(serving)

        try:
            await first_of(ready.wait(), watch())
            async with aiohttp.ClientSession(
                # The gateway may close an idle connection just as it is used again.
                connector=aiohttp.TCPConnector(force_close=True),
                timeout=aiohttp.ClientTimeout(PATIENCE_S),
            ) as session:
                caller = Caller(session, url)
                caller.stop = stop.set
                yield caller
        finally:
            stop.set()
            await serving
