"""Tools with large values, for processes whose memory is capped."""

import parl

app = parl.App("large")


@app.tool(idempotent=True)
async def make(size: int, kind: str = "text"):
    return "x" * size if kind == "text" else {"rows": [["x" * 96] for _ in range(size // 100)]}


@app.tool(idempotent=True)
async def take(value):
    return len(value)


@app.tool(idempotent=True, approval=True)
async def gate():
    pass
