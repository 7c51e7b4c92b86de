"""An app for real processes. Its effects go to a file."""

import os
from pathlib import Path

import parl

app = parl.App("served")
EFFECTS = Path("effects.txt")


def effects():
    return EFFECTS.read_text().splitlines() if EFFECTS.exists() else []


@app.tool(idempotent=False, approval="$cents > 1000", timeout_ms=300, verify_after_ms=0)
async def charge(cents: int, die: str = "never") -> int:
    """`die` kills the process the first time: `before` the effect, or `after` it."""
    is_first = not Path(f"died {cents}").exists()
    Path(f"died {cents}").touch()
    if is_first and die == "before":
        os._exit(9)
    with EFFECTS.open("a") as file:
        file.write(f"charge {cents}\n")
    if is_first and die == "after":
        os._exit(9)
    return cents


@charge.verify
async def find(cents: int) -> int:
    if f"charge {cents}" not in effects():
        raise parl.NotApplied
    return cents


@app.tool(idempotent=False, on_unknown="wait")
async def ship():
    raise OSError("the line dropped")
