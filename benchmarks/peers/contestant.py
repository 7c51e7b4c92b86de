"""One round of one engine, in a process of its own: MODULE ADDRESS. It prints JSON."""

import gc
import json
import os
import sys
from importlib import import_module

import uvloop

from benchmarks.measuring import measure, throughput


async def main(name: str, address: str) -> None:
    module = import_module(f"benchmarks.peers.{name}")
    async with module.engine(address) as engine:
        await throughput(engine, "orders", 10, 1)  # To warm up.
        gc.collect()
        print(json.dumps(await measure(engine, writes=name == "on_parl")), flush=True)


if __name__ == "__main__":
    if sys.argv[1] != "on_parl":  # It helps any engine. PARL has a row with it and one without.
        gc.set_threshold(50_000)
    uvloop.run(main(*sys.argv[1:]))
    os._exit(0)  # Some engines leave threads behind.
