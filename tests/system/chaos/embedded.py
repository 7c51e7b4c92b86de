"""One pass embedded: three scripts share a journal, and one of them is killed again and again."""

import asyncio
import json
import random
import sys
import time
from contextlib import suppress

import parl
from parl.stack import Service
from parl.testing import ScriptedModel
from parl_executor_wasm.program_module import prepare
from tests.harness.fleet import environment
from tests.system.chaos import shop
from tests.system.chaos.script import PARKED, SEEN
from tests.system.chaos.verdict import judge

SCRIPTS = 3
_PATIENCE_S = 240


def _seen(directory):
    found = []
    for line in (directory / SEEN).read_text().splitlines() if (directory / SEEN).exists() else ():
        with suppress(ValueError):
            found.append(json.loads(line))
    return found


async def one_pass(directory, seed, runs):
    chance, kills, give_up = random.Random(seed), 0, time.monotonic() + _PATIENCE_S
    await prepare()  # No script would live long enough to do that.
    async with ScriptedModel(responder=shop.scripted_model) as model:
        env = environment(shop.SETTINGS | model.settings | {"data_dir": directory / "data"})
        command = [sys.executable, "-m", "tests.system.chaos.script"]
        scripts = [
            Service("script", [*command, *map(str, (n, SCRIPTS, runs))], env, None, directory)
            for n in range(SCRIPTS)
        ]
        try:
            for script in scripts:
                script.log = directory / "scripts.log"
                await asyncio.to_thread(script.start)
            while time.monotonic() < give_up:
                await asyncio.sleep(chance.uniform(0.5, 2.5))
                with suppress(FileNotFoundError):
                    if (directory / shop.EFFECTS).read_text().count("reserve") > 0.9 * runs:
                        break
                victim = chance.choice(scripts)
                victim.kill()
                kills += 1
                await asyncio.to_thread(victim.start)
            async with parl.connect(data_dir=directory / "data") as operator:
                for order in PARKED:
                    await shop.unpark(await operator.get(shop.request(order)["request_id"]), order)
            while any(script.alive for script in scripts) and time.monotonic() < give_up:
                await asyncio.sleep(0.1)
        finally:
            for script in scripts:
                script.kill()
    verdict = judge(directory, [*PARKED, *range(runs)], _seen(directory))
    verdict.faults["kill"] = kills
    return verdict
