"""An app for real processes. Its effects go to a file, and `version.txt` picks its code."""

from pathlib import Path

import parl

app = parl.App("served")
CENTS = int(Path("version.txt").read_text()) if Path("version.txt").exists() else 5


def note(text):
    with Path("effects.txt").open("a") as file:
        file.write(f"{text}\n")


@app.tool(idempotent=True)
async def large() -> str:
    note("large")
    return "x" * 700_000


@app.tool(idempotent=False, undo="refund")
async def charge(cents: int, size: int) -> int:
    note(f"charge {cents} {size}")
    return cents


@app.tool(idempotent=False)
async def refund(args: dict, output: int):
    note(f"refund {output}")


@app.agent
async def order():
    text = await large()
    await charge(CENTS, len(text))
    if not await parl.receive("go", timeout=90 * 86400):
        raise ValueError("no")
    return await charge(1, len(text))


@app.tool(idempotent=False)
async def mark(context: parl.Context):
    note(context.request_id)


@app.agent(schedule="0 9 * * *", timezone="Asia/Kolkata")
async def daily(): ...


ticking = parl.App("ticking")
ticking.add(mark, idempotent=False)


@ticking.agent(schedule="every 1s")
async def tick():
    await mark()
