"""An app whose tool kills its process, and a model and an agent's host that do the same."""

import asyncio
import os
import sys
from pathlib import Path

import parl
from tests.harness.patience import be_patient

app = parl.App("deadly")


def die():
    with Path("deaths").open("a") as deaths:
        deaths.write("x")
    os._exit(1)


@app.tool(idempotent=True)
async def crash():
    await asyncio.sleep(0.02)
    die()


@app.tool(idempotent=True, retries=0)
async def neighbour(n: int):
    await asyncio.sleep(0.3)
    return n


@app.tool(idempotent=True, effects=True)
async def store_once_killed():
    if not Path("deaths").exists():
        die()
    return "stored"


def poison(name):
    """Makes a service die on the work of the run named `deadly`."""
    from parl_executor_wasm.host import AgentHost
    from parl_planner.planner import Planner

    be_patient()
    owner, method = (Planner, "answer") if name == "planner" else (AgentHost, "take")
    real = getattr(owner, method)

    async def poisoned(self, record):
        if record.request_id == "deadly" and getattr(record, "kind", "") != "stop":
            die()
        return await real(self, record)

    setattr(owner, method, poisoned)


async def embedded(request):
    from parl_infra import poison as detector

    detector._GAP_S = 60  # So that `crash` never passes for slow to kill.
    poison("planner")
    async with parl.connect(app, data_dir="data") as client:
        print((await client.run(**request, request_id="deadly")).error)


if __name__ == "__main__":
    asyncio.run(embedded({sys.argv[1]: sys.argv[2]}))
