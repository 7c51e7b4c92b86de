"""The app that `parl mcp` serves in these tests. It prints, which must not reach the client."""

import asyncio
from pathlib import Path

import parl

print("importing the till")
app = parl.App("till")


@app.tool(idempotent=True)
async def price(item: str) -> dict:
    """What an item costs."""
    print("pricing", item)
    return {"cents": 450}


@app.tool(idempotent=False, approval=True, secret=["card"])
async def charge(cents: int, card: str) -> str:
    with Path("charges").open("a") as charges:
        print(cents, file=charges)
    return "charged"


@app.tool(idempotent=True)
async def hang():
    await asyncio.Event().wait()


app.add(lambda: None, name="hold", idempotent=False, undo="release")
app.add(lambda args, output: None, name="release", idempotent=False)
