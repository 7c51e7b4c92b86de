"""The tools of the stack that Prometheus watches."""

import asyncio
from pathlib import Path

import parl

app = parl.App("watched")
_opened = {}


async def _until_file(name):
    while not Path(name).exists():
        await asyncio.sleep(0.02)


@app.tool(idempotent=True, timeout_ms=120_000)
async def held(gate: str):
    if gate not in _opened:  # One task looks for hundreds of calls.
        _opened[gate] = asyncio.create_task(_until_file(gate))
    await asyncio.shield(_opened[gate])


@app.tool(idempotent=False, timeout_ms=120_000)
async def pay():
    Path("paying").touch()
    await asyncio.Future()


@app.tool(idempotent=True)
async def nap(ms: int):
    await asyncio.sleep(ms / 1000)


@app.tool(idempotent=True, cache_ttl_ms=60_000)
async def cached():
    return 1


@app.tool(idempotent=True, backoff_ms=1)
async def flaky(context: parl.Context):
    if context.attempt == 1:
        raise OSError("try again")
