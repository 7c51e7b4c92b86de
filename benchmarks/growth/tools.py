"""Two apps that differ only in the size of their catalogs."""

import parl
from benchmarks.graphs import work

TOOLS = {"small": 50, "large": 500}


async def numbers(count: int) -> list[int]:
    return list(range(count))


def __getattr__(name: str) -> parl.App:
    """Made on demand, so that no process holds the app that it doesn't serve."""
    if name not in TOOLS:
        raise AttributeError(name)
    app = parl.App("growth")
    app.tool(idempotent=True)(work)
    app.tool(idempotent=True)(numbers)
    app.tool(idempotent=False, name="guarded", approval=True)(work)
    for number in range(3, TOOLS[name]):
        app.tool(idempotent=True, name=f"spare{number}")(work)
    return app
