"""The tools that these tests' agents call."""

import asyncio
from collections import defaultdict
from decimal import Decimal
from types import SimpleNamespace

from pydantic import BaseModel

import parl


class Receipt(BaseModel):
    id: str
    amount: Decimal


def shop_on(app, calls=None):
    """Gives the app these tools. Each notes its calls."""
    calls, gates = [] if calls is None else calls, defaultdict(asyncio.Event)

    @app.tool(idempotent=True)
    def price(sku: str) -> Decimal:
        calls.append(f"price {sku}")
        return Decimal("9.50")

    @app.tool(idempotent=True, timeout_ms=120_000)
    async def gate(name: str) -> str:
        await gates[name].wait()
        return name

    @app.tool(idempotent=False, undo="refund")
    async def charge(amount: Decimal, idempotency_key: str) -> Receipt:
        calls.append(f"charge {amount}")
        return Receipt(id=idempotency_key, amount=amount)

    @app.tool(idempotent=False)
    async def refund(args: dict, output: dict):
        calls.append(f"refund {args['amount']}")

    @app.tool(idempotent=False, approval=True)
    async def ship(sku: str):
        calls.append(f"ship {sku}")

    return SimpleNamespace(**locals())


async def waits(run):
    """Gives the first WAITING event."""
    async with asyncio.timeout(60):
        async for event in run.events():
            if event.status is parl.Status.WAITING:
                return event
    raise AssertionError(await run.result())
