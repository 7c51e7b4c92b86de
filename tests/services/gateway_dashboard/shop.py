"""The tools and agents whose runs the dashboard shows."""

import asyncio
from collections import defaultdict

import parl


def shop(name="shop"):
    app, paid, gates = parl.App(name), [], defaultdict(asyncio.Event)

    @app.tool(idempotent=True)
    async def echo(value=None):
        return value

    @app.tool(idempotent=True, timeout_ms=120_000)
    async def gate(name: str):
        await gates[name].wait()

    @app.tool(idempotent=True, timeout_ms=120_000, max_concurrency=1)
    async def door(name: str):
        await gates[name].wait()

    @app.tool(idempotent=True, retries=0)
    async def refuse(why: str):
        raise parl.PermanentError(why)

    @app.tool(idempotent=True, backoff_ms=20, secret=["key"])
    async def flaky(context: parl.Context, key: str = ""):
        if context.attempt < 3:
            raise OSError(f"busy {context.attempt} {key}")
        return "at last"

    @app.tool(idempotent=True, retries=22, backoff_ms=0)
    async def stubborn(context: parl.Context):
        if context.attempt < 23:
            raise parl.NotApplied("not yet")

    @app.tool(idempotent=True, retries=0)
    async def broken():
        raise OSError("it is down")

    @app.tool(idempotent=True, retries=0, fallback="spare")
    async def front():
        raise OSError("it is shut")

    @app.tool(idempotent=True)
    async def spare():
        return "no"

    @app.tool(idempotent=False, approval=True, eager=True)
    async def reserve_funds(cents: int): ...

    @app.tool(idempotent=False, approval=True)
    async def spend_funds(cents: int): ...

    @app.tool(idempotent=False, approval=True, secret=["card"])
    async def pay(cents: int, card: str = ""):
        paid.append((cents, card))
        return f"paid with {card}"

    @app.tool(idempotent=False, lock="box")
    async def ship(box: int, lost: bool = False):
        if lost:
            raise OSError("the line dropped")

    @app.tool(idempotent=False, on_unknown="wait")
    async def wire():
        raise OSError("the line dropped")

    @app.tool(idempotent=False, undo="unbook")
    async def book(room: str):
        return room

    @app.tool(idempotent=False, retries=0, timeout_ms=120_000)
    async def unbook(args: dict, output: str):
        if output == "slow":
            await gates["unbook"].wait()
        if output == "stuck":
            raise parl.PermanentError("the guest has arrived")
        if output == "lost":
            raise OSError("the line dropped")

    @app.agent
    async def listen():
        return await parl.receive("manager")

    @app.agent
    async def reserve():
        await book("by the child")
        await pay(55)

    @app.agent
    async def lodge():
        return await book("lost")

    @app.agent(schedule="0 9 1 1 *", timezone="Europe/Oslo")
    async def new_year():
        """Closes the books."""

    return app, paid, gates
