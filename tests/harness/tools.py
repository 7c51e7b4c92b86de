"""Tools for service processes. They note each call in the working folder, and can be held up
until a file appears there."""

import asyncio
from pathlib import Path

import parl

app = parl.App("files")


def noted(directory):
    path = directory / "calls.txt"
    return path.read_text().splitlines() if path.exists() else []


async def _note(text, gate=""):
    with Path("calls.txt").open("a") as file:
        file.write(text + "\n")
    while gate and not Path(gate).exists():
        await asyncio.sleep(0.01)
    return text


@app.tool(idempotent=True, timeout_ms=120_000)
async def read(name: str, gate: str = ""):
    return await _note(f"read {name}", gate)


@app.tool(idempotent=True)
async def big(size: int):
    await _note("big")
    return "x" * size


@app.tool(idempotent=False, timeout_ms=120_000)
async def email(to: str, gate: str = ""):
    return await _note(f"email {to}", gate)


@app.tool(idempotent=False, timeout_ms=120_000)
async def charge(idempotency_key: str, gate: str = ""):
    return await _note(f"charge {idempotency_key}", gate)


@app.tool(idempotent=False, approval=True)
async def pay(cents: int):
    return await _note(f"pay {cents}")


@app.tool(idempotent=False, retries=3, backoff_ms=1)
async def busy(context: parl.Context):
    await _note(f"busy {context.attempt}")
    raise parl.NotApplied("try later", retry_after_ms=2000 if context.attempt == 2 else None)


@app.tool(idempotent=True, timeout_ms=120_000, max_concurrency=1, max_qps=500, resources=["disk"])
async def scarce(name: str, gate: str = ""):
    return await _note(f"scarce {name}", gate)
