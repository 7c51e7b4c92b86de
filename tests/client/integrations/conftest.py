import json

import pytest
from aiohttp import web

import parl


@pytest.fixture
def calls(app):
    """Gives the app its tools, which note their calls here."""
    made = []

    @app.tool(idempotent=True, name="shop.price")
    async def price(item: str) -> dict:
        """What an item costs."""
        made.append(item)
        if item == "gold":
            raise parl.PermanentError("not for sale")
        return {"item": item, "cents": 450}

    @app.tool(idempotent=False)
    async def charge(cents: int) -> str:
        made.append(cents)
        if cents == 13:
            raise OSError("the line went dead")
        return f"charged {cents}"

    @app.tool(idempotent=False, approval=True, secret=["card"])
    async def refund(card: str) -> str:
        made.append(card)
        return "refunded"

    return made


class ScriptedProvider:
    """A model's server that sends exactly the next reply: a dict whole, or a list as events."""

    def __init__(self):
        self.replies, self.requests = [], []

    async def handle(self, request):
        self.requests.append(await request.json())
        if isinstance(reply := self.replies.pop(0), dict):
            return web.json_response(reply)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for event in reply:
            if isinstance(event, dict):
                text = f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"
                await response.write(text.encode())
            else:
                await event()
        return response


@pytest.fixture
async def provider():
    provider, api = ScriptedProvider(), web.Application()
    api.router.add_post("/{path:.*}", provider.handle)
    runner = web.AppRunner(api)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    provider.options = {"base_url": f"http://127.0.0.1:{runner.addresses[0][1]}", "api_key": "none"}
    yield provider
    await runner.cleanup()
