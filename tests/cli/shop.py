"""The app of these tests. Its tools note what they do in a file, for other processes to read."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import parl

app = parl.App("shop")

ESCAPES = "[bold]loud[/bold] [/oops] \x1b[31mred \x1b]0;title\x07 \x9b2J"


def note(context, what):
    with Path(f"{context.request_id}.effects").open("a") as effects:
        print(what, file=effects)


@app.tool(idempotent=True)
async def price(item: str, context: parl.Context) -> int:
    note(context, f"price {item}")
    return 450


@app.tool(idempotent=False, approval=True)
async def charge(cents: int, context: parl.Context):
    note(context, f"charge {cents}")
    return f"charged {cents}"


@app.tool(idempotent=False, undo="release")
async def reserve(item: str, context: parl.Context):
    note(context, f"reserve {item}")
    return item


@app.tool(idempotent=False)
async def release(args: dict, output: str, context: parl.Context):
    note(context, f"release {output}")


@app.tool(idempotent=False)
async def ship(cents: int, context: parl.Context):
    note(context, "ship")
    raise OSError("the line dropped")


@app.tool(idempotent=True, timeout_ms=120_000)
async def hold(value, context: parl.Context):
    """Returns once the test has made the run's .go file."""
    note(context, "hold")
    while not Path(f"{context.request_id}.go").exists():
        await asyncio.sleep(0.01)
    return value


@app.tool(idempotent=False, timeout_ms=120_000)
async def stuck(context: parl.Context):
    note(context, "stuck")
    await asyncio.Event().wait()


@app.tool(idempotent=True)
def noisy():
    print("from print", flush=True)
    os.write(1, b"from the descriptor\n")
    subprocess.run([sys.executable, "-Sc", "print('from a child')"], check=True)
    return "quiet"


@app.tool(idempotent=True)
async def escapes(fail: bool = False):
    if fail:
        raise parl.PermanentError(f"{ESCAPES}\nsecond line")
    return ESCAPES


if __name__ == "__main__":
    print(app.run(plan=sys.argv[2], request_id=sys.argv[1]).model_dump_json())
