"""Restate, with its service on granian. Its address is the server's program.

The server looks for a newer release as it starts. So the server, the service and this client all
run in a network namespace that has only loopback, and use the default ports there.
"""

import asyncio
import gc
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from tempfile import TemporaryDirectory
from typing import Any

import aiohttp
import restate

from benchmarks.graphs import GRAPHS, work
from benchmarks.measuring import Engine

_LANE = 4
_SETTLE_S = 3  # So that the server's start-up is not counted against it.
_INGRESS, _ADMIN, _SERVICE_PORT = "http://127.0.0.1:8080", "http://127.0.0.1:9070", 9080

gc.set_threshold(50_000)  # As for every peer. granian's worker imports only this module.
service = restate.Service("peers")


async def _by_level(ctx: restate.Context, name: str, seed: int, left: list[int]) -> int:
    """As with DBOS, steps must start in a fixed order."""
    graph, values, last = GRAPHS[name], {}, left[-1]
    while left:
        level = [i for i in left if all(parent in values for parent in graph[i][1])]
        calls = []
        for i in level:
            seconds, inputs = graph[i][0], [values[parent] for parent in graph[i][1]]
            calls.append(ctx.run_typed("work", work, seconds=seconds, seed=seed + i, inputs=inputs))
        if len(calls) > 1:
            await restate.gather(*calls)
        values |= {i: await call for i, call in zip(level, calls, strict=True)}
        left = [i for i in left if i not in values]
    return values[last]


@service.handler()
async def lane(ctx: restate.Context, request: list[int]) -> int:
    seed, first = request
    return await _by_level(ctx, "skew", seed, list(range(first, first + _LANE)))


@service.handler()
async def flow(ctx: restate.Context, request: dict[str, Any]) -> int:
    name, seed = request["name"], request["seed"]
    size = len(GRAPHS[name])
    if name != "skew":
        return await _by_level(ctx, name, seed, list(range(size)))
    lanes = [ctx.service_call(lane, [seed, first]) for first in range(0, size, _LANE)]
    return [await each for each in lanes][-1]


app = restate.app([service])


@contextmanager
def _running(*command: str, **options: Any) -> Iterator[None]:
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdout=quiet, stderr=quiet, **options) as process:
        try:
            yield
        finally:
            process.terminate()


async def _post(http: aiohttp.ClientSession, url: str, body: Any) -> Any:
    async with http.post(url, json=body, raise_for_status=True) as reply:
        return await reply.json()


async def _until_accepted(http: aiohttp.ClientSession, url: str, body: Any) -> None:
    async with asyncio.timeout(120):
        while True:
            with suppress(aiohttp.ClientError):
                await _post(http, url, body)
                return
            await asyncio.sleep(0.2)


@asynccontextmanager
async def engine(address: str) -> AsyncIterator[Engine]:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Restate runs only where loopback is the one network interface")
    granian = ["-m", "granian", "--interface", "asgi", "--http", "2", "--port", str(_SERVICE_PORT)]
    with (
        TemporaryDirectory(prefix="parl-bench-") as folder,
        _running(address, cwd=folder, env={"DO_NOT_TRACK": "1"}),
        _running(sys.executable, *granian, f"{__name__}:app"),
    ):
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
            deployment = {"uri": f"http://127.0.0.1:{_SERVICE_PORT}"}
            await _until_accepted(http, f"{_ADMIN}/deployments", deployment)
            await _until_accepted(http, f"{_INGRESS}/peers/flow", {"name": "orders", "seed": 0})
            await asyncio.sleep(_SETTLE_S)
            yield lambda name, seed: _post(
                http, f"{_INGRESS}/peers/flow", {"name": name, "seed": seed}
            )
