"""The app that is loaded: the shared graphs' tools, and some that use more of the engine."""

import asyncio
import os

import parl
from benchmarks.graphs import work

NARROW_PLACES, NARROW_S = 20, 0.05

app = parl.App("load")
app.tool(idempotent=True)(work)
app.tool(idempotent=False, name="write")(work)
app.tool(idempotent=False, name="guarded", approval=True)(work)
app.tool(idempotent=True, name="shared", coalesce=True, cache_ttl_ms=5000)(work)

_failed: set[int] = set()


@app.tool(idempotent=True, max_concurrency=NARROW_PLACES)
async def narrow(seed: int) -> int:
    """Its limit, and not the processor, is what makes calls back up."""
    await asyncio.sleep(NARROW_S)
    return seed


@app.tool(idempotent=True, backoff_ms=10, error_rate=0.5)
async def flaky(seed: int) -> int:
    """Fails its first attempt."""
    if seed not in _failed:
        _failed.add(seed)
        raise ConnectionError("the first attempt")
    _failed.remove(seed)
    return seed


@app.tool(idempotent=True)
async def broken(seed: int) -> int:
    raise parl.PermanentError(f"no {seed}")


@app.tool(idempotent=False)
async def mark(path: str, seed: int) -> int:
    """Leaves a line each time that it runs, where the engine has no say."""
    file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    os.write(file, b"%d\n" % seed)
    os.close(file)
    return seed
