"""PARL leaves alone what belongs to the program that uses it."""

import subprocess
import sys

PROGRAM = """
import asyncio, gc, logging, signal, sys
import aiokafka.conn

def state():
    classes = (aiokafka.AIOKafkaClient, aiokafka.conn.AIOKafkaConnection)
    levels = {n: logging.getLogger(n).level for n in ("", "aiokafka", "asyncio", "parl")}
    return (
        [dict(vars(kind)) for kind in classes], levels, list(logging.root.handlers),
        logging.getLogRecordFactory(), gc.get_threshold(), gc.get_freeze_count(),
        type(asyncio.get_event_loop_policy()), signal.getsignal(signal.SIGTERM), list(sys.path),
    )

async def main():
    before, on_ctrl_c = state(), signal.getsignal(signal.SIGINT)
    import parl, parl.transports.fleet

    app = parl.App("shop")
    app.add(lambda: 1, name="one", idempotent=True)
    async with parl.connect(app, data_dir=":memory:") as client:
        await client.run(plan="1. one()")
        print(state() == before)
    print(state() == before, signal.getsignal(signal.SIGINT) is on_ctrl_c)

asyncio.run(main())
"""


def test_a_client_changes_no_setting_of_its_process():
    out = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True)
    assert out.split() == ["True"] * 3
