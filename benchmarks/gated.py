"""The tools of the gates benchmark, and the HTTP server behind some of them.

python -m benchmarks.gated PORT
"""

import asyncio
import random
import sys
import time
from collections import defaultdict
from typing import Any

from aiohttp import web

import parl

CALL_S = 0.05
STEP_S, STEP_PLACES = 0.02, 8
REQUEST_S, ITEM_S, WORKERS = 0.02, 0.0005, 4
FAILURE_RATE = 0.02
RESOURCES = {"pool": 16}

app = parl.App("gated")
unordered = parl.App("unordered")  # Its executors take calls in order of arrival.


async def echo(n: int) -> int:
    return n + 1


app.tool(name="free", idempotent=True)(echo)
app.tool(name="limited", idempotent=True, max_qps=2000, max_concurrency=8, resources=["pool"])(echo)
app.tool(name="locked", idempotent=True, lock="n")(echo)


@app.tool(idempotent=True, max_concurrency=4)
async def popular(n: int) -> float:
    began = time.time()
    await asyncio.sleep(CALL_S)
    return began


async def step(n: int) -> int:
    await asyncio.sleep(STEP_S)
    return n + 1


app.tool(name="path_step", idempotent=True, max_concurrency=STEP_PLACES)(step)
unordered.tool(name="arrival_step", idempotent=True, max_concurrency=STEP_PLACES)(step)


async def flaky(n: int, down: tuple[float, float] = (0, 0)) -> int:
    await asyncio.sleep(0.005)
    if down[0] <= time.time() < down[1] or random.random() < FAILURE_RATE:
        raise parl.ToolError("the service failed")
    return n + 1


for number in range(7):
    profile: dict[str, Any] = {"idempotent": True, "error_rate": FAILURE_RATE}
    app.tool(name=f"bare{number}", retries=0, **profile)(flaky)
    app.tool(name=f"guarded{number}", fallback=None if number else "standby", **profile)(flaky)


@app.tool(**profile)
async def standby(n: int, down: tuple[float, float] = (0, 0)) -> int:
    """It fails as often as the others, but has no outage."""
    return await flaky(n)


def http_tools(port: int) -> dict[str, dict[str, Any]]:
    url = f"http://127.0.0.1:{port}"
    one = {"url": url + "/one/{n}", "max_concurrency": WORKERS}
    return {
        "rated": {
            "url": url + "/seen/rated?n={n}",
            "max_qps": 10,
            "timeout_ms": 1000,
            "retries": 0,
        },
        "merged": {"url": url + "/seen/merged?n={n}", "coalesce": True},
        "seen": {"url": url + "/log/{name}"},
        "unrated": {"url": url + "/one/{n}"},
        "single": one,
        "batched": one | {"batch_size": 8, "batch": {"tool": "many", "argument": "items"}},
        "many": {"url": url + "/many", "method": "POST", "parameters": {"items": "array"}},
    }


async def serve(port: int) -> None:
    log: dict[str, list[float]] = defaultdict(list)
    workers = asyncio.Semaphore(WORKERS)

    async def seen(request: web.Request) -> web.Response:
        log[request.match_info["name"]].append(time.time())
        await asyncio.sleep(CALL_S)
        return web.json_response(int(request.query["n"]) + 1)

    async def take_log(request: web.Request) -> web.Response:
        return web.json_response(log.pop(request.match_info["name"], []))

    async def work(numbers: list[int]) -> list[int]:
        async with workers:
            await asyncio.sleep(REQUEST_S + ITEM_S * len(numbers))
        return [n + 1 for n in numbers]

    async def one(request: web.Request) -> web.Response:
        return web.json_response((await work([int(request.match_info["n"])]))[0])

    async def many(request: web.Request) -> web.Response:
        return web.json_response(
            await work([item["n"] for item in (await request.json())["items"]])
        )

    site = web.Application()
    site.add_routes([web.get("/seen/{name}", seen), web.get("/log/{name}", take_log)])
    site.add_routes([web.get("/one/{n}", one), web.post("/many", many)])
    runner = web.AppRunner(site, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    print("ready", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
