"""Run by test_data_folder.py, with a small file system of its own at `disk`."""

import asyncio
from contextlib import suppress
from pathlib import Path

import pytest

import parl
from tests.harness.waiting import reaches, until

app, made = parl.App("full"), []
filled = asyncio.Event()


@app.tool(idempotent=False)
async def pay(name: str):
    made.append(name)
    await filled.wait()
    return name * 10_000


async def main():
    async with parl.connect(app, data_dir="disk") as client:
        live = await client.submit(plan='1. pay("a")\n2. pay("b") after $1')
        await reaches(live, 1, "RUNNING")
        await until(lambda: made)
        with suppress(OSError), Path("disk/ballast").open("wb", buffering=0) as ballast:
            while ballast.write(bytes(4096)):
                pass
        filled.set()
        for request_id in (None, "refused"):
            with pytest.raises(parl.ParlError, match="full"):
                await client.submit(plan=f'1. pay("{"c" * 50_000}")', request_id=request_id)
        await asyncio.sleep(0.6)  # For the engine's own loops to meet it too.
        Path("disk/ballast").unlink()
        assert (await live.result()).status == "SUCCESS"
        assert (await client.run(plan='1. pay("d")', request_id="refused")).status == "SUCCESS"
    assert made == ["a", "b", "d"]


asyncio.run(main())
