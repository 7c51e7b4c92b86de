import asyncio
from collections import defaultdict
from secrets import token_hex
from types import SimpleNamespace

import pytest


@pytest.fixture
def thread():
    return f"chat:{token_hex(4)}"


@pytest.fixture
def shop(app):
    made, gates = [], defaultdict(asyncio.Event)

    @app.tool(idempotent=True, cache_ttl_ms=600_000)
    async def echo(value=None):
        return value

    @app.tool(idempotent=False, timeout_ms=120_000)
    async def hold(name: str):
        made.append(f"begin {name}")
        await gates[name].wait()
        made.append(f"end {name}")

    @app.tool(idempotent=False, approval="$cents > 1000", secret=["card"])
    async def refund(order: str, cents: int, card: str = ""):
        made.append(f"refund {order} {cents}")
        return {"receipt": f"R-{order}"}

    return SimpleNamespace(app=app, made=made, gates=gates, echo=echo, refund=refund)
