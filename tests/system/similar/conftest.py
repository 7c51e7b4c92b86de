from secrets import token_hex

import pytest
from aiohttp import web

from parl.stack import RedisServer
from parl_infra.programs.install import REDIS_8
from parl_infra.redis.store import RedisStore
from parl_infra.similar.on_redis import on_redis
from parl_infra.similar.on_sqlite import on_sqlite
from parl_schemas.settings import Settings


@pytest.fixture(scope="session")
def redis8(tmp_path_factory):
    """These tests' own, which they may empty."""
    with RedisServer(tmp_path_factory.mktemp("redis8"), program=REDIS_8) as server:
        yield server


@pytest.fixture
async def store(redis8):
    store = RedisStore(redis8.address, Settings(topic_prefix=f"t{token_hex(4)}"))
    yield store
    await store.close()


@pytest.fixture(params=["sqlite", "redis"])
def open_index(request, tmp_path, store):
    def open_index(**settings):
        chosen = Settings(**{"embedder": "local"} | settings)
        return on_redis(chosen, store) if request.param == "redis" else on_sqlite(chosen, tmp_path)

    return open_index


class ScriptedEmbedder:
    """Knows that rain is weather and a refund is money, in 300 dimensions, and nothing else."""

    def __init__(self):
        self.requests, self.reply, self.gate = [], None, None

    @property
    def texts(self):
        return [text for _, body in self.requests for text in body["input"]]

    async def handle(self, request):
        body = await request.json()
        self.requests.append((request.headers.get("Authorization"), body))
        if self.gate is not None:
            await self.gate.wait()
        if self.reply is not None:
            return self.reply()
        if any("poison" in text for text in body["input"]):
            return web.Response(status=400)
        data = [{"index": i, "embedding": _meaning(text)} for i, text in enumerate(body["input"])]
        return web.json_response({"object": "list", "data": data[::-1]})


def _meaning(text):
    topics = [("rain", "weather"), ("refund", "money")]
    return [0.1] + [0] * 297 + [sum(word in text for word in topic) for topic in topics]


@pytest.fixture
async def embedder():
    embedder, api = ScriptedEmbedder(), web.Application()
    api.router.add_post("/v1/embeddings", embedder.handle)
    runner = web.AppRunner(api, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    embedder.settings = {"embedder": "scripted", "embedder_url": url}
    yield embedder
    await runner.cleanup()


@pytest.fixture
def shop(app):
    @app.tool(idempotent=True)
    async def weather(city: str):
        return 12

    @app.tool(idempotent=False, approval=True)
    async def refund(order: str):
        return order

    @app.tool(idempotent=True, retries=0)
    async def stock(item: str):
        raise ValueError("the warehouse is flooded")

    return app
