"""A user's script, which submits its share of the orders from the first each time that it starts,
and notes each outcome: python -m tests.system.chaos.script FIRST STEP STOP"""

import asyncio
import os
import sys

import parl
from parl_schemas.codec import encode
from tests.system.chaos import shop

SEEN = "seen.jsonl"
PARKED = range(-21, 0)


async def main(first, step, stop):
    seen = os.open(SEEN, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    orders = iter(range(first, stop, step))

    async def place(order):
        run = await client.submit(**shop.request(order, with_code=True))
        if order not in PARKED:
            await shop.send_notes(run, order)
        # The newline comes first as well, to end a line that a kill cut short.
        os.write(seen, b"\n" + encode(await run.result()) + b"\n")

    async def lane():
        for order in orders:
            await place(order)

    async with parl.connect(shop.app) as client:
        print("script ready", flush=True)
        await asyncio.gather(*map(place, PARKED[first::step]), *(lane() for _ in range(25)))


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
